//! AlphaZero (Silver et al., 2018) with Gumbel search (Danihelka et al., 2022).
//!
//! The agent acts by searching a tensor environment's own rules, guided by a network. The network learns to predict
//! the search's policy and the returns, which makes the next search better.

use std::collections::BTreeSet;

use sandlot_sdk::{
    Acting, Algorithm, Context, Data, Error, Head, Init, Lead, Learner, Live, Model, Network, ObservationNormalizer,
    Optimizer, OptimizerStep, Part, Program, Request, Result, RunningMoments, SearchNode, SearchOptions, SearchStep,
    Shape, Spec, Tensor, Variable, algorithm, decide, default_if, options,
};

/// Scaled rewards are kept within this bound, which matters until the scale has settled.
const MAX_REWARD: f64 = 10.0;
/// The logit of an action that is not allowed. It is finite, so that a target of 0 cancels it.
const MASKED: f64 = -1e9;

options! {
    struct Options {
        /// The steps that each environment takes between updates.
        rollout: u32 = 32, 1..;
        /// The passes over each rollout.
        epochs: u32 = 4, 1..=1000;
        /// The steps in one gradient step.
        minibatch: u32 = 256, 1..;
        /// The discount of future rewards, from one of an agent's turns to its next.
        gamma: Live = 0.99, 0.0..=1.0, default_if("board-games", 1.0);
        /// Mixes the value's targets: 1 takes the rewards that followed, and 0 the next search's value.
        lambda: Live = 0.8, 0.0..=1.0;
        /// The weight of the value's squared error in the loss.
        value_weight: Live = 1.0, 0.0..;
        /// The weight of the policy's entropy in the loss. Each search sharpens the policy, and this works against that.
        entropy_weight: Live = 0.0, 0.0.., default_if("board-games", 0.4);
        /// How gradients become steps.
        optimizer: String = "adam", Optimizer::NAMES;
        /// The learning rate.
        lr: Live = 1e-3, 0.0..;
        /// Longer gradients are scaled down to this norm; 0 for never.
        max_grad_norm: f64 = 5.0, 0.0..;
        /// Standardises each box of the observation by its running mean and variance.
        normalize_obs: bool = false, default_if("boxes", true);
        /// Measures rewards in units of the running root mean square of their discounted sums within a rollout.
        normalize_reward: bool = true;
        ..search: SearchOptions;
    }
}

/// The network, and the scaling of what goes into it.
struct Predictor {
    network: Network,
    observations: ObservationNormalizer,
    returns: Option<RunningMoments>,
}

impl Predictor {
    fn new(options: &Options, spec: &Spec, action: &Part) -> Self {
        let observations = ObservationNormalizer::new(&spec.visible(), options.normalize_obs);
        let how = if options.normalize_reward { "divided by the size of their sums" } else { "not scaled" };
        decide(format!("rewards are {how} (`algorithm.normalize_reward`)"));
        // Small first outputs leave an untrained search to the rules alone.
        let heads = vec![Head::new("logits", action.space.choices(), 0.01), Head::new("value", 1, 0.01)];
        Self {
            network: Network::new("policy", &Request::new(observations.parts(false), heads)),
            returns: options.normalize_reward.then(|| RunningMoments::new("return", &[])),
            observations,
        }
    }

    /// The logits and the value for an observation.
    fn predict(&self, observation: Vec<Tensor>) -> (Tensor, Tensor) {
        let heads = self.network.apply(&self.observations.apply(observation, false));
        (heads[0], heads[1].squeeze(0))
    }

    /// [`Predictor::predict`] for a program's `obs` or `next`.
    fn read(&self, program: Program, prefix: &str) -> (Tensor, Tensor) {
        self.predict(program.read_parts(prefix, &self.observations.parts(false)))
    }

    fn scale(&self, reward: Tensor) -> Tensor {
        self.returns.map_or(reward, |returns| (reward / returns.root_mean_square()).clamp(-MAX_REWARD, MAX_REWARD))
    }
}

