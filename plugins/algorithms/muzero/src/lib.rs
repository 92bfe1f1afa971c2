//! MuZero (Schrittwieser et al., 2020) with Gumbel search (Danihelka et al., 2022).
//!
//! The agent acts by searching a learned model. The model never predicts an observation: it is unrolled along the
//! actions that were taken, and learns to predict the rewards, the returns and the search's policies that followed.

use std::f32::consts::SQRT_2;

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Error, Head, Lead, Learner, Linear, Live, Network, Optimizer, OptimizerStep,
    Pace, Part, Program, ReplayNormalizer, ReplayNormalizerOptions, Request, Result, SearchNode, SearchOptions,
    SearchStep, Shape, Tensor, Variable, algorithm, options,
};

options! {
    struct Options {
        /// The numbers in a state of the learned model.
        state_size: u32 = 32, 2..=65_536;
        /// The width of each hidden layer of the dynamics function and of the prediction function.
        hidden: Vec<u32> = [64], 1..=65_536;
        /// Rewards and values are predicted as one of 2 × this + 1 bins, which reach to about ± the square of this.
        support: u32 = 15, 1..=1000;
        /// The steps for which the model is unrolled while learning.
        unroll: u32 = 5, 1..=100;
        /// The most rewards that a value's target sums before it bootstraps.
        n_step: u32 = 5, 1..=100;
        /// The steps that each environment takes between updates.
        rollout: u32 = 4, 1..;
        /// The most steps in the replay.
        replay: u32 = 50_000, 1..;
        /// The steps before learning starts.
        warmup: u32 = 1000;
        /// The gradient steps for each environment step.
        updates_per_step: f64 = 0.05, 0.0..=1000.0;
        /// The unrolled sequences in one gradient step.
        minibatch: u32 = 64, 1..;
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        /// The weight of the value's loss, beside those of the reward and the policy.
        value_weight: Live = 0.25, 0.0..;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 1e-3, 0.0..;
        /// Longer gradients are scaled down to this norm; 0 for never.
        max_grad_norm: f64 = 5.0, 0.0..;
        ..search: SearchOptions;
        ..normalizer: ReplayNormalizerOptions;
    }
}

/// Layers with ReLUs, and then two heads. Its input is a state, so a policy for images could not build it.
struct Function {
    hidden: Vec<Linear>,
    heads: [Linear; 2],
}

impl Function {
    fn new(name: &str, inputs: u32, hidden: &[u32], heads: [Head; 2]) -> Self {
        let widths = [&[inputs], hidden].concat();
        let layer = |i: usize| Linear::new(&format!("{name}.layer{i}"), widths[i], widths[i + 1], SQRT_2);
        let head =
            |head: Head| Linear::new(&format!("{name}.{}", head.name), widths[hidden.len()], head.size, head.gain);
        Self { hidden: (0..hidden.len()).map(layer).collect(), heads: heads.map(head) }
    }

    fn apply(&self, x: Tensor) -> [Tensor; 2] {
        let features = self.hidden.iter().fold(x, |x, layer| layer.apply(x).relu());
        self.heads.map(|head| head.apply(features))
    }

    fn parameters(&self) -> impl Iterator<Item = Variable> {
        self.hidden.iter().chain(&self.heads).flat_map(|layer| layer.parameters())
    }
}

/// Turns a number of any size into a choice among bins, and back. The bins lie at the whole numbers up to ± this, on
/// the scale h(x) = sign(x) (√(|x| + 1) − 1).
#[derive(Clone, Copy)]
struct Support(u32);

impl Support {
    fn bins(self) -> Tensor {
        Tensor::iota(2 * self.0 + 1) - f64::from(self.0)
    }

    /// The number that logits over the bins stand for.
    fn decode(self, logits: Tensor) -> Tensor {
        let h = (logits.softmax() * self.bins()).sum_along(-1);
        h * (h.abs() + 2.0)
    }

