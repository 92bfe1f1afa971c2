//! Deep Q-learning (Mnih et al., 2015), with double targets, dueling heads, n-step returns and prioritised replay.
//!
//! It can also learn the quantiles of each return (Dabney et al., 2018), and train a recurrent network on sequences, with
//! stored states and a burn-in (Kapturowski et al., 2019).

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Distribution, Error, Head, Lead, Learner, Live, Memory, Optimizer, OptimizerStep,
    Pace, Part, Program, ReplayNormalizer, ReplayNormalizerOptions, Request, Result, Shape, StatefulNetwork, Tensor,
    Transitions, algorithm, default_if, only_if, options,
};

const USUAL_CORRECTION: f64 = 0.4;
/// The root mean square of normalised rewards. With rewards of 1, values reach 100, and the Huber loss takes the rare
/// large error at an episode's end for an outlier.
const REWARD_SIZE: f64 = 0.05;
/// The share of a sequence's priority that comes from its mean error. The rest comes from its greatest.
const MEAN_ERROR_SHARE: f64 = 0.1;

options! {
    struct Options {
        /// The chance of a random action while exploring.
        epsilon: Live = [(0, 1.0), (50_000, 0.05)], 0.0..=1.0;
        /// The chance that a random action is taken again at the next step. Near 1, a push lasts long enough to get somewhere.
        noise_persistence: f64 = 0.0, 0.0..=1.0;
        /// The steps that each environment takes between updates.
        rollout: u32 = 1, 1..;
        /// The most steps in the replay.
        replay: u32 = 100_000, 1..;
        /// The steps before learning starts.
        warmup: u32 = 1000;
        /// The gradient steps for each environment step.
        updates_per_step: f64 = 0.25, 0.0..=1000.0, default_if("recurrent", 0.03);
        /// The steps between copies of the network to its target.
        target_every: u32 = 1000, 1..;
        /// The transitions in one gradient step.
        minibatch: u32 = 64, 1.., default_if("recurrent", 512);
        /// The consecutive transitions that a recurrent network learns from at once. They count towards `minibatch`.
        sequence: u32 = 16, 1..=256, only_if("recurrent");
        /// The steps before a sequence that bring its stored recurrent state up to date, with no gradient.
        burn_in: u32 = 8, 0..=256, only_if("recurrent");
        /// The most rewards that a target sums before it bootstraps.
        n_step: u32 = 3, 1..=100;
        /// Has the network choose the next action, and the target value it.
        double: bool = true;
        /// Splits each action's value into the state's value and an advantage.
        dueling: bool = false;
        /// Learns this many quantiles of each action's return, and acts on their mean; 0 learns the mean alone.
        quantiles: u32 = 0, 0..=256;
        /// Draws transitions in proportion to their errors, raised to this; 0 draws uniformly.
        priority_exponent: f64 = 0.0, 0.0..=1.0;
        /// How far the loss corrects for such draws.
        priority_correction: Live = USUAL_CORRECTION, 0.0..=1.0;
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 5e-4, 0.0..;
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
    online: StatefulNetwork,
    target: StatefulNetwork,
    in_game: bool,
}

impl Model {
    /// The quantiles of each action's return, as `[quantiles, actions]`. Without `quantiles` there is one row, the mean.
    fn returns(&self, heads: &[Tensor]) -> Tensor {
        let actions = self.action.space.choices();
        let q = heads[0].reshape(&[heads[0].shape().dims[0] / actions, actions]);
        heads.get(1).map_or(q, |value| value.unsqueeze(-1) + q - q.mean_along(-1).unsqueeze(-1))
    }

    /// The quantiles of one action's return.
    fn returns_of(&self, heads: &[Tensor], action: Tensor) -> Tensor {
        let returns = self.returns(heads);
        returns.take(action.broadcast(&Shape { dims: vec![returns.shape().dims[0]], ..action.shape() }))
    }

    /// The allowed action whose mean return is the greatest.
    fn best(&self, heads: &[Tensor], mask: Option<Tensor>) -> Tensor {
        self.returns(heads).mean_along(0).argmax_among(mask)
    }

    /// A reward, or a sum of rewards, in the units in which values are learned.
    fn reward(&self, options: &Options, reward: Tensor) -> Tensor {
        if options.normalizer.normalize_reward { REWARD_SIZE * self.normalizer.reward(reward) } else { reward }
    }
}

struct Dqn {
    options: Options,
    pace: Pace,
    normalizer: ReplayNormalizer,
    is_recurrent: bool,
    /// The rows that each window has.
    agents: u32,
    learn: Program,
    refresh_target: Program,
}

impl Algorithm for Dqn {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "masks", "recurrent", "agents"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let [action] = &context.spec.action[..] else { return Err(Error::new("it needs an action of one part")) };
        if options.priority_exponent == 0.0 && options.priority_correction.get() != USUAL_CORRECTION {
            return Err(Error::new("`priority_correction` needs a `priority_exponent` above 0")
                .in_option("priority_correction"));
        }
        let normalizer = ReplayNormalizer::new(&options.normalizer, &context.spec.visible());
        let quantiles = options.quantiles.max(1);
        let heads = [Head::new("q", quantiles.saturating_mul(action.space.choices()), 1.0)]
            .into_iter()
            .chain(options.dueling.then(|| Head::new("value", quantiles, 1.0)));
        let online = StatefulNetwork::new("q", &Request::new(normalizer.observation.parts(false), heads.collect()));
        let (is_recurrent, Options { sequence, minibatch, .. }) = (online.is_recurrent(), &options);
        if is_recurrent && minibatch < sequence {
            let message = format!("`sequence`, {sequence}, must fit in `minibatch`, {minibatch}");
            return Err(Error::new(message).in_option("sequence"));
        }
        let (target, in_game) = (online.copy("target"), context.in_game);
        let model = Model { action: action.clone(), normalizer, online, target, in_game };

        act(&options, &model);
        let refresh_target = Program::over_batch("refresh target");
        model.target.network.follow(refresh_target, model.online.network, 1.0);
        let estimates = if is_recurrent { sequences(&options, &model) } else { transitions(&options, &model) };
        Ok(Self {
            pace: Pace::new(context, options.rollout, options.warmup),
            learn: learn(&options, &model, estimates),
            normalizer: model.normalizer,
            options,
            is_recurrent,
            agents: context.agents,
            refresh_target,
        })
    }

    fn data(&self) -> Data {
        let Options { rollout, replay, warmup, minibatch, n_step, sequence, burn_in, priority_exponent, .. } =
            self.options;
        let (batch, window) = if self.is_recurrent {
            (minibatch / sequence, burn_in + sequence + n_step - 1)
        } else {
            (minibatch, n_step)
        };
        let batch = batch.div_ceil(self.agents);
        Data::Replay { steps: rollout, capacity: replay, warmup, batch, window, priority_exponent }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        let steps = self.pace.due(learner, self.options.updates_per_step);
        let refreshes = self.pace.due(learner, 1.0 / f64::from(self.options.target_every));
        for step in (0..steps).take_while(|_| self.normalizer.sample(learner)) {
            learner.run(self.learn);
            if self.options.priority_exponent > 0.0 {
                learner.prioritize("error");
            }
            // Spread evenly among the steps, so that a long rollout loses none.
            if (step + 1) * refreshes / steps > step * refreshes / steps {
                learner.run(self.refresh_target);
            }
        }
        if steps == 0 && refreshes > 0 {
            learner.run(self.refresh_target);
        }
        Ok(())
    }
}

