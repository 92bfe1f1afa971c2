//! Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).
//!
//! With `critics = 1`, `policy_delay = 1` and `target_noise = 0` it is DDPG (Lillicrap et al., 2016).

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Error, Head, Init, Learner, Live, Network, Optimizer, OptimizerStep, Pace, Part,
    Program, ReplayNormalizer, ReplayNormalizerOptions, Request, Result, Space, Spec, Tensor, Transitions, Variable,
    algorithm, options, report_saturation,
};

const USUAL_NOISE_CLIP: f64 = 0.5;
/// The action before it is scaled, with all its parts in one vector between −1 and 1.
const SQUASHED: &str = "squashed";

options! {
    struct Options {
        /// The steps that each environment takes between updates.
        rollout: u32 = 1, 1..;
        /// The most steps in the replay.
        replay: u32 = 1_000_000, 1..;
        /// The steps before learning starts. An agent that has never learned takes them with uniformly random actions.
        warmup: u32 = 1000;
        /// The critics' gradient steps for each environment step.
        updates_per_step: f64 = 1.0, 0.0..=1000.0;
        /// The transitions in one gradient step.
        minibatch: u32 = 256, 1..;
        /// The number of critics. A target takes the least of their values.
        critics: u32 = 2, 1..=10;
        /// The critics' gradient steps for each step of the policy and of the target networks.
        policy_delay: u32 = 2, 1..;
        /// The share of the way that the target networks move at each step of the policy.
        tau: f64 = 0.005, 0.0..=1.0;
        /// The deviation of the noise on an exploring action, in units of half the action's range.
        exploration_noise: Live = 0.1, 0.0..;
        /// The correlation of the exploring noise from one step to the next. Near 1, a push lasts long enough to get somewhere.
        noise_persistence: f64 = 0.0, 0.0..=1.0;
        /// The deviation of the noise that smooths the action in a target, in units of half the action's range.
        target_noise: f64 = 0.2, 0.0..;
        /// The greatest size of the noise in a target.
        target_noise_clip: f64 = USUAL_NOISE_CLIP, 0.0..;
        /// Adam's learning rate, for the policy and the critics.
        lr: Live = 1e-3, 0.0..;
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        ..normalizer: ReplayNormalizerOptions;
    }
}

struct Model {
    spec: Spec,
    normalizer: ReplayNormalizer,
    /// The numbers in an action.
    size: u32,
    policy: Network,
    target_policy: Network,
    critics: Vec<Network>,
    targets: Vec<Network>,
    /// 1 once the policy has taken a gradient step. It is a weight, so a fine-tuned agent does not start at random.
    has_learned: Variable,
}

impl Model {
    fn new(options: &Options, spec: &Spec) -> Result<Self> {
        if let Some(part) = spec.action.iter().find(|part| !part.space.is_bounded()) {
            return Err(Error::new(format!("the action `{}` needs finite bounds, to be squashed into", part.name)));
        }
        spec.action.iter().for_each(|part| part.warn_if_wide(1.0));
        let normalizer = ReplayNormalizer::new(&options.normalizer, &spec.observation);
        let size = spec.action.iter().map(|part| part.space.width()).sum();
        let request = Request::new(normalizer.observation.parts(false), vec![Head::new("mean", size, 0.01)]);
        let policy = Network::new("policy", &request);

        let action = Part::new(SQUASHED, Space::within(&vec![1.0; size as usize]));
        let inputs = [normalizer.observation.parts(true), vec![action]].concat();
        let request = Request::new(inputs, vec![Head::new("q", 1, 1.0)]);
        let critics = Vec::from_iter((1..=options.critics).map(|n| Network::new(&format!("critic{n}"), &request)));
        let targets = critics.iter().zip(1..).map(|(critic, n)| critic.copy(&format!("target{n}"))).collect();
        let (target_policy, has_learned) =
            (policy.copy("target_policy"), Variable::statistic("has_learned", &[], Init::Fill(0.0)));
        Ok(Self { spec: spec.clone(), normalizer, size, policy, target_policy, critics, targets, has_learned })
    }

    /// The squashed action of the policy or of its target, for `obs` or for `next`.
    fn action(&self, policy: Network, program: Program, prefix: &str) -> Tensor {
        policy.apply(&self.normalizer.observation.read(program, prefix, false))[0].tanh()
    }

    /// Each critic's value of an action, for `obs` or for `next`, as `[critics]`.
    fn values(&self, critics: &[Network], program: Program, prefix: &str, action: Tensor) -> Tensor {
        let inputs = [self.normalizer.observation.read(program, prefix, true), vec![action]].concat();
        Tensor::concat(&Vec::from_iter(critics.iter().map(|critic| critic.apply(&inputs)[0])), 0)
    }
}

struct Td3 {
    options: Options,
    pace: Pace,
    /// The windows in a batch, each of which has a row for each agent.
    batch: u32,
    normalizer: ReplayNormalizer,
    learn_values: Program,
    learn_policy: Program,
    follow: Program,
}