    /// The cross-entropy of logits to the mixture of the two bins around `x`.
    fn loss(self, logits: Tensor, x: Tensor) -> Tensor {
        let h = x.sign() * ((x.abs() + 1.0).sqrt() - 1.0).min(f64::from(self.0));
        cross_entropy(logits, (1.0 - (h - self.bins()).abs()).relu())
    }
}

fn cross_entropy(logits: Tensor, target: Tensor) -> Tensor {
    -(target * logits.log_softmax()).sum_along(-1)
}

/// The paper's three functions. Rewards and values come out as logits over the [`Support`].
struct LearnedModel {
    representation: Network,
    dynamics: Function,
    prediction: Function,
    normalizer: ReplayNormalizer,
    support: Support,
    actions: u32,
}

impl LearnedModel {
    fn new(options: &Options, observation: &[Part], actions: u32) -> Self {
        let (normalizer, bins) = (ReplayNormalizer::new(&options.normalizer, observation), 2 * options.support + 1);
        let (size, state) = (options.state_size, Head::new("state", options.state_size, 1.0));
        let request = Request::new(normalizer.observation.parts(false), vec![state.clone()]);
        let [reward, logits, value] =
            [("reward", bins), ("logits", actions), ("value", bins)].map(|(name, size)| Head::new(name, size, 0.01));
        Self {
            representation: Network::new("representation", &request),
            dynamics: Function::new("dynamics", size + actions, &options.hidden, [state, reward]),
            prediction: Function::new("prediction", size, &options.hidden, [logits, value]),
            support: Support(options.support),
            normalizer,
            actions,
        }
    }

    /// The state that stands for an observation.
    fn represent(&self, observation: Vec<Tensor>) -> Tensor {
        rescale(self.representation.apply(&self.normalizer.observation.apply(observation, false))[0])
    }

    /// The next state, and the reward.
    fn step(&self, state: Tensor, action: Tensor) -> (Tensor, Tensor) {
        let [next, reward] = self.dynamics.apply(Tensor::concat(&[state, action.one_hot(self.actions)], -1));
        (rescale(next), reward)
    }

    fn position(&self, state: Tensor, mask: Option<Tensor>) -> SearchNode {
        let [logits, value] = self.prediction.apply(state);
        SearchNode { state, logits, mask, value: self.support.decode(value) }
    }

    fn observation(&self, program: Program, prefix: &str) -> Vec<Tensor> {
        program.read_parts(prefix, &self.normalizer.observation.parts(false))
    }

    fn parameters(&self) -> Vec<Variable> {
        let own = self.dynamics.parameters().chain(self.prediction.parameters());
        self.representation.parameters().into_iter().chain(own).collect()
    }
}

/// Brings a state's numbers to between 0 and 1, so that they cannot grow from step to step.
fn rescale(state: Tensor) -> Tensor {
    let least = state.min_along(-1);
    (state - least) / (state.max_along(-1) - least).max(1e-5)
}

struct MuZero {
    options: Options,
    pace: Pace,
    normalizer: ReplayNormalizer,
    learn: Program,
}

impl Algorithm for MuZero {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "masks"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let [action] = &context.spec.action[..] else { return Err(Error::new("it needs an action of one part")) };
        let model = LearnedModel::new(&options, &context.spec.visible(), action.space.choices());
        act(&options, &model, action);
        let (learn, pace) = (learn(&options, &model, action), Pace::new(context, options.rollout, options.warmup));
        Ok(Self { options, pace, normalizer: model.normalizer, learn })
    }

    fn data(&self) -> Data {
        let Options { rollout, replay, warmup, minibatch, unroll, n_step, .. } = self.options;
        let window = unroll + n_step;
        Data::Replay { steps: rollout, capacity: replay, warmup, batch: minibatch, window, priority_exponent: 0.0 }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.options.search.check_can_learn()?;
        let steps = self.pace.due(learner, self.options.updates_per_step);
        for _ in (0..steps).take_while(|_| self.normalizer.sample(learner)) {
            learner.run(self.learn);
        }
        Ok(())
    }
}

