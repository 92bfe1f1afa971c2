//! Runs an exported agent as a scripted policy.
//!
//! `sandlot export --format wasm` starts from this component. The export supplies the agent's program and weights by
//! defining the imports `agent-size` and `copy-agent`, and removes all other imports.

mod exact;
mod interpret;
mod parts;
mod products;
pub mod steps;

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use self::bindings::exports::sandlot::plugin::scripted_policy::{Decision, Turn};
use self::bindings::exports::sandlot::plugin::{plugin, scripted_policy};
use self::parts::{dtype, outline};
use self::steps::Step;

mod bindings {
    #![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package sandlot:player;
            world player {
                import agent-size: func() -> u32;
                import copy-agent: func(address: u32);
                export sandlot:plugin/plugin@1.1.0;
                export sandlot:plugin/scripted-policy@1.1.0;
            }",
        world: "sandlot:player/player",
        generate_all,
    });
    use super::Player;
    export!(Player with_types_in self);
}

/// The agent's program for one way of acting: greedily, or exploring.
#[derive(Deserialize)]
struct Mode {
    steps: Vec<Step>,

    /// For each part of the action, the index of the step that computes it.
    actions: Vec<usize>,
    /// The index of the step that computes the next recurrent state, if the agent has one.
    state: Option<usize>,
}

/// Everything about an exported agent but its weights, as the export's JSON gives it.
#[derive(Deserialize)]
struct Agent {
    /// What the plugin's `describe` returns.
    description: Value,
    /// The parts of the observation that the agent was trained with.
    observation: Vec<Value>,
    /// The parts of the action that the agent was trained with.
    action: Vec<Value>,
    /// The size of one agent's recurrent state.
    state_bytes: usize,
    /// The greedy program, for a temperature of 0, and then the exploring one.
    modes: [Mode; 2],
}

/// The embedded agent and its weights. The export stores the JSON's length as a `u32`, the JSON, and then the weights.
static AGENT: LazyLock<(Agent, Vec<f32>)> = LazyLock::new(|| {
    let mut bytes = vec![0u8; bindings::agent_size() as usize];
    bindings::copy_agent(bytes.as_mut_ptr().expose_provenance() as u32);
    let (length, rest) = bytes.split_first_chunk().expect("the export wrote it");
    let (json, numbers) = rest.split_at(u32::from_le_bytes(*length) as usize);
    (serde_json::from_slice(json).expect("the export wrote it"), bytemuck::pod_collect_to_vec(numbers))
});

impl Agent {
    /// One agent's row of the named input column, as `f32`. An observation is checked against its space.
    fn read(&self, turn: &Turn, agent: usize, name: &str, width: usize) -> Result<Vec<f32>, String> {
        if name == "state" {
            return Ok(bytemuck::pod_collect_to_vec(&turn.state[agent * self.state_bytes..][..4 * width]));
        }
        let part = self.observation.iter().find(|part| name.strip_prefix("obs.") == part["name"].as_str());
        let (kind, column) = (part.map_or("u8", dtype), turn.columns.iter().find(|column| column.name == name));
        let bytes = if kind == "u8" { width } else { 4 * width };
        let column = column.filter(|column| column.data.len() == bytes * turn.seeds.len());
        let row = &column
            .ok_or_else(|| format!("it needs the column `{name}`, with {bytes} bytes for each agent"))?
            .data[agent * bytes..][..bytes];
        let values: Vec<f32> = match kind {
            "f32" => bytemuck::pod_collect_to_vec(row),
            "i32" => row.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word) as f32).collect(),
            _ => row.iter().map(|&byte| byte.into()).collect(),
        };
        if let Some(part) = part {
            parts::check(part, &values).map_err(|problem| format!("for agent {agent}, `{name}` {problem}"))?;
        }
        Ok(values)
    }

    /// Refuses an action that is not finite, is not among its choices, or is masked, as the host does during training.
    fn check_action(&self, turn: &Turn, agent: usize, part: &Value, action: &[f32]) -> Result<(), String> {
        let name = part["name"].as_str().unwrap_or_default();
        let refusal = |problem: &str| format!("for agent {agent}, the action `{name}` {problem}");
        parts::check(part, action)
            .map_err(|problem| refusal(&format!("{problem}; the network's output may not be finite")))?;
        if part["masked"] == true {
            let mask = self.read(turn, agent, &format!("mask.{name}"), parts::mask_width(part, action.len()))?;
            if !parts::is_allowed(part, action, &mask) {
                return Err(refusal("is masked; does the mask allow any?"));
            }
        }
        Ok(())
    }
}

struct Player;

impl plugin::Guest for Player {
    fn describe() -> String {
        AGENT.0.description.to_string()
    }
}

impl scripted_policy::Guest for Player {
    fn open(_: String, spec: String) -> Result<u32, String> {
        let (agent, spec) = (&AGENT.0, serde_json::from_str::<Value>(&spec).map_err(|error| error.to_string())?);
        for (key, own) in [("observation", &agent.observation), ("action", &agent.action)] {
            let [own, given] = [own, spec[key].as_array().unwrap_or(&Vec::new())].map(|parts| {
                Vec::from_iter(parts.iter().filter(|part| part["critic_only"] != true).map(outline)).join("; ")
            });
            if own != given {
                return Err(format!("its {key} must be `{own}`, not `{given}`; it does its own preprocessing"));
            }
        }
        Ok(agent.state_bytes as u32)
    }

    fn act(mut turn: Turn) -> Result<Decision, String> {
        let (agent, numbers) = &*AGENT;
        let (mode, mut actions) =
            (&agent.modes[usize::from(turn.temperature > 0.0)], vec![Vec::new(); agent.action.len()]);
        if turn.state.len() != agent.state_bytes * turn.seeds.len() {
            return Err(format!("it needs a seed and {} bytes of state for each agent", agent.state_bytes));
        }
        let wanted = [&mode.actions, mode.state.as_slice()].concat();
        for row in 0..turn.seeds.len() {
            let state = row * agent.state_bytes..(row + 1) * agent.state_bytes;
            if turn.starts.get(row) == Some(&1) {
                turn.state[state.clone()].fill(0);
            }
            let mut rng = fastrand::Rng::with_seed(turn.seeds[row]);
            let draw = || (rng.u32(..1 << 23) as f32 + 0.5) / (1 << 23) as f32;
            let results =
                interpret::run(&mode.steps, numbers, &wanted, draw, |name, width| agent.read(&turn, row, name, width))?;
            for ((part, values), column) in agent.action.iter().zip(&results).zip(&mut actions) {
                agent.check_action(&turn, row, part, values)?;
                values.iter().for_each(|&value| match dtype(part) {
                    "f32" => column.extend(value.to_le_bytes()),
                    "i32" => column.extend((value as i32).to_le_bytes()),
                    _ => column.push(value as u8),
                });
            }
            let next: &[u8] = results.get(mode.actions.len()).map_or(&[], |state| bytemuck::cast_slice(state));
            turn.state[state][..next.len()].copy_from_slice(next);
        }
        Ok(Decision { actions, state: turn.state })
    }
}