fn read_mask(program: Program, action: &Part) -> Option<Tensor> {
    action.masked.then(|| program.read(&format!("mask.{}", action.name)))
}

struct AlphaZero {
    options: Options,
    find_returns: Program,
    learn: Program,
    track_scales: Program,
    /// In a game, the most agents that had the turn in one step of the last rollout.
    movers: Option<Variable>,
}

impl Algorithm for AlphaZero {
    type Options = Options;
    const ABILITIES: &[&str] = &["discrete", "masks", "agents", "model"];

    fn setup(options: Options, context: &Context) -> Result<Self> {
        let [action] = &context.spec.action[..] else { return Err(Error::new("it needs an action of one part")) };
        let (model, predictor) = (Model::of_environment(), Predictor::new(&options, &context.spec, action));
        check_agents(&model, &context.spec)?;
        act(&options, &model, &predictor, &context.spec);

        let find_returns = find_returns(&options, &predictor);
        let movers = (model.teams.len() > 1).then(|| Variable::progress("movers", &[], Init::Fill(0.0)));
        if let Some(movers) = movers {
            find_returns.assign(movers, find_returns.read("movers").greatest());
        }
        let (learn, track_scales) = (learn(&options, &predictor, action), track_scales(&options, &predictor));
        Ok(Self { options, find_returns, learn, track_scales, movers })
    }

    fn data(&self) -> Data {
        Data::Rollout { steps: self.options.rollout }
    }

    fn update(&mut self, learner: &Learner) -> Result<()> {
        self.options.search.check_can_learn()?;
        learner.run(self.find_returns);
        if self.movers.is_some_and(|movers| learner.get(movers)[0] > 1.0) {
            return Err(Error::new("several agents acted in one step, and its search needs them to take turns"));
        }
        for _ in 0..self.options.epochs {
            learner.run_shuffled(self.learn);
        }
        learner.run(self.track_scales);
        Ok(())
    }
}

/// Refuses a game in which one network and one value cannot serve every agent.
fn check_agents(model: &Model, spec: &Spec) -> Result<()> {
    let teams = BTreeSet::from_iter(&model.teams).len();
    if teams > 2 {
        return Err(Error::new(format!("it plays one team or two that oppose each other, and this game has {teams}")));
    }
    let state = Tensor::full(0.0, &Shape { lead: Lead::Batch, dims: vec![model.state_size] });
    let masks = spec.action.iter().filter(|part| part.masked).map(|part| vec![part.space.choices()]);
    let own = Vec::from_iter(spec.observation.iter().map(|part| part.space.dims()).chain(masks));
    let is_alike = |agent| view(model, state, agent).iter().map(|x| x.shape().dims).eq(own.iter().cloned());
    match (0..model.teams.len()).all(is_alike) {
        true => Ok(()),
        false => Err(Error::new("its network plays every agent in the search, so all of them need the same spaces")),
    }
}

/// Each part of an agent's observation, and then its mask if it has one.
fn view(model: &Model, state: Tensor, agent: usize) -> Vec<Tensor> {
    [model.observe(state, agent), model.masks(state, agent)].concat()
}