/// Searches with the learned model. It knows no masks and no endings, so only the root has a mask.
fn act(options: &Options, model: &LearnedModel, action: &Part) {
    let acting = *Acting::program();
    let mask = action.masked.then(|| acting.read(&format!("mask.{}", action.name)));
    let root = model.position(model.represent(model.observation(acting, "obs")), mask);
    options.search.act(action, root, |state, choice| {
        let (state, reward) = model.step(state, choice);
        let (reward, next) = (model.support.decode(reward), model.position(state, None));
        SearchStep { reward, discount: options.gamma.tensor(), ends: 0.0.into(), next }
    });
}

/// The n-step return from each step of a window. It stops at an episode's end, and bootstraps unless that terminated.
fn returns(options: &Options, model: &LearnedModel, batch: Program, reward: Tensor) -> Tensor {
    let next_value = model.position(model.represent(model.observation(batch, "next")), None).value;
    let (discount, truncated) = (options.gamma.tensor() * (1.0 - batch.read("terminated")), batch.read("truncated"));
    let longer = |shorter: Tensor, _| reward + discount * truncated.select(next_value, shorter.following());
    (1..options.n_step).fold(reward + discount * next_value, longer).detach()
}

/// One gradient step on the model, unrolled from the first observation of each window.
fn learn(options: &Options, model: &LearnedModel, action: &Part) -> Program {
    let batch = Program::over_batch("learn");
    let rewards = model.normalizer.reward(batch.read("reward"));
    let (returns, policies) = (returns(options, model, batch, rewards), batch.read("search_policy"));
    let [actions, terminated, truncated] =
        [&format!("action.{}", action.name), "terminated", "truncated"].map(|column| batch.read(column));

    let mut state = model.represent(model.observation(batch, "obs").into_iter().map(Tensor::first).collect());
    batch.report("value", model.position(state, None).value.mean());
    // After a termination the model learns to predict zeros. After a truncation nothing is known, and nothing learned.
    let [mut playing, mut known] = [Tensor::full(1.0, &Shape { lead: Lead::Batch, dims: Vec::new() }); 2];
    let [mut policy_loss, mut value_loss, mut reward_loss] = [Tensor::from(0.0); 3];
    let share = 1.0 / f64::from(options.unroll);
    for k in 0..=options.unroll as i32 {
        let ([logits, value], weight) = (model.prediction.apply(state), if k == 0 { 1.0 } else { share });
        policy_loss += weight * playing * cross_entropy(logits, policies.step(k));
        value_loss += weight * known * model.support.loss(value, playing * returns.step(k));
        if k == options.unroll as i32 {
            break;
        }
        let (next, reward) = model.step(state, actions.step(k));
        reward_loss += share * known * model.support.loss(reward, playing * rewards.step(k));
        // Halving the gradient at each step keeps its total the same, however far the model is unrolled.
        state = 0.5 * next + 0.5 * next.detach();
        known *= 1.0 - playing * truncated.step(k) * (1.0 - terminated.step(k));
        playing *= 1.0 - terminated.step(k).max(truncated.step(k));
    }

    let [policy_loss, value_loss, reward_loss] = [policy_loss, value_loss, reward_loss].map(Tensor::mean);
    let loss = policy_loss + options.value_weight.tensor() * value_loss + reward_loss;
    let max_norm = (options.max_grad_norm > 0.0).then(|| options.max_grad_norm.into());
    let step = OptimizerStep { loss, rate: options.lr.tensor(), max_norm, gate: None };
    batch.report("grad_norm", Optimizer::named(&options.optimizer, &model.parameters()).minimize(batch, step));
    batch.report("policy_loss", policy_loss);
    batch.report("value_loss", value_loss);
    batch.report("reward_loss", reward_loss);
    batch
}

algorithm!(MuZero);
