//! The state of a tensor environment as one more part of each observation, for an algorithm that plans from it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Spec;

/// The name of the part.
pub const STATE_PART: &str = "env-state";

impl Spec {
    /// The spec with a state of `size` numbers as the last part of each agent's observation.
    pub fn with_state(&self, size: usize) -> Result<Self, String> {
        let space = json!({ "type": "box", "dtype": "f32", "shape": [size], "low": [null], "high": [null] });
        let part = json!({ "name": STATE_PART, "space": space });
        let mut spec = Self { shows_state: true, ..self.with_parts(|parts| parts.push(part.clone()))? };
        spec.groups.iter_mut().for_each(|group| Arc::make_mut(&mut group.spec).shows_state = true);
        Ok(spec)
    }

    /// The spec as it was before [`Spec::with_state`].
    pub fn without_state(&self) -> Self {
        let own = self.shows_state.then(|| self.with_parts(|parts| drop(parts.pop())).ok());
        own.flatten().unwrap_or_else(|| self.clone())
    }

    /// Whether the spec has come from [`Spec::with_state`].
    pub fn shows_state(&self) -> bool {
        self.shows_state
    }

    /// The spec after a change to the list of each observation's parts.
    fn with_parts(&self, change: impl Fn(&mut Vec<Value>)) -> Result<Self, String> {
        let mut json = self.json.clone();
        let owners = match self.is_game() {
            true => json["groups"].as_array_mut().map_or(&mut [][..], |groups| groups),
            false => std::slice::from_mut(&mut json),
        };
        owners.iter_mut().filter_map(|owner| owner["observation"].as_array_mut()).for_each(change);
        Ok(Self { in_game: self.in_game, ..Self::parse(&json.to_string())? })
    }
}