impl Algorithm for Td3 {
    type Options = Options;
    const ABILITIES: &[&str] = &["continuous", "integer-box", "agents"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        if options.target_noise == 0.0 && options.target_noise_clip != USUAL_NOISE_CLIP {
            return Err(Error::new("`target_noise_clip` needs a `target_noise` above 0").in_option("target_noise_clip"));
        }
        let model = Model::new(&options, &context.spec)?;
        act(&options, &model);
        Ok(Self {
            batch: options.minibatch.div_ceil(context.agents),
            pace: Pace::new(context, options.rollout, options.warmup),
            learn_values: learn_values(&options, &model, context),
            learn_policy: learn_policy(&options, &model),
            follow: follow(&options, &model),
            normalizer: model.normalizer,
            options,
        })
    }

    fn data(&self) -> Data {
        let Options { rollout: steps, replay: capacity, warmup, .. } = self.options;
        Data::Replay { steps, capacity, warmup, batch: self.batch, window: 1, priority_exponent: 0.0 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        let steps = self.pace.numbers_due(learner, self.options.updates_per_step);
        for step in steps.take_while(|_| self.normalizer.sample(learner)) {
            learner.run(self.learn_values);
            if (step + 1).is_multiple_of(self.options.policy_delay.into()) {
                learner.run(self.learn_policy);
                learner.run(self.follow);
            }
        }
        Ok(())
    }
}

/// Explores with uniformly random actions until learning starts, and then with Gaussian noise on the policy's.
fn act(options: &Options, model: &Model) {
    let acting = Acting::program();
    let greedy = model.action(model.policy, *acting, "obs");
    let (kept, mut noise) = (options.noise_persistence, Tensor::normal(&greedy.shape()));
    if kept > 0.0 {
        let blended = kept * acting.state("noise", &[model.size]) + (1.0 - kept * kept).sqrt() * noise;
        noise = acting.read("start").select(noise, blended);
        acting.carry("noise", noise);
    }
    let noisy = (greedy + options.exploration_noise.tensor() * noise).clamp(-1.0, 1.0);
    let exploring = model.has_learned.read().select(noisy, Tensor::uniform_between(-1.0, 1.0, &greedy.shape()));
    acting.write(SQUASHED, exploring);
    let mut first = 0;
    for Part { name, space, .. } in &model.spec.action {
        let own = |all: Tensor| space.scale(all.slice(-1, first, space.width()).reshape(&space.dims()));
        acting.act(name, own(exploring), own(greedy));
        first += space.width();
    }
}

fn descend(options: &Options, program: Program, name: &str, parameters: &[Variable], loss: Tensor) {
    let adam = Optimizer::adam(&format!("adam.{name}"), parameters, [0.9, 0.999], 1e-8, 0.0);
    adam.minimize(program, OptimizerStep { loss, rate: options.lr.tensor(), max_norm: None, gate: None });
    program.report(&format!("{name}_loss"), loss);
}

/// Moves every critic towards the least of the targets' values for a smoothed next action.
fn learn_values(options: &Options, model: &Model, context: &Context) -> Program {
    let batch = Transitions::new("learn values", 1, options.gamma.tensor());
    let taken = if context.has_data { batch.unscaled_action(&model.spec.action) } else { batch.first(SQUASHED) };
    let mut next_action = model.action(model.target_policy, batch.program, "next");
    if options.target_noise > 0.0 {
        let (noise, clip) = (options.target_noise * Tensor::normal(&next_action.shape()), options.target_noise_clip);
        next_action = (next_action + noise.clamp(-clip, clip)).clamp(-1.0, 1.0);
    }
    let next_value = model.values(&model.targets, batch.program, "next", next_action).min_along(0);
    let target = (model.normalizer.reward(batch.reward) + batch.discount * next_value).detach();

    let values = model.values(&model.critics, batch.program, "obs", taken);
    let parameters = Vec::from_iter(model.critics.iter().flat_map(|critic| critic.parameters()));
    descend(options, batch.program, "critic", &parameters, (values - target).square().sum_along(0).mean());
    batch.program.report("q", values.at(0, 0).mean());
    batch.program
}

/// Moves the policy up the first critic.
fn learn_policy(options: &Options, model: &Model) -> Program {
    let batch = Program::over_steps("learn policy", u32::MAX);
    let action = model.action(model.policy, batch, "obs");
    let value = model.values(&model.critics[..1], batch, "obs", action).at(0, 0);
    descend(options, batch, "policy", &model.policy.parameters(), -value.mean());
    batch.assign(model.has_learned, 1.0);
    report_saturation(batch, &model.spec.action, action);
    batch
}

/// Moves each target network part of the way to its original.
fn follow(options: &Options, model: &Model) -> Program {
    let program = Program::over_batch("follow");
    model.target_policy.follow(program, model.policy, options.tau);
    for (target, &critic) in model.targets.iter().zip(&model.critics) {
        target.follow(program, critic, options.tau);
    }
    program
}

algorithm!(Td3);
