//! What a recorder is given, and what it leaves behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandlot_contract::{Data, Remarks, Spec};
use sandlot_tensor::{Graph, Program};

use super::{Columns, LiveVariable};
use crate::choice::Choice;

/// The policies that build an algorithm's networks.
#[derive(Clone)]
pub struct Policies {
    /// The policy for any network that has no entry in `overrides`.
    pub default: Choice,
    /// The policies that the config's `[networks.NAME]` tables choose, by the network's name.
    pub overrides: BTreeMap<String, Choice>,
}

impl Policies {
    /// Every policy, and every sub-network's.
    pub fn all(&self) -> impl Iterator<Item = &Choice> {
        [&self.default].into_iter().chain(self.overrides.values()).flat_map(Choice::all)
    }
}

/// All that an algorithm and its policies have recorded. It is plain data: using it needs no plugin.
pub struct Recording {
    /// How messages name the algorithm.
    pub title: String,
    /// The prefix of the names of its variables and metrics, in a run that trains several policies.
    pub prefix: String,
    /// The environment's spaces.
    pub spec: Arc<Spec>,
    /// The tensors, variables and programs.
    pub graph: Arc<Graph>,
    /// The program that chooses actions.
    pub acting: Program,
    /// The columns that the host fills or reads.
    pub columns: Columns,
    /// The variables that the host keeps at the values of live options.
    pub live: Vec<LiveVariable>,
    /// The kind and the amount of experience that the algorithm asks for in each update.
    pub data: Data,
    /// What the algorithm and its policies have decided for the user.
    pub remarks: Remarks,
}

impl Recording {
    /// Whether the learner reads the agents of a team side by side, with one row for each environment.
    pub fn sees_teams(&self) -> bool {
        !self.columns.team.is_empty()
    }

    /// Why the learner cannot use a game in which an agent waits while others act, if it cannot.
    pub fn needs_simultaneous_moves(&self) -> Option<&'static str> {
        let learners = self.graph.programs().filter(|&program| program != self.acting);
        let mut read = learners.filter_map(|program| self.graph.reads(program).ok()).flatten();
        // In a replay, the padding between an agent's turns would cut its sequences.
        let replays_states = matches!(self.data, Data::Replay(_))
            && read.any(|column| self.columns.states.iter().any(|&(state, _)| state == column));
        match (self.sees_teams(), replays_states) {
            (true, _) => Some("it learns from a team's agents side by side"),
            (_, true) => Some("it trains a recurrent policy from replay, which needs agents that act at the same time"),
            _ => None,
        }
    }

    /// Whether any program reads the chance with which a replayed step was drawn.
    pub(crate) fn reads_chance(&self) -> bool {
        let mut read = self.graph.programs().filter_map(|program| self.graph.reads(program).ok()).flatten();
        read.any(|column| column == self.columns.chance)
    }
}
