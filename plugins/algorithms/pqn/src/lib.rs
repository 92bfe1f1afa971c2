//! The parallelised Q-network (Gallici et al., 2025): Q(λ) on fresh rollouts, with no replay and no target network.
//!
//! Many environments take the place of the replay, and layer normalisation in the policy takes that of the target.

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Distribution, Error, Head, Learner, Live, Optimizer, OptimizerStep, Part,
    Program, ReplayNormalizer, ReplayNormalizerOptions, Request, Result, StatefulNetwork, Tensor, algorithm, only_if,
    options,
};

/// The root mean square of normalised rewards. With rewards of 1, values reach 100, which takes a network long to learn.
const REWARD_SIZE: f64 = 0.05;

options! {
    struct Options {
        /// The chance of a random action while exploring.
        epsilon: Live = [(0, 1.0), (100_000, 0.05)], 0.0..=1.0;
        /// The steps that each environment takes between updates.
        rollout: u32 = 32, 1..;
        /// The most steps in one gradient step.
        minibatch: u32 = 128, 1..;
        /// The passes over each rollout.
        epochs: u32 = 4, 1..=1000;
        /// The steps that gradients flow back through a recurrent network. It must divide `rollout`.
        sequence: u32 = 16, 1..=1024, only_if("recurrent");
        /// How far targets trust later rewards (1) rather than the next value (0).
        lambda: Live = 0.65, 0.0..=1.0;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 3e-4, 0.0..;
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        /// Longer gradients are scaled down to this norm; 0 for never.
        max_grad_norm: f64 = 10.0, 0.0..;
        ..normalizer: ReplayNormalizerOptions;
    }
}

struct Model {
    action: Part,
    normalizer: ReplayNormalizer,
    q: StatefulNetwork,
}

impl Model {
    /// What the network sees of `obs` or of `next`.
    fn inputs(&self, program: Program, prefix: &str) -> Vec<Tensor> {
        self.normalizer.observation.read(program, prefix, false)
    }

    /// The column `mask` or `next_mask` of the action, if it has masks.
    fn mask(&self, program: Program, prefix: &str) -> Option<Tensor> {
        self.action.masked.then(|| program.read(&format!("{prefix}.{}", self.action.name)))
    }
}

struct Pqn {
    options: Options,
    normalizer: ReplayNormalizer,
    /// Run once each, before the epochs.
    prepare: [Program; 2],
    learn: Program,
}

impl Algorithm for Pqn {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "masks", "recurrent", "agents"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let [action] = &context.spec.action[..] else { return Err(Error::new("it needs an action of one part")) };
        let normalizer = ReplayNormalizer::new(&options.normalizer, &context.spec.visible());
        let request =
            Request::new(normalizer.observation.parts(false), vec![Head::new("q", action.space.choices(), 1.0)]);
        let model = Model { action: action.clone(), normalizer, q: StatefulNetwork::new("q", &request) };
        act(&options, &model);
        let prepare = [evaluate(&options, &model), estimate(&options, &model)];
        Ok(Self { prepare, learn: learn(&options, &model)?, normalizer: model.normalizer, options })
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: self.options.rollout }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.normalizer.update(learner);
        self.prepare.iter().for_each(|&program| learner.run(program));
        (0..self.options.epochs).for_each(|_| learner.run_shuffled(self.learn));
        Ok(())
    }
}

/// ε-greedy, among the actions that are allowed.
fn act(options: &Options, model: &Model) {
    let acting = Acting::program();
    let (values, mask) = (model.q.act(acting, &model.inputs(*acting, "obs"))[0], model.mask(*acting, "mask"));
    let greedy = values.argmax_among(mask);
    let random = Distribution::categorical(Tensor::full(0.0, &values.shape()), mask).sample();
    let explores = Tensor::uniform(&greedy.shape()).less(options.epsilon.tensor());
    acting.act(&model.action.name, explores.select(random, greedy), greedy);
}

/// Values the best action in the observation that truly followed each step.
fn evaluate(options: &Options, model: &Model) -> Program {
    let batch = Program::over_steps("evaluate", options.minibatch);
    let now = model.q.apply(batch, &model.inputs(batch, "obs"));
    let values = model.q.apply_after(&now, &model.inputs(batch, "next"))[0];
    batch.write("next_value", values.take(values.argmax_among(model.mask(batch, "next_mask"))));
    batch
}

/// The λ-return of each step. A truncation bootstraps and a termination does not, but both cut the trace.
fn estimate(options: &Options, model: &Model) -> Program {
    let batch = Program::over_batch("estimate");
    let reward = model.normalizer.reward(batch.read("reward"));
    let reward = if options.normalizer.normalize_reward { REWARD_SIZE * reward } else { reward };
    let discount = options.gamma.tensor() * (1.0 - batch.read("terminated"));

    let has_successor = Tensor::full(1.0, &reward.shape()).following();
    let lambda = options.lambda.tensor() * (1.0 - batch.read("truncated")) * has_successor;
    let returns = (reward + discount * (1.0 - lambda) * batch.read("next_value")).accumulate_future(discount * lambda);
    batch.write("target", returns);
    batch
}

/// One gradient step on half the squared error.
fn learn(options: &Options, model: &Model) -> Result<Program> {
    let batch = minibatches(options, model)?;
    let values = model.q.apply(batch, &model.inputs(batch, "obs")).outputs[0];
    let value = values.take(batch.read(&format!("action.{}", model.action.name)));
    let loss = 0.5 * (value - batch.read("target")).square().mean();

    let optimizer = Optimizer::named(&options.optimizer, &model.q.network.parameters());
    let max_norm = (options.max_grad_norm > 0.0).then(|| options.max_grad_norm.into());
    let grad_norm = optimizer.minimize(batch, OptimizerStep { loss, rate: options.lr.tensor(), max_norm, gate: None });
    batch.report("grad_norm", grad_norm);
    batch.report("loss", loss);
    batch.report("q", value.mean());
    Ok(batch)
}

/// A program over minibatches of steps or, for a recurrent network, of sequences that start from their stored states.
fn minibatches(&Options { rollout, minibatch, sequence, .. }: &Options, model: &Model) -> Result<Program> {
    if !model.q.is_recurrent() {
        return Ok(Program::over_steps("learn", minibatch));
    }
    if !rollout.is_multiple_of(sequence) || minibatch < sequence {
        let message =
            format!("`sequence`, {sequence}, must divide `rollout`, {rollout}, and fit in `minibatch`, {minibatch}");
        return Err(Error::new(message).in_option("sequence"));
    }
    Ok(Program::over_sequences("learn", sequence, minibatch / sequence))
}

algorithm!(Pqn);
