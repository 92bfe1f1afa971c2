//! Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation (2016).

use sandlot_sdk::{
    Acting, ActionDistribution, ActionModel, Algorithm, Context, Data, Dtype, Error, Head, Init, Learner, Live,
    Optimizer, OptimizerStep, Part, Program, Request, Result, RunningMoments, Spec, StatefulNetwork, Tensor, Variable,
    algorithm, default_if, only_if, options,
};

/// Normalised observations and rewards are kept within this many standard deviations.
const MAX_DEVIATIONS: f64 = 10.0;

options! {
    struct Options {
        /// The steps that each environment takes between updates.
        rollout: u32 = 128, 1..;
        /// The most steps in one gradient step.
        minibatch: u32 = 256, 1..;
        /// The passes over each rollout.
        epochs: u32 = 10, 1..=1000;
        /// The steps that gradients flow back through a recurrent network. It must divide `rollout`.
        sequence: u32 = 16, 1..=1024, only_if("recurrent");
        /// Gives the policy network a value head, in place of a value network.
        shared: bool = false;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 3e-4, 0.0..;
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        /// How far advantages trust later rewards (1) rather than later values (0).
        gae_lambda: Live = 0.95, 0.0..=1.0;
        /// How far an action's probability ratio may move from 1 and still gain.
        clip: Live = 0.2, 0.0..;
        /// The weight of the squared value error in the loss.
        value_weight: Live = 0.5, 0.0..;
        /// The weight of the entropy bonus in the loss.
        entropy_weight: Live = 0.0, 0.0..;
        /// Longer gradients are scaled down to this norm; 0 for never.
        max_grad_norm: f64 = 0.5, 0.0..;
        /// Ends an update at the first minibatch whose KL divergence from the acting policy is greater; 0 for never.
        target_kl: f64 = 0.0, 0.0..;
        /// Brings each rollout's advantages to mean 0 and variance 1.
        normalize_advantage: bool = true;
        /// Standardises observations of `f32` by their running mean and variance.
        normalize_obs: bool = false, default_if("continuous", true);
        /// Divides rewards by the running deviation of the discounted return.
        normalize_reward: bool = false, default_if("continuous", true);
        /// The first log deviation of continuous actions, in units of half their range. A checkpoint brings its own.
        log_std: f64 = 0.0, -20.0..=5.0, only_if("continuous");
    }
}

/// The networks, and what their inputs go through.
struct Model {
    spec: Spec,
    actions: ActionModel,
    policy: StatefulNetwork,
    /// Its last head is the value. Absent if the policy has that head.
    critic: Option<StatefulNetwork>,
    /// For each part of the observation, if it is normalised.
    moments: Vec<Option<RunningMoments>>,
}

impl Model {
    fn new(options: &Options, spec: &Spec) -> Result<Self> {
        let (actions, value) = (ActionModel::new(&spec.action, options.log_std)?, Head::new("value", 1, 1.0));

        let heads = actions.heads().into_iter().chain(options.shared.then(|| value.clone())).collect();
        let policy = StatefulNetwork::new("policy", &Request::new(spec.visible(), heads));
        let critic = (!options.shared)
            .then(|| StatefulNetwork::new("value", &Request::new(spec.observation.clone(), vec![value])));
        if spec.observation.iter().any(|part| part.critic_only)
            && critic.as_ref().is_none_or(StatefulNetwork::is_recurrent)
        {
            let message = "an observation for critics only needs a value network that is neither shared nor recurrent";
            return Err(Error::new(format!("{message}; set `shared = false`, and `networks.value.plugin = \"mlp\"`"))
                .in_option("shared"));
        }
        let moments = |part: &Part| {
            let normalised = options.normalize_obs && part.space.dtype() == Dtype::F32;
            normalised.then(|| RunningMoments::new(&format!("obs.{}", part.name), &part.space.dims()))
        };
        Ok(Self {
            spec: spec.clone(),
            actions,
            policy,
            critic,
            moments: spec.observation.iter().map(moments).collect(),
        })
    }