/// ε-greedy, among the actions that are allowed.
fn act(options: &Options, model: &Model) {
    let (acting, action) = (Acting::program(), &model.action);
    let heads = model.online.act(acting, &model.normalizer.observation.read(*acting, "obs", false));
    let choices = Shape { lead: Lead::Batch, dims: vec![action.space.choices()] };
    let mask = action.masked.then(|| acting.read(&format!("mask.{}", action.name)));
    let (greedy, random) =
        (model.best(&heads, mask), Distribution::categorical(Tensor::full(0.0, &choices), mask).sample());
    let chance = |chance: Tensor| Tensor::uniform(&Shape { lead: Lead::Batch, dims: Vec::new() }).less(chance);
    let (mut explores, mut random) = (chance(options.epsilon.tensor()), random);
    if options.noise_persistence > 0.0 {
        // The last action plus 1, if it was random. Otherwise 0, whose action is out of range and so never allowed.
        let last = acting.state("random_action", &[]) - 1.0;
        let again =
            mask.unwrap_or_else(|| Tensor::full(1.0, &choices)).take(last) * chance(options.noise_persistence.into());
        (explores, random) = (explores.max(again), again.select(last, random));
        acting.carry("random_action", explores * (random + 1.0));
    }
    acting.act(&action.name, explores.select(random, greedy), greedy);
}

/// What a batch says about the steps that are learned from. Each tensor is `[batch, steps, quantiles]`.
struct Estimates {
    program: Program,
    /// The network's estimate of the return of each action that was taken.
    value: Tensor,
    /// The n-step return that followed the action.
    target: Tensor,
    /// In a game, `[batch, steps]`: 0 where an agent was waiting or had left, so that there is nothing to learn.
    valid: Option<Tensor>,
}

/// Treats each window as one transition.
fn transitions(options: &Options, model: &Model) -> Estimates {
    let (batch, Model { action, normalizer, online, target, in_game }) =
        (Transitions::new("learn", options.n_step, options.gamma.tensor()), model);
    let parts = normalizer.observation.parts(false);
    let [now, next] =
        [batch.observation(&parts), batch.next_observation(&parts)].map(|x| normalizer.observation.apply(x, false));
    let next_mask = action.masked.then(|| batch.last(&format!("next_mask.{}", action.name)));
    let next_action = model.best(&if options.double { online } else { target }.network.apply(&next), next_mask);
    let next_value = model.returns_of(&target.network.apply(&next), next_action);
    let target = model.reward(options, batch.reward) + batch.discount * next_value;

    let value = model.returns_of(&online.network.apply(&now), batch.first(&format!("action.{}", action.name)));
    let valid = in_game.then(|| batch.first("valid").unsqueeze(0));
    Estimates { program: batch.program, value: value.unsqueeze(0), target: target.unsqueeze(0), valid }
}

