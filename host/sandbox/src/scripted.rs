//! A policy that acts by its own code.

use std::sync::Arc;

use sandlot_contract::{Result, Results, Spec};
use sandlot_tensor::random::Key;

use crate::bindings::guest::scripted_policy::{self, Column, Turn};
use crate::choice::Choice;
use crate::instance::{Instance, exported};
use crate::sandbox::{Sandbox, mebibytes};

/// An agent whose turn it is.
#[derive(Debug, Clone, Copy)]
pub struct Asked {
    /// The agent's row in the environments' results.
    pub row: usize,
    /// The number of the agent's environment in the job.
    pub environment: usize,
    /// Whether this is the first step of the agent's episode.
    pub start: bool,
    /// The source of this decision's randomness.
    pub seed: u64,
}

/// A scripted policy, with the state of each agent that it can act for.
pub struct ScriptedPolicy {
    instance: Instance,
    guest: scripted_policy::Guest,
    spec: Arc<Spec>,
    temperature: f32,
    state_bytes: usize,
    /// The policy's state for each agent: the same number of bytes for each row, one row after another.
    pub states: Vec<u8>,
}

impl ScriptedPolicy {
    /// Prepares the policy for this many rows of agents. It is shown a tensor environment's state only if it lists the
    /// ability `model`.
    pub fn open(sandbox: &Sandbox, choice: &Choice, spec: &Arc<Spec>, rows: usize, temperature: f32) -> Result<Self> {
        let hides_state = spec.shows_state() && !choice.plugin.description.can("model");
        let spec = if hides_state { Arc::new(spec.without_state()) } else { spec.clone() };
        let mut instance = choice.instantiate(sandbox, Key::new(0))?;
        let guest = exported!(&mut instance, choice.plugin, scripted_policy)?;
        let opened = instance.call(|store| guest.call_open(store, &choice.options_json(), &spec.json.to_string()))?;
        let state_bytes = opened.map_err(|problem| instance.blame(&problem).key(&choice.section))? as usize;
        if state_bytes.saturating_mul(rows) > mebibytes(sandbox.limits.memory_mb) {
            return Err(instance.blame("its agents' state is larger than `limits.memory_mb`"));
        }
        Ok(Self { instance, guest, spec, temperature, state_bytes, states: vec![0; state_bytes * rows] })
    }

    /// Has the policy act for the `asked` agents, checks its actions, and writes them into those agents' rows of
    /// `actions`, which has a column for each part of the action.
    pub fn act(&mut self, results: &Results, asked: &[Asked], actions: &mut [Vec<u8>]) -> Result<()> {
        if asked.is_empty() {
            return Ok(());
        }
        let turn = self.turn(results, asked);
        let Self { instance, guest, spec, state_bytes, states, .. } = self;
        let decision =
            instance.call(|store| guest.call_act(store, &turn))?.map_err(|problem| instance.blame(&problem))?;
        let lengths = spec.action.iter().map(|part| part.row_bytes() * asked.len());
        if decision.state.len() != turn.state.len() || !lengths.eq(decision.actions.iter().map(Vec::len)) {
            return Err(instance.blame("its actions or its state have the wrong length"));
        }
        for (position, &Asked { row, environment, .. }) in asked.iter().enumerate() {
            for (index, (part, column)) in spec.action.iter().zip(&mut *actions).enumerate() {
                let action = &decision.actions[index][position * part.row_bytes()..][..part.row_bytes()];
                if let Some((_, problem)) = part.first_misstep(action, results.mask_row(index, row, false)) {
                    let message = format!("in environment {environment}, the action `{}` {problem}", part.name);
                    return Err(instance.blame(&message));
                }
                column[row * action.len()..][..action.len()].copy_from_slice(action);
            }
            states[row * *state_bytes..][..*state_bytes]
                .copy_from_slice(&decision.state[position * *state_bytes..][..*state_bytes]);
        }
        Ok(())
    }

    fn turn(&mut self, results: &Results, asked: &[Asked]) -> Turn {
        let mut state = Vec::new();
        for agent in asked {
            let own = &mut self.states[agent.row * self.state_bytes..][..self.state_bytes];
            if agent.start {
                own.fill(0);
            }
            state.extend_from_slice(own);
        }
        let column = |prefix, name, index, read: fn(&Results, usize, usize, bool) -> &[u8]| Column {
            name: format!("{prefix}.{name}"),
            data: Vec::from_iter(asked.iter().map(|agent| read(results, index, agent.row, false))).concat(),
        };
        let visible = self.spec.observation.iter().enumerate().filter(|(_, part)| !part.critic_only);
        let masked = self.spec.action.iter().enumerate().filter(|(_, part)| part.masked);
        let observations = visible.map(|(index, part)| column("obs", &part.name, index, Results::observation_row));
        let masks = masked.map(|(index, part)| column("mask", &part.name, index, Results::mask_row));
        Turn {
            columns: observations.chain(masks).collect(),
            state,
            starts: asked.iter().map(|agent| agent.start.into()).collect(),
            seeds: asked.iter().map(|agent| agent.seed).collect(),
            temperature: self.temperature,
        }
    }
}
