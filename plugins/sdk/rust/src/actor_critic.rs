//! A stochastic policy and value functions over any spaces, for the algorithms that learn both.

use crate::actions::{ActionDistribution, ActionModel};
use crate::algorithm::Learner;
use crate::network::{Head, Request};
use crate::normalizers::{MAX_DEVIATIONS, ObservationNormalizer, decide_reward_scale};
use crate::options::{Live, default_if, only_if};
use crate::plugin::{Error, Result};
use crate::program::{Acting, Program};
use crate::recurrence::StatefulNetwork;
use crate::spec::Spec;
use crate::statistics::RunningMoments;
use crate::tensor::Tensor;
use crate::variable::Variable;

/// Rewards are divided by no less than this share of the mean return. Without this floor, large and steady rewards
/// would all be clipped to one value.
const LEAST_SPREAD: f64 = 0.2;

crate::options! {
    pub struct ActorCriticOptions {
        /// The discount of future rewards.
        gamma: Live = 0.99, 0.0..=1.0;
        /// Gives the policy network a value head, in place of a value network.
        shared: bool = false;
        /// Standardises each box of the observation by its running mean and variance.
        normalize_obs: bool = false, default_if("boxes", true);
        /// Divides rewards by the running deviation of the discounted return.
        normalize_reward: bool = true;
        /// The first log deviation of continuous actions, in units of half their range. A checkpoint brings its own.
        log_std: f64 = 0.0, -20.0..=5.0, only_if("continuous");
    }
}

/// A policy network, and the model that turns its heads into a distribution over actions.
#[derive(Debug, Clone)]
pub struct StochasticPolicy {
    network: StatefulNetwork,
    actions: ActionModel,
}

/// The networks `policy` and `value`, with the normalisers of their observations and of the rewards.
#[derive(Debug, Clone)]
pub struct ActorCritic {
    /// The policy that acts and learns.
    pub policy: StochasticPolicy,
    /// The value network, whose last heads are the values. It is absent if the policy network has those heads.
    critic: Option<StatefulNetwork>,
    value_heads: usize,
    observation: ObservationNormalizer,
    gamma: Live,
    returns: Option<(Program, RunningMoments)>,
    /// The program that updates the observations' running moments from a batch, and reports saturated actions.
    track: Option<Program>,
}

impl ActorCritic {
    /// The abilities to declare for an algorithm that is built on this type.
    pub const ABILITIES: [&str; 7] =
        ["discrete", "multi-discrete", "multi-binary", "continuous", "masks", "recurrent", "agents"];

    /// [`ActorCritic::ABILITIES`], and boxes of integers as actions.
    pub const ALL_ABILITIES: &[&str] =
        &["discrete", "multi-discrete", "multi-binary", "continuous", "integer-box", "masks", "recurrent", "agents"];

    /// Builds the networks, and records the acting program, which stores each action's `log_prob`.
    pub fn new(options: &ActorCriticOptions, spec: &Spec) -> Result<Self> {
        Self::with_value_heads(options, spec, &["value"])
    }

    /// Like [`ActorCritic::new`], with a value head of each name, such as one for each kind of reward.
    pub fn with_value_heads(options: &ActorCriticOptions, spec: &Spec, names: &[&str]) -> Result<Self> {
        if names.is_empty() {
            return Err(Error::new("an `ActorCritic` needs at least one value head"));
        }
        let actions = ActionModel::new(&spec.action, options.log_std)?;
        let values = Vec::from_iter(names.iter().map(|name| Head::new(name, 1, 1.0)));
        let heads = [actions.heads(), if options.shared { values.clone() } else { Vec::new() }].concat();
        let observation = ObservationNormalizer::new(&spec.observation, options.normalize_obs);
        let network = StatefulNetwork::new("policy", &Request::new(observation.parts(false), heads));
        let critic =
            (!options.shared).then(|| StatefulNetwork::new("value", &Request::new(observation.parts(true), values)));
        if spec.observation.iter().any(|part| part.critic_only)
            && critic.as_ref().is_none_or(StatefulNetwork::is_recurrent)
        {
            let message = "an observation for critics only needs a value network that is neither shared nor recurrent";
            let cure = "set `shared = false`, and `networks.value.plugin = \"mlp\"`";
            return Err(Error::new(format!("{message}; {cure}")).in_option("shared"));
        }
        decide_reward_scale(options.normalize_reward.then_some("the deviation of the discounted return"));
        let mut model = Self {
            policy: StochasticPolicy { network, actions },
            critic,
            value_heads: names.len(),
            observation,
            gamma: options.gamma.clone(),
            returns: options.normalize_reward.then(|| track_returns(options.gamma.tensor())),
            track: None,
        };
        model.act(Acting::program());
        if model.observation.is_enabled() || model.policy.actions.has_boxes() {
            let batch = *model.track.insert(Program::over_batch("track observations"));
            model.observation.track(batch);
            model.policy.actions.report_saturation(batch);
        }
        Ok(model)
    }

