//! An environment, written for one episode at a time.

use crate::options::Options;
use crate::rng::Rng;
use crate::spec::{Dtype, Element, Spec};

/// One episode of an environment. The SDK runs many side by side, and applies the time limit.
pub trait Environment: Sized + 'static {
    /// Made by [`options!`](crate::options), or `()`.
    type Options: Options;

    /// `"deterministic"`, if its episodes rightly do not depend on their seeds.
    const ABILITIES: &[&str] = &[];

    /// The spaces, under these options.
    fn spec(options: &Self::Options) -> crate::Result<Spec>;

    /// Begins an episode. All its randomness must come from `start`.
    fn reset(options: &Self::Options, start: Start) -> Self;

    /// Writes what the agent sees now.
    fn observe(&self, options: &Self::Options, observation: &mut Observation);

    /// Takes one step. The action lies within its space.
    fn step(&mut self, options: &Self::Options, action: Action) -> Step;

    /// Draws the episode as it is now, for `sandlot eval --record`.
    fn render(&self, _options: &Self::Options) -> Option<crate::Canvas> {
        None
    }

    /// When an episode ends: a value for each of the spec's metrics.
    fn metrics(&self) -> Vec<f32> {
        Vec::new()
    }
}

/// Exports an [`Environment`].
///
/// With `saves_state` after the type, which must then implement serde's traits, runs resume in mid-episode.
#[macro_export]
macro_rules! environment {
    (@$trait:ident, $plugin:ty, $held:ty) => {
        $crate::plugin!($plugin, "environment", $trait, EnvironmentHome, $held, type Held = $held;);
        $crate::bindings::live::export_live!(SandlotExports with_types_in $crate::bindings::live);
        $crate::bindings::render::export_render!(SandlotExports with_types_in $crate::bindings::render);
        $crate::bindings::environment::export_environment!(SandlotExports with_types_in $crate::bindings::environment);
    };
    ($plugin:ty) => {
        $crate::environment!(@Environment, $plugin, $crate::export::Slots<$plugin>);
    };
    ($plugin:ty, saves_state) => {
        $crate::environment!($plugin);
        $crate::bindings::environment_state::export_environment_state!(
            SandlotExports with_types_in $crate::bindings::environment_state
        );
    };
}

/// How an episode begins.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Start {
    /// Differs for each episode of each environment.
    pub seed: u64,
    /// The position of its task in the spec's list; 0 if there are none.
    pub task: usize,
}

impl Start {
    /// A generator for the episode. Keep it, if steps are random too.
    pub fn rng(self) -> Rng {
        Rng::new(self.seed)
    }
}

/// What a step leads to.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The reward.
    pub reward: f64,
    /// The episode is over by its own rules: nothing more could be earned.
    pub terminated: bool,
    /// The episode is cut short: it could have gone on.
    pub truncated: bool,
}

impl Step {
    /// A step after which the episode goes on.
    pub fn reward(reward: f64) -> Self {
        Self { reward, terminated: false, truncated: false }
    }

    /// Ends the episode, if the condition holds.
    #[must_use]
    pub fn terminated(self, terminated: bool) -> Self {
        Self { terminated, ..self }
    }

    /// Cuts the episode short, if the condition holds.
    #[must_use]
    pub fn truncated(self, truncated: bool) -> Self {
        Self { truncated, ..self }
    }
}

/// Takes an observation's parts, and the masks of the next action, each in the order of the spec.
pub struct Observation<'a> {
    pub(crate) parts: std::iter::Zip<std::slice::IterMut<'a, Vec<u8>>, std::slice::Iter<'a, Dtype>>,
    pub(crate) masks: std::slice::IterMut<'a, Vec<u8>>,
}

impl Observation<'_> {
    /// Writes the next part, in its space's type: `f32`, `i32` or `u8`.
    #[inline]
    #[track_caller]
    pub fn put<T: Element>(&mut self, values: &[T]) {
        let (part, dtype) = self.parts.next().expect("the observation has more parts than the spec");
        dtype.require::<T>();
        part.extend_from_slice(bytemuck::cast_slice(values));
    }

    /// Writes the next part, a box of `f32`, from numbers that are kept at full precision.
    #[inline]
    #[track_caller]
    pub fn put_rounded<const N: usize>(&mut self, values: [f64; N]) {
        self.put(&values.map(|value| value as f32));
    }

    /// Writes the part and the mask of [`Spec::candidates`], from the features of those that are on offer.
    #[track_caller]
    pub fn candidates<const FEATURES: usize>(&mut self, most: usize, offered: &[[f32; FEATURES]]) {
        assert!(offered.len() <= most, "there are {} candidates, and room for {most}", offered.len());
        self.put(&[offered.as_flattened(), &vec![0.0; (most - offered.len()) * FEATURES]].concat());
        self.mask(&Vec::from_iter((0..=most).map(|choice| choice < offered.len() || choice == most)));
    }

    /// Writes the mask of the next masked part of the action: which choices are allowed.
    #[track_caller]
    pub fn mask(&mut self, allowed: &[bool]) {
        let mask = self.masks.next().expect("there are more masks than masked parts");
        mask.extend(allowed.iter().map(|&allowed| u8::from(allowed)));
    }
}

/// One environment's action. Its methods read the first part, or the one chosen by [`Action::part`].
#[derive(Clone, Copy)]
pub struct Action<'a> {
    /// Each part's type, its bytes in a row, and its column, kept as words so that any type is aligned.
    pub(crate) columns: &'a [(Dtype, usize, Vec<u32>)],
    pub(crate) slot: usize,
    pub(crate) part: usize,
}

impl<'a> Action<'a> {
    /// The part at this position in the spec.
    #[must_use]
    pub fn part(self, part: usize) -> Self {
        Self { part, ..self }
    }

    /// The choice in a discrete space.
    #[inline]
    #[track_caller]
    pub fn choice(self) -> usize {
        self.values::<i32>()[0] as usize
    }

    /// The values, in the space's type: `f32`, `i32` or `u8`.
    #[inline]
    #[track_caller]
    pub fn values<T: Element>(self) -> &'a [T] {
        let (dtype, row_bytes, words) = &self.columns[self.part];
        dtype.require::<T>();
        bytemuck::cast_slice(&bytemuck::cast_slice::<u32, u8>(words)[self.slot * row_bytes..][..*row_bytes])
    }
}
