//! Plays one episode of an environment at a time.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::options::Configured;
use super::seat::Seen;
use super::{named_metrics, reloaded};
use crate::canvas::Canvas;
use crate::columns::Rows;
use crate::environment::{Action, Environment, Start, Step};
use crate::plugin::Result;
use crate::spec::{Element, Spec};

/// Plays an environment as the sandbox does.
///
/// It applies the time limit. It panics if an observation does not have the size of its space, if an observation or
/// a reward is not finite, and on an action that Sandlot would never give.
pub struct Harness<E: Environment> {
    /// The episode under test, whose fields a test may read and set.
    pub episode: E,
    /// The environment's spec under the options.
    pub spec: Spec,
    options: Configured<E::Options>,
    steps: u32,
    is_over: bool,
}

impl<E: Environment> Harness<E> {
    /// Begins the episode of seed 0. `options` is an object with those that differ from their defaults.
    ///
    /// It is an error if an option breaks its declaration, or if the environment's `spec` refuses the options.
    #[track_caller]
    pub fn new(options: Value) -> Result<Self> {
        let options = Configured::<E::Options>::new(&options)?;
        let spec = E::spec(&options.values)?;
        let episode = E::reset(&options.values, Start { seed: 0, task: 0 });
        let harness = Self { episode, spec, options, steps: 0, is_over: false };
        harness.seen();
        Ok(harness)
    }

    /// Begins an episode, with the random numbers that this seed gives in the sandbox.
    #[track_caller]
    pub fn reset(&mut self, seed: u64) {
        self.reset_task(seed, 0);
    }

    /// Like [`Harness::reset`], on the task at this position in the spec's list.
    #[track_caller]
    pub fn reset_task(&mut self, seed: u64, task: usize) {
        assert!(
            task < self.spec.tasks.len().max(1),
            "there is no task {task}: the spec lists {}",
            self.spec.tasks.len()
        );
        (self.episode, self.steps, self.is_over) = (E::reset(&self.options.values, Start { seed, task }), 0, false);
        self.seen();
    }

    /// Takes a step. The action is a number or an array, or else an object with one of those for each of its parts.
    #[track_caller]
    pub fn step(&mut self, action: impl Into<Value>) -> Step {
        assert!(!self.is_over, "the episode is over: call `reset` first");
        let mut rows = Rows::new("", &[], &self.spec.action, 1);
        rows.receive(&mut self.seen().encode(&action.into()).iter());
        let step = self.episode.step(&self.options.values, Action { columns: &rows.actions, slot: 0, part: 0 });
        assert!((step.reward as f32).is_finite(), "the reward is {}", step.reward);
        self.steps += 1;
        let step = step.truncated(step.truncated || self.spec.time_limit.is_some_and(|limit| self.steps >= limit));
        self.is_over = step.terminated || step.truncated;
        self.seen();
        if self.is_over {
            self.metrics();
        }
        step
    }

    /// A part of what the agent sees now, in its space's type. The one part of [`Spec::new`] is called `"obs"`.
    #[track_caller]
    pub fn observation<T: Element>(&self, part: &str) -> Vec<T> {
        self.seen().observation(part)
    }

    /// For a masked part of the action: whether each choice is allowed now.
    #[track_caller]
    pub fn mask(&self, part: &str) -> Vec<bool> {
        self.seen().mask(part)
    }

    /// The episode's metrics, by name. Sandlot reads them when the episode ends.
    #[track_caller]
    pub fn metrics(&self) -> BTreeMap<String, f32> {
        named_metrics(&self.spec.metrics, self.episode.metrics())
    }

    /// Draws the episode as it is now, if the environment has `render`.
    pub fn render(&self) -> Option<Canvas> {
        self.episode.render(&self.options.values)
    }

    /// Changes a live option, as a schedule or a stage would.
    #[track_caller]
    pub fn set_live(&mut self, option: &str, value: f64) {
        self.options.set_live(option, value);
    }

    /// Saves the episode and loads it again, as resuming a run does with `saves_state`.
    #[track_caller]
    pub fn save_and_load(&mut self)
    where
        E: Serialize + DeserializeOwned,
    {
        self.episode = reloaded(&self.episode);
    }

    #[track_caller]
    fn seen(&self) -> Seen<'_> {
        Seen::new(&self.spec.observation, &self.spec.action, |seen| self.episode.observe(&self.options.values, seen))
    }
}
