//! Runs an [`Environment`](crate::Environment) or a [`Game`](crate::Game) natively, for unit tests under `cargo test`.
//!
//! Options and actions are given as JSON values, which [`json!`] makes. A number or an array converts by itself.
//!
//! ```ignore
//! let mut walk = Harness::<Walk>::new(json!({ "reach": 3 }))?;
//! walk.reset(7);
//! let step = walk.step(1);
//! assert_eq!(walk.observation::<f32>("obs"), [walk.episode.position as f32]);
//! ```

mod environment;
mod game;
mod options;
mod seat;

pub use environment::Harness;
pub use game::GameHarness;
pub use serde_json::{Value, json};

/// Panics unless an episode's metrics are as many as the spec names. Returns each by its name.
#[track_caller]
fn named_metrics(names: &[String], values: Vec<f32>) -> std::collections::BTreeMap<String, f32> {
    assert!(names.len() == values.len(), "`metrics` gave {} values, where the spec names {names:?}", values.len());
    names.iter().cloned().zip(values).collect()
}

/// A copy of an episode that has been through a checkpoint.
#[track_caller]
fn reloaded<T: serde::Serialize + serde::de::DeserializeOwned>(episode: &T) -> T {
    let copy = serde_json::to_vec(episode).and_then(|state| serde_json::from_slice(&state));
    copy.unwrap_or_else(|error| panic!("the episode cannot be saved and loaded as JSON: {error}"))
}
