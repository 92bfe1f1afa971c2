//! Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned weight of entropy.

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Distribution, Error, Head, Init, Learner, Live, Network, Optimizer,
    OptimizerStep, Pace, Part, Program, ReplayNormalizer, ReplayNormalizerOptions, Request, Result, Space, Spec,
    Tensor, Transitions, Variable, algorithm, options, report_saturation,
};

const LOG_STD_RANGE: [f64; 2] = [-20.0, 2.0];
/// The action before it is scaled, with all its parts in one vector between −1 and 1.
const SQUASHED: &str = "squashed";

options! {
    struct Options {
        /// The steps that each environment takes between updates.
        rollout: u32 = 1, 1..;
        /// The most steps in the replay.
        replay: u32 = 1_000_000, 1..;
        /// The steps before learning starts.
        warmup: u32 = 100;
        /// The gradient steps for each environment step.
        updates_per_step: f64 = 1.0, 0.0..=1000.0;
        /// The transitions in one gradient step.
        minibatch: u32 = 256, 1..;
        /// The share of the way that the targets move to the critics at each gradient step.
        tau: f64 = 0.005, 0.0..=1.0;
        /// The first weight of entropy. A checkpoint brings its own.
        entropy_weight: f64 = 1.0, 1e-9..;
        /// The entropy that the weight is steered to, for each number of the action.
        target_entropy: Live = -1.0;
        /// The correlation of the exploring noise from one step to the next. Near 1, a push lasts long enough to get somewhere.
        noise_persistence: f64 = 0.0, 0.0..=1.0;
        /// Adam's learning rate, for the policy, the critics and the weight of entropy.
        lr: Live = 3e-4, 0.0..;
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
    critics: [Network; 2],
    targets: [Network; 2],
    log_weight: Variable,
}

impl Model {
    fn new(options: &Options, spec: &Spec) -> Result<Self> {
        if let Some(part) = spec.action.iter().find(|part| !part.space.is_bounded()) {
            return Err(Error::new(format!("the action `{}` needs finite bounds, to be squashed into", part.name)));
        }
        spec.action.iter().for_each(|part| part.warn_if_wide(1.0));
        let normalizer = ReplayNormalizer::new(&options.normalizer, &spec.observation);
        let size = spec.action.iter().map(|part| part.space.width()).sum();
        let policy = Network::new(
            "policy",
            &Request::new(
                normalizer.observation.parts(false),
                ["mean", "log_std"].map(|name| Head::new(name, size, 0.01)).into(),
            ),
        );
        let inputs =
            [normalizer.observation.parts(true), vec![Part::new(SQUASHED, Space::within(&vec![1.0; size as usize]))]]
                .concat();
        let critics = ["critic1", "critic2"]
            .map(|name| Network::new(name, &Request::new(inputs.clone(), vec![Head::new("q", 1, 1.0)])));
        let targets = [critics[0].copy("target1"), critics[1].copy("target2")];
        let log_weight = Variable::parameter("log_entropy_weight", &[], Init::Fill(options.entropy_weight.ln() as f32));
        Ok(Self { spec: spec.clone(), normalizer, size, policy, critics, targets, log_weight })
    }

    /// What the policy sees of `obs` or of `next`.
    fn visible(&self, program: Program, prefix: &str) -> Vec<Tensor> {
        self.normalizer.observation.read(program, prefix, false)
    }

    /// What the critics see of `obs` or of `next`.
    fn whole(&self, program: Program, prefix: &str) -> Vec<Tensor> {
        self.normalizer.observation.read(program, prefix, true)
    }

    /// The mean and the log deviation, before squashing.
    fn gaussian(&self, inputs: &[Tensor]) -> (Tensor, Tensor) {
        let heads = self.policy.apply(inputs);
        (heads[0], heads[1].clamp(LOG_STD_RANGE[0], LOG_STD_RANGE[1]))
    }

    /// A squashed action that gradients flow through, and its log-density.
    fn draw(&self, inputs: &[Tensor]) -> (Tensor, Tensor) {
        let (mean, log_std) = self.gaussian(inputs);
        let noise = Tensor::normal(&mean.shape());
        let raw = mean + log_std.exp() * noise;
        // From the noise itself: `raw − mean` would lose its digits as the deviation shrinks.
        let log_density = Distribution::gaussian(Tensor::full(0.0, &mean.shape()), 0.0.into()).log_prob(noise)
            - log_std.sum_along(-1);
        (raw.tanh(), log_density - Distribution::tanh_log_slope(raw))
    }
}

/// What each of two critics makes of an action.
fn values(critics: [Network; 2], observation: &[Tensor], action: Tensor) -> [Tensor; 2] {
    critics.map(|critic| critic.apply(&[observation, &[action]].concat())[0].reshape(&[]))
}

struct Sac {
    options: Options,
    pace: Pace,
    /// The windows in a batch, each of which has a row for each agent.
    batch: u32,
    normalizer: ReplayNormalizer,
    programs: [Program; 2],
}

impl Algorithm for Sac {
    type Options = Options;
    const ABILITIES: &[&str] = &["continuous", "integer-box", "agents"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let model = Model::new(&options, &context.spec)?;
        act(&options, &model);
        let programs = [learn_values(&options, &model, context), learn_policy(&options, &model)];
        Ok(Self {
            batch: options.minibatch.div_ceil(context.agents),
            pace: Pace::new(context, options.rollout, options.warmup),
            options,
            normalizer: model.normalizer,
            programs,
        })
    }

    fn data(&self) -> Data {
        let Options { rollout: steps, replay: capacity, warmup, .. } = self.options;
        Data::Replay { steps, capacity, warmup, batch: self.batch, window: 1, priority_exponent: 0.0 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        for _ in
            (0..self.pace.due(learner, self.options.updates_per_step)).take_while(|_| self.normalizer.sample(learner))
        {
            self.programs.into_iter().for_each(|program| learner.run(program));
        }
        Ok(())
    }
}

/// However long the noise persists, each step's is standard normal, so the action is a draw from the policy.
fn act(options: &Options, model: &Model) {
    let acting = Acting::program();
    let (mean, log_std) = model.gaussian(&model.visible(*acting, "obs"));
    let (kept, mut noise) = (options.noise_persistence, Tensor::normal(&mean.shape()));
    if kept > 0.0 {
        noise = acting
            .read("start")
            .select(noise, kept * acting.state("noise", &[model.size]) + (1.0 - kept * kept).sqrt() * noise);
        acting.carry("noise", noise);
    }
    let (drawn, mut first) = ((mean + log_std.exp() * noise).tanh(), 0);
    acting.write(SQUASHED, drawn);
    for Part { name, space, .. } in &model.spec.action {
        let own = |all: Tensor| space.scale(all.slice(-1, first, space.width()).reshape(&space.dims()));
        acting.act(name, own(drawn), own(mean.tanh()));
        first += space.width();
    }
}

fn descend(options: &Options, program: Program, name: &str, parameters: &[Variable], loss: Tensor) {
    let adam = Optimizer::adam(&format!("adam.{name}"), parameters, [0.9, 0.999], 1e-8, 0.0);
    adam.minimize(program, OptimizerStep { loss, rate: options.lr.tensor(), max_norm: None, gate: None });
    program.report(&format!("{name}_loss"), loss);
}

/// Moves both critics towards the soft value of what followed.
fn learn_values(options: &Options, model: &Model, context: &Context) -> Program {
    let batch = Transitions::new("learn values", 1, options.gamma.tensor());
    let taken = if context.has_data { batch.unscaled_action(&model.spec.action) } else { batch.first(SQUASHED) };
    let (next_action, log_density) = model.draw(&model.visible(batch.program, "next"));
    let [one, other] = values(model.targets, &model.whole(batch.program, "next"), next_action);
    let soft_value = one.min(other) - model.log_weight.read().exp() * log_density;
    let aim = (model.normalizer.reward(batch.reward) + batch.discount * soft_value).detach();

    let [one, other] = values(model.critics, &model.whole(batch.program, "obs"), taken);
    let loss = 0.5 * ((one - aim).square() + (other - aim).square()).mean();
    descend(options, batch.program, "critic", &model.critics.map(Network::parameters).concat(), loss);
    batch.program.report("q", one.mean());
    batch.program
}

/// Moves the policy up the new critics, the weight of entropy towards its target, and the targets after the critics.
fn learn_policy(options: &Options, model: &Model) -> Program {
    let batch = Program::over_steps("learn policy", u32::MAX);
    let (action, log_density) = model.draw(&model.visible(batch, "obs"));
    let [one, other] = values(model.critics, &model.whole(batch, "obs"), action);
    let (log_weight, entropy) = (model.log_weight.read(), -log_density.mean());
    descend(
        options,
        batch,
        "policy",
        &model.policy.parameters(),
        (log_weight.exp() * log_density - one.min(other)).mean(),
    );

    let surplus = entropy - options.target_entropy.tensor() * f64::from(model.size);
    descend(options, batch, "entropy", &[model.log_weight], log_weight * surplus.detach());
    model.targets.into_iter().zip(model.critics).for_each(|(target, critic)| target.follow(batch, critic, options.tau));
    report_saturation(batch, &model.spec.action, action);
    batch.report("entropy", entropy);
    batch.report("entropy_weight", log_weight.exp());
    batch
}

algorithm!(Sac);
