//! A tensor environment's own rules, for an algorithm that plans with them.

use crate::bindings::model;
use crate::plugin::granted;
use crate::program::Program;
use crate::tensor::{Tensor, handles, recorded, wrapped};

/// Records the environment's rules on states of the algorithm's own. The algorithm must list the ability `"model"`.
///
/// A state is a vector for each row. Agents are numbered through a game's groups, and any other environment has one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Model {
    /// The number of values in a state.
    pub state_size: u32,
    /// The team of each agent.
    pub teams: Vec<u32>,
}

/// What a step of a [`Model`] leads to. All but the state are vectors with an entry for each agent.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ModelStep {
    /// The next state. No new episode begins in it.
    pub state: Tensor,
    /// The rewards.
    pub rewards: Tensor,
    /// 1 for each agent whose episode this step ends by the environment's rules.
    pub terminated: Tensor,
    /// 1 for each agent whose episode this step cuts short, as the time limit does.
    pub truncated: Tensor,
}

impl Model {
    /// The model of the run's environment.
    #[track_caller]
    pub fn of_environment() -> Self {
        Self { state_size: granted(model::state_size()), teams: granted(model::teams()) }
    }

    /// The state in which the agent acts: while acting the present one, and in any other program that of each stored step.
    #[track_caller]
    pub fn state(&self, program: Program) -> Tensor {
        program.read("obs.env-state")
    }

    /// The state that each stored step truly led to. In a game, that is the state at the agent's next turn or its end.
    #[track_caller]
    pub fn next_state(&self, program: Program) -> Tensor {
        program.read("next.env-state")
    }

    /// A vector that is 1 for each agent that acts in the next step.
    #[track_caller]
    pub fn turns(&self, state: Tensor) -> Tensor {
        recorded(model::turns(state.0))
    }

    /// Each part of an agent's observation.
    #[track_caller]
    pub fn observe(&self, state: Tensor, agent: usize) -> Vec<Tensor> {
        wrapped(granted(model::observe(state.0, agent as u32)))
    }

    /// The mask of each masked part of an agent's action.
    #[track_caller]
    pub fn masks(&self, state: Tensor, agent: usize) -> Vec<Tensor> {
        wrapped(granted(model::masks(state.0, agent as u32)))
    }

    /// Takes a step in which every agent that has the turn takes this action, given by its parts.
    #[track_caller]
    pub fn step(&self, state: Tensor, action: &[Tensor]) -> ModelStep {
        self.step_each(state, &vec![action.to_vec(); self.teams.len()])
    }

    /// Takes a step with an action for each agent. Those of agents that do not have the turn are ignored.
    #[track_caller]
    pub fn step_each(&self, state: Tensor, actions: &[Vec<Tensor>]) -> ModelStep {
        let next = granted(model::step(state.0, &Vec::from_iter(actions.iter().map(|parts| handles(parts)))));
        let [state, rewards, terminated, truncated] =
            [next.state, next.rewards, next.terminated, next.truncated].map(Tensor);
        ModelStep { state, rewards, terminated, truncated }
    }
}
