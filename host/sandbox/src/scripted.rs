//! A policy that acts by its own code.

use std::sync::Arc;

use sandlot_tensor::random::Key;

use crate::bindings::guest::scripted_policy::{self, Column, Turn};
use crate::choice::Choice;
use crate::environments::Environments;
use crate::error::Result;
use crate::instance::{Instance, exported};
use crate::runtime::{Sandbox, mebibytes};
use crate::spec::Spec;

/// A scripted policy, with the state of each agent that it acts for.
pub struct ScriptedPolicy {
    instance: Instance,
    guest: scripted_policy::Guest,
    spec: Arc<Spec>,
    state_bytes: usize,
    turn: Turn,
}

impl ScriptedPolicy {
    /// Prepares the policy for an environment.
    pub fn open(sandbox: &Sandbox, choice: &Choice, spec: &Arc<Spec>, temperature: f32) -> Result<Self> {
        let mut instance = choice.instantiate(sandbox, Key::new(0))?;
        let guest = exported!(&mut instance, choice.plugin, scripted_policy)?;
        let opened = instance.call(|store| guest.call_open(store, &choice.options_json(), &spec.json.to_string()))?;
        let state_bytes = opened.map_err(|problem| instance.blame(&problem))? as usize;
        let (columns, state, starts, seeds) = Default::default();
        Ok(Self {
            instance,
            guest,
            spec: spec.clone(),
            state_bytes,
            turn: Turn { columns, state, starts, seeds, temperature },
        })
    }

    /// Forgets every agent's state, for environments that have been reset.
    pub fn reset(&mut self) {
        self.turn.state.clear();
        self.turn.starts.clear();
    }

    /// A checked column for each part of the action. `key` must differ from step to step.
    pub fn act(&mut self, environments: &Environments, key: Key) -> Result<Vec<Vec<u8>>> {
        self.prepare(environments, key)?;
        let Self { instance, guest, turn, spec, .. } = self;
        let decision =
            instance.call(|store| guest.call_act(store, turn))?.map_err(|problem| instance.blame(&problem))?;
        let lengths = spec.action.iter().map(|part| part.row_bytes() * turn.seeds.len());
        if decision.state.len() != turn.state.len() || !lengths.eq(decision.actions.iter().map(Vec::len)) {
            return Err(instance.blame("its actions or its state have the wrong length"));
        }
        for (index, (part, rows)) in spec.action.iter().zip(&decision.actions).enumerate() {
            let forbidden =
                || Some((part.first_forbidden(rows, environments.results().mask(index)?)?, "is masked".into()));
            if let Some((row, problem)) = part.first_fault(rows).or_else(forbidden) {
                let number = environments.numbers().start + row;
                return Err(instance.blame(&format!("in environment {number}, the action `{}` {problem}", part.name)));
            }
        }
        turn.state = decision.state;
        Ok(decision.actions)
    }

    fn prepare(&mut self, environments: &Environments, key: Key) -> Result<()> {
        let (results, count, turn) = (environments.results(), environments.numbers().len(), &mut self.turn);
        if self.state_bytes.saturating_mul(count) > mebibytes(self.instance.host().sandbox.limits.memory_mb) {
            return Err(self.instance.blame("its agents' state is larger than `limits.memory_mb`"));
        }
        turn.starts.fill(0);
        turn.starts.resize(count, 1);
        turn.state.resize(count * self.state_bytes, 0);
        for &row in results.ended() {
            turn.starts[row] = 1;
            turn.state[row * self.state_bytes..][..self.state_bytes].fill(0);
        }
        turn.seeds = environments.numbers().map(|number| key.at(number as u64).bits()).collect();
        let column = |prefix, name, data: &[u8]| Column { name: format!("{prefix}.{name}"), data: data.to_vec() };
        let visible = self.spec.observation.iter().enumerate().filter(|(_, part)| !part.critic_only);
        turn.columns = visible.map(|(index, part)| column("obs", &part.name, results.observation(index))).collect();
        let masks = self.spec.action.iter().enumerate();
        turn.columns.extend(masks.filter_map(|(index, part)| Some(column("mask", &part.name, results.mask(index)?))));
        Ok(())
    }
}