    /// Records the choice of an action, and the update of each recurrent network's state.
    fn act(&self, acting: Acting) {
        let (StochasticPolicy { network, actions }, inputs) =
            (&self.policy, self.observation.read(*acting, "obs", false));
        let distribution = actions.distribution(*acting, &network.act(acting, &inputs));
        acting.write("log_prob", actions.act(acting, &distribution));
        if let Some(critic) = self.critic.as_ref().filter(|critic| critic.is_recurrent()) {
            critic.act(acting, &inputs);
        }
    }

    /// Applies the policy, or a copy of it, to a program's rows.
    #[track_caller]
    pub fn distribution(&self, policy: &StochasticPolicy, program: Program) -> ActionDistribution {
        policy.actions.distribution(
            program,
            &policy.network.apply(program, &self.observation.read(program, "obs", false)).outputs,
        )
    }

    /// The actions that were sampled when a program's rows were collected, before scaling and clamping.
    #[track_caller]
    pub fn taken(&self, program: Program) -> Vec<Tensor> {
        self.policy.actions.taken(program)
    }

    /// Returns the value of each observation, and a function that gives the value of the next observation. At an
    /// episode's end that is the final observation, not the first of the next episode.
    ///
    /// Of several value heads, it reads the first.
    #[track_caller]
    pub fn values(&self, program: Program) -> (Tensor, impl FnOnce() -> Tensor) {
        let (values, next_values) = self.all_values(program);
        (values[0], move || next_values()[0])
    }

    /// Like [`ActorCritic::values`], for each head of [`ActorCritic::with_value_heads`] in order.
    #[track_caller]
    pub fn all_values(&self, program: Program) -> (Vec<Tensor>, impl FnOnce() -> Vec<Tensor>) {
        let critic = self.critic.as_ref().unwrap_or(&self.policy.network);
        let count = self.value_heads;
        let values =
            move |heads: &[Tensor]| Vec::from_iter(heads[heads.len() - count..].iter().map(|x| x.reshape(&[])));
        let applied = critic.apply(program, &self.observation.read(program, "obs", true));
        (values(&applied.outputs), move || {
            values(&critic.apply_after(&applied, &self.observation.read(program, "next", true)))
        })
    }

    /// Each row's reward, normalised if that was asked for.
    #[track_caller]
    pub fn reward(&self, program: Program) -> Tensor {
        let reward = program.read("reward");
        let Some((_, returns)) = self.returns else { return reward };
        let spread = returns.deviation().max(LEAST_SPREAD * returns.mean().abs());
        (reward * (1.0 / spread)).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    }

    /// The discount of the value that follows each row: 0 after a termination, but not after a truncation.
    #[track_caller]
    pub fn discount(&self, program: Program) -> Tensor {
        self.gamma.tensor() * (1.0 - program.read("terminated"))
    }

    /// Returns a frozen copy of the policy, and a program that copies the policy's current weights into it.
    #[track_caller]
    pub fn copy_policy(&self, name: &str) -> (StochasticPolicy, Program) {
        let ((actions, deviations), mut network) = (self.policy.actions.copy(name), self.policy.network.clone());
        let follow = Program::over_batch("follow");
        network.network = network.network.copy(name);
        network.network.follow(follow, self.policy.network.network, 1.0);
        deviations.into_iter().for_each(|(copy, original)| follow.assign(copy, original.read()));
        (StochasticPolicy { network, actions }, follow)
    }

    /// Whether either network has a recurrent state.
    pub fn is_recurrent(&self) -> bool {
        self.networks().any(StatefulNetwork::is_recurrent)
    }

    /// All the parameters that an optimiser must train.
    #[track_caller]
    pub fn parameters(&self) -> Vec<Variable> {
        self.policy
            .actions
            .parameters()
            .into_iter()
            .chain(self.networks().flat_map(|own| own.network.parameters()))
            .collect()
    }

    /// Calls `learn` on a batch. The reward scale is updated first, and the observations' moments last, so `learn` sees
    /// observations as the actors did.
    pub fn update(&self, learner: &Learner, learn: impl FnOnce()) {
        self.returns.into_iter().for_each(|(program, _)| learner.run(program));
        learn();
        self.track.into_iter().for_each(|program| learner.run(program));
    }

    fn networks(&self) -> impl Iterator<Item = &StatefulNetwork> {
        [&self.policy.network].into_iter().chain(&self.critic)
    }
}

/// Tracks the deviation of each episode's discounted return so far, by which rewards are divided.
fn track_returns(gamma: Tensor) -> (Program, RunningMoments) {
    let acting = Acting::program();
    let earned = gamma * acting.state("earned", &[]) + acting.read("last_reward");
    acting.carry("earned", earned);
    acting.write("earned", earned);

    let (batch, returns) = (Program::over_batch("track returns"), RunningMoments::new("return", &[]));
    returns.update(batch, gamma * batch.read("earned") + batch.read("reward"));
    (batch, returns)
}