/// Searches with the environment's rules. Each position is seen and valued by the agent that moves in it.
fn act(options: &Options, model: &Model, predictor: &Predictor, spec: &Spec) {
    let (acting, action) = (*Acting::program(), &spec.action[0]);
    let (logits, value) = predictor.read(acting, "obs");
    let root = SearchNode { state: model.state(acting), logits, mask: read_mask(acting, action), value };
    let sides = Vec::from_iter(model.teams.iter().map(|&team| if team == model.teams[0] { 1.0 } else { -1.0 }));
    let (sides, searcher) = (Tensor::constant(&[sides.len() as u32], &sides), model.turns(root.state));
    acting.write("movers", searcher.sum_along(0));

    options.search.act(action, root, |state, choice| {
        let (mover, step) = (model.turns(state), model.step(state, &[choice]));
        let of = |agent: Tensor, each: Tensor| (agent * each).sum_along(0);
        // Once a game is over nobody has the turn, and the last mover values a position that the time limit cut short.
        let turns = model.turns(step.state);
        let (goes_on, terminated) = (turns.max_along(0), of(mover, step.terminated));
        let viewer = goes_on.select(turns, mover);

        let mut seen = view(model, step.state, 0);
        for agent in 1..model.teams.len() {
            for (seen, own) in seen.iter_mut().zip(view(model, step.state, agent)) {
                *seen = viewer.at(0, agent as u32).select(own, *seen);
            }
        }
        let mask = seen.get(spec.observation.len()).copied();
        let visible = spec.observation.iter().zip(seen).filter(|(part, _)| !part.critic_only);
        let (logits, value) = predictor.predict(visible.map(|(_, x)| x).collect());

        // Rewards are discounted once for each of the searching agent's own turns, as they are in its returns.
        let gamma = of(viewer, searcher).select(options.gamma.tensor(), 1.0);
        SearchStep {
            reward: predictor.scale(of(mover, step.rewards)),
            discount: terminated.select(0.0, gamma * of(mover, sides) * of(viewer, sides)),
            ends: terminated.max(of(mover, step.truncated)).max(!goes_on),
            next: SearchNode { state: step.state, logits, mask, value },
        }
    });
}

/// Writes each step's λ-return, which bootstraps from later searches, and from the network where the record is cut.
fn find_returns(options: &Options, predictor: &Predictor) -> Program {
    let (batch, lambda) = (Program::over_batch("find returns"), options.lambda.tensor());
    let discount = options.gamma.tensor() * (1.0 - batch.read("terminated"));
    let has_successor = Tensor::full(1.0, &discount.shape()).following() * (1.0 - batch.read("truncated"));
    let (_, next_value) = predictor.read(batch, "next");
    let bootstrap = has_successor.select((1.0 - lambda) * batch.read("search_value").following(), next_value);
    let mut one_step = predictor.scale(batch.read("reward")) + discount * bootstrap;
    let mut trace = discount * has_successor * lambda;
    // What follows a random action says nothing of the position's value, so the search's own estimate stands in.
    if let Some(followed) = options.search.followed(batch) {
        (one_step, trace) = (followed.select(one_step, batch.read("search_value")), followed * trace);
    }
    batch.write("return", one_step.accumulate_future(trace).detach());
    batch
}

/// One gradient step on the cross-entropy to the search's policy, and on the value's squared error.
fn learn(options: &Options, predictor: &Predictor, action: &Part) -> Program {
    let batch = Program::over_steps("learn", options.minibatch);
    let (logits, value) = predictor.read(batch, "obs");
    let log_policy = read_mask(batch, action).map_or(logits, |mask| mask.select(logits, MASKED)).log_softmax();
    let policy_loss = -(batch.read("search_policy") * log_policy).sum_along(0).mean();
    let value_loss = (value - batch.read("return")).square().mean();
    let entropy = -(log_policy.exp() * log_policy).sum_along(0).mean();

    let loss = policy_loss + options.value_weight.tensor() * value_loss - options.entropy_weight.tensor() * entropy;
    let max_norm = (options.max_grad_norm > 0.0).then(|| options.max_grad_norm.into());
    let step = OptimizerStep { loss, rate: options.lr.tensor(), max_norm, gate: None };
    let optimizer = Optimizer::named(&options.optimizer, &predictor.network.parameters());
    batch.report("grad_norm", optimizer.minimize(batch, step));
    batch.report("policy_loss", policy_loss);
    batch.report("value_loss", value_loss);
    batch.report("entropy", entropy);
    batch.report("value", value.mean());
    batch
}

/// Updates the scales. It runs after learning, so that the search and the learner scale a rollout in the same way.
fn track_scales(options: &Options, predictor: &Predictor) -> Program {
    let batch = Program::over_batch("track scales");
    predictor.observations.track(batch);
    if let Some(returns) = predictor.returns {
        let goes_on = 1.0 - batch.read("terminated").max(batch.read("truncated"));
        returns.update(batch, batch.read("reward").accumulate_future(options.gamma.tensor() * goes_on));
    }
    batch
}

algorithm!(AlphaZero);