/// Treats each window as `burn_in` steps that bring the stored state up to date, `sequence` steps to learn from, and
/// the further steps that their targets need.
fn sequences(options: &Options, model: &Model) -> Estimates {
    let (batch, Model { action, normalizer, online, target, in_game }) = (Program::over_batch("learn"), model);
    let [now, next] = ["obs", "next"].map(|prefix| normalizer.observation.read(batch, prefix, false));
    let unrolled = online.apply(batch, &now);
    let target_heads = target.apply_after(&target.apply(batch, &now), &next);
    let choosing = if options.double { online.apply_after(&unrolled, &next) } else { target_heads.clone() };
    let next_mask = action.masked.then(|| batch.read(&format!("next_mask.{}", action.name)));
    let next_value = model.returns_of(&target_heads, model.best(&choosing, next_mask));

    // Each round makes the returns one step longer, except where a truncation leaves only the next value.
    let reward = model.reward(options, batch.read("reward"));
    let discount = options.gamma.tensor() * (1.0 - batch.read("terminated"));
    let mut returns = reward + discount * next_value;
    for _ in 1..options.n_step {
        returns = reward + discount * batch.read("truncated").select(next_value, returns.following());
    }

    // The network goes through the learned steps once more, from a state through which no gradient flows.
    let first = options.burn_in as i32;
    let mut state = match first {
        0 => Vec::from_iter(online.stored_state(batch).into_iter().map(Tensor::first)),
        _ => Vec::from_iter(unrolled.memory.iter().map(|state| state.step(first - 1).detach())),
    };
    let (starts, taken, mut values) = (batch.read("start"), batch.read(&format!("action.{}", action.name)), Vec::new());
    for time in (first..).take(options.sequence as usize) {
        let before = state.iter().map(|&state| starts.step(time).select(0.0, state)).collect();
        let inputs = Vec::from_iter(now.iter().map(|x| x.step(time)));
        let applied = online.network.apply_from(&inputs, &Memory { state: before, starts: None });
        values.push(model.returns_of(&applied.outputs, taken.step(time)));
        state = applied.memory;
    }
    let learned = |x: Tensor| x.slice_time(first, options.sequence);
    let valid = in_game.then(|| learned(batch.read("valid")));
    Estimates { program: batch, value: Tensor::stack(&values, 0), target: learned(returns), valid }
}

/// A loss that is quadratic in errors up to `kappa`, and has a slope of 1 beyond it.
fn huber(td_error: Tensor, kappa: f64) -> Tensor {
    let error = td_error.abs();
    error.less(kappa).select((0.5 / kappa) * error.square(), error - 0.5 * kappa)
}

/// Each step's quantile regression loss, which weighs an error by the share of returns that should lie on its other side.
fn quantile_loss(options: &Options, value: Tensor, target: Tensor) -> Tensor {
    let levels = ((Tensor::iota(options.quantiles) + 0.5) / f64::from(options.quantiles)).unsqueeze(-1);
    let td_error = target.unsqueeze(1) - value.unsqueeze(2);
    // The loss is quadratic only up to the size of a reward. Over a wider range it would find no quantiles.
    let kappa = if options.normalizer.normalize_reward { REWARD_SIZE } else { 1.0 };
    ((levels - td_error.less(0.0)).abs() * huber(td_error, kappa)).mean_along(2).sum_along(1)
}

/// One gradient step on the Huber loss, or on the quantiles' loss.
fn learn(options: &Options, model: &Model, Estimates { program, value, target, valid }: Estimates) -> Program {
    let (target, real) = (target.detach(), |x: Tensor| valid.map_or(x, |valid| valid * x));
    let td_error = real((value - target).mean_along(1));
    let losses = if options.quantiles > 0 { quantile_loss(options, value, target) } else { huber(td_error, 1.0) };
    let mut losses = real(losses).mean_along(0);
    if options.priority_exponent > 0.0 {
        let chance = program.read("chance");
        let chance = if chance.shape().lead == Lead::Steps { chance.first() } else { chance };
        let weight = (-options.priority_correction.tensor() * chance.log()).exp();
        losses = losses * weight / weight.greatest();
        let (greatest, mean) = (td_error.abs().max_along(0), td_error.abs().mean_along(0));
        program.write("error", greatest + MEAN_ERROR_SHARE * (mean - greatest));
    }

    let (loss, max_norm) = (losses.mean(), (options.max_grad_norm > 0.0).then(|| options.max_grad_norm.into()));
    let step = OptimizerStep { loss, rate: options.lr.tensor(), max_norm, gate: None };
    let optimizer = Optimizer::named(&options.optimizer, &model.online.network.parameters());
    program.report("grad_norm", optimizer.minimize(program, step));
    program.report("loss", loss);
    program.report("q", value.flatten().mean_along(0).mean());
    program
}

algorithm!(Dqn);
