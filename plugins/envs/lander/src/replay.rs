//! Saves a simulation as its seed and its controls so far, and loads it by playing them again.
//!
//! Box2D carries hidden state from step to step: the impulses that start its solver, the order of its contacts, and its
//! timers for sleep. It offers no way to restore those, so only a replay goes on bit for bit.

use sandlot_sdk::{Error, Result, Rng, Space, Spec, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The longest time limit. It bounds the size of a saved episode.
pub const MAX_TIME_LIMIT: u32 = 10_000;
/// The most steps that an instance may have to replay in one call, which must end well before its deadline.
const MAX_REPLAYED: u32 = 50_000;
/// The most worlds in an instance, whose memory is limited too.
const MAX_WORLDS: u32 = 1024;

/// An episode that depends only on its settings, its seed and its controls.
pub trait Simulation {
    /// What the options say of an episode.
    type Settings: Copy + Serialize + DeserializeOwned;
    /// What the agent does in a step.
    type Controls: Copy + Serialize + DeserializeOwned;

    /// Begins an episode.
    fn new(settings: Self::Settings, rng: Rng) -> Self;

    /// Takes one step.
    fn advance(&mut self, controls: Self::Controls) -> Step;
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct History<S: Simulation> {
    settings: S::Settings,
    seed: u64,
    controls: Vec<S::Controls>,
}

/// A simulation that can be saved.
pub struct Replayable<S: Simulation> {
    history: History<S>,
    now: S,
}

impl<S: Simulation> Replayable<S> {
    /// The spec of an environment that is saved in this way.
    pub fn spec(observation: Space, action: Space, time_limit: u32) -> Result<Spec> {
        if cfg!(target_os = "unknown") {
            return Err(Error::new(
                "Box2D reads a clock, and this was built for wasm32-unknown-unknown, which has none; \
                 run `rustup target add wasm32-wasip2`, and build again",
            ));
        }
        Ok(Spec::new(observation, action).time_limit(time_limit).max_slots(MAX_WORLDS.min(MAX_REPLAYED / time_limit)))
    }

    /// Begins an episode.
    pub fn new(settings: S::Settings, seed: u64) -> Self {
        Self { history: History { settings, seed, controls: Vec::new() }, now: S::new(settings, Rng::new(seed)) }
    }

    /// Takes one step.
    pub fn advance(&mut self, controls: S::Controls) -> Step {
        self.history.controls.push(controls);
        self.now.advance(controls)
    }

    /// The simulation as it is now.
    pub fn now(&self) -> &S {
        &self.now
    }
}

impl<S: Simulation> Serialize for Replayable<S> {
    fn serialize<To: Serializer>(&self, serializer: To) -> std::result::Result<To::Ok, To::Error> {
        self.history.serialize(serializer)
    }
}

impl<'de, S: Simulation> Deserialize<'de> for Replayable<S> {
    fn deserialize<From: Deserializer<'de>>(deserializer: From) -> std::result::Result<Self, From::Error> {
        let History::<S> { settings, seed, controls } = History::deserialize(deserializer)?;
        let mut replayed = Self::new(settings, seed);
        for step in controls {
            replayed.advance(step);
        }
        Ok(replayed)
    }
}