    /// Acts, and moves on the state of each recurrent network.
    fn act(&self, acting: Acting) {
        let inputs = self.inputs(*acting, "obs", false);
        let policy = self.actions.distribution(*acting, &self.policy.act(acting, &inputs));
        acting.write("log_prob", self.actions.act(acting, &policy));
        if let Some(critic) = self.critic.as_ref().filter(|critic| critic.is_recurrent()) {
            critic.act(acting, &inputs);
        }
    }

    fn policy(&self, program: Program) -> ActionDistribution {
        self.actions.distribution(program, &self.policy.apply(program, &self.inputs(program, "obs", false)).outputs)
    }

    /// The value of each observation, and a way to ask for that of the one that truly followed it.
    fn values(&self, program: Program) -> (Tensor, impl FnOnce() -> Tensor) {
        let critic = self.critic.as_ref().unwrap_or(&self.policy);
        let value = |heads: &[Tensor]| heads[heads.len() - 1].reshape(&[]);
        let applied = critic.apply(program, &self.inputs(program, "obs", true));
        (value(&applied.outputs), move || value(&critic.apply_after(&applied, &self.inputs(program, "next", true))))
    }

    fn inputs(&self, program: Program, prefix: &str, for_critic: bool) -> Vec<Tensor> {
        let input = |(part, moments): (&Part, &Option<RunningMoments>)| {
            let x = program.read(&format!("{prefix}.{}", part.name));
            moments.map_or(x, |moments| moments.standardize(x).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS))
        };
        self.spec
            .observation
            .iter()
            .zip(&self.moments)
            .filter(|(part, _)| for_critic || !part.critic_only)
            .map(input)
            .collect()
    }

    fn networks(&self) -> impl Iterator<Item = &StatefulNetwork> {
        [&self.policy].into_iter().chain(&self.critic)
    }

    fn parameters(&self) -> Vec<Variable> {
        self.actions.parameters().into_iter().chain(self.networks().flat_map(|own| own.network.parameters())).collect()
    }
}

struct Ppo {
    options: Options,
    /// Run once each, before the epochs.
    prepare: Vec<Program>,
    learn: Program,
    /// Run after the epochs, so that those see observations as the actors did.
    track_observations: Option<Program>,
    /// 1 until the KL divergence passes its target.
    going: Variable,
}

impl Algorithm for Ppo {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "multi-discrete", "multi-binary", "continuous", "masks", "recurrent"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let model = Model::new(&options, &context.spec)?;
        let going = Variable::progress("going", &[], Init::Fill(1.0));

        let acting = Acting::program();
        model.act(acting);

        let (track_returns, returns) = options.normalize_reward.then(|| track_returns(&options, acting)).unzip();
        let prepare = [track_returns, Some(evaluate(&model)), Some(estimate(&options, returns, going))];
        Ok(Self {
            prepare: prepare.into_iter().flatten().collect(),
            learn: learn(&options, &model, going)?,
            track_observations: options.normalize_obs.then(|| track_observations(&model)),
            going,
            options,
        })
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: self.options.rollout }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.prepare.iter().for_each(|&program| learner.run(program));
        for _ in 0..self.options.epochs {
            learner.run_shuffled(self.learn);
            if self.options.target_kl > 0.0 && learner.get(self.going) == [0.0] {
                break;
            }
        }
        self.track_observations.into_iter().for_each(|program| learner.run(program));
        Ok(())
    }
}

/// Follows the spread of the discounted sum of each episode's rewards so far.
fn track_returns(options: &Options, acting: Acting) -> (Program, RunningMoments) {
    let gamma = options.gamma.tensor();
    let earned = gamma * acting.state("earned", &[]) + acting.read("last_reward");
    acting.carry("earned", earned);
    acting.write("earned", earned);

    let (batch, returns) = (Program::over_batch("track returns"), RunningMoments::new("return", &[]));
    returns.update(batch, gamma * batch.read("earned") + batch.read("reward"));
    (batch, returns)
}

/// Values each observation, and the one that truly followed it.
fn evaluate(model: &Model) -> Program {
    // Smaller minibatches for wide observations keep the working memory near that of learning.
    let width: u32 = model.spec.observation.iter().map(|part| part.space.width()).sum();
    let batch = Program::over_steps("evaluate", if width > 1024 { 256 } else { 4096 });
    let (value, next_value) = model.values(batch);
    batch.write("value", value);
    batch.write("next_value", next_value());
    batch
}

/// Generalised advantage estimation. A truncation bootstraps and a termination does not, but both cut the trace.
fn estimate(options: &Options, returns: Option<RunningMoments>, going: Variable) -> Program {
    let batch = Program::over_batch("estimate");
    let (reward, value) = (batch.read("reward"), batch.read("value"));
    let reward = returns.map_or(reward, |returns| returns.scale(reward).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS));

    let discount = options.gamma.tensor() * (1.0 - batch.read("terminated"));
    let surprise = reward + discount * batch.read("next_value") - value;
    let advantage =
        surprise.accumulate_future(discount * options.gae_lambda.tensor() * (1.0 - batch.read("truncated")));
    let target = value + advantage;

    let normalised = (advantage - advantage.mean()) / (advantage.variance().sqrt() + 1e-8);
    batch.write("advantage", if options.normalize_advantage { normalised } else { advantage });
    batch.write("target", target);
    batch.report("explained_variance", 1.0 - advantage.variance() / target.variance());
    batch.assign(going, 1.0);
    batch
}

/// One gradient step on the clipped objective.
fn learn(options: &Options, model: &Model, going: Variable) -> Result<Program> {
    let batch = minibatches(options, model)?;
    let (policy, advantage, clip) = (model.policy(batch), batch.read("advantage"), options.clip.tensor());

    let log_ratio = policy.log_prob(&model.actions.taken(batch)) - batch.read("log_prob");
    let ratio = log_ratio.exp();
    let policy_loss = -(ratio * advantage).min(ratio.clamp(1.0 - clip, 1.0 + clip) * advantage).mean();
    let value_loss = (model.values(batch).0 - batch.read("target")).square().mean();
    let entropy = policy.entropy().mean();
    let loss = policy_loss + options.value_weight.tensor() * value_loss - options.entropy_weight.tensor() * entropy;

    let approx_kl = (ratio - 1.0 - log_ratio).mean();
    let gate =
        (options.target_kl > 0.0).then(|| going.read() * (1.0 - Tensor::from(options.target_kl).less(approx_kl)));
    gate.into_iter().for_each(|gate| batch.assign(going, gate));

    let optimizer = Optimizer::named(&options.optimizer, &model.parameters());
    let max_norm = (options.max_grad_norm > 0.0).then(|| options.max_grad_norm.into());
    let grad_norm = optimizer.minimize(batch, OptimizerStep { loss, rate: options.lr.tensor(), max_norm, gate });

    let clip_fraction = clip.less((ratio - 1.0).abs()).mean();
    for (name, value) in [
        ("policy_loss", policy_loss),
        ("value_loss", value_loss),
        ("entropy", entropy),
        ("approx_kl", approx_kl),
        ("clip_fraction", clip_fraction),
        ("grad_norm", grad_norm),
    ] {
        batch.report_if(going.read(), name, value);
    }
    Ok(batch)
}

/// Of single steps, or for a recurrent network of sequences, each from the state that the actors had.
fn minibatches(&Options { rollout, minibatch, sequence, .. }: &Options, model: &Model) -> Result<Program> {
    if !model.networks().any(StatefulNetwork::is_recurrent) {
        return Ok(Program::over_steps("learn", minibatch));
    }
    if !rollout.is_multiple_of(sequence) || minibatch < sequence {
        let message =
            format!("`sequence`, {sequence}, must divide `rollout`, {rollout}, and fit in `minibatch`, {minibatch}");
        return Err(Error::new(message).in_option("sequence"));
    }
    Ok(Program::over_sequences("learn", sequence, minibatch / sequence))
}

fn track_observations(model: &Model) -> Program {
    let batch = Program::over_batch("track observations");
    for (part, moments) in model.spec.observation.iter().zip(&model.moments) {
        if let Some(moments) = moments {
            moments.update(batch, batch.read(&format!("obs.{}", part.name)));
        }
    }
    batch
}

algorithm!(Ppo);
