//! What an environment's observations and actions look like.

use serde::{Deserialize, Serialize};

use crate::tasks::{Goal, Task};

/// The type of a box's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    /// `f32`.
    F32,
    /// `i32`.
    I32,
    /// `u8`.
    U8,
}

/// `f32`, `i32` or `u8`: a type that observations and actions are made of.
pub trait Element: bytemuck::Pod {
    /// Its name in a spec.
    const DTYPE: Dtype;
}

impl Element for f32 {
    const DTYPE: Dtype = Dtype::F32;
}

impl Element for i32 {
    const DTYPE: Dtype = Dtype::I32;
}

impl Element for u8 {
    const DTYPE: Dtype = Dtype::U8;
}

impl Dtype {
    /// Panics unless `T` is this type. Bytes that were read as another type would silently give wrong numbers.
    #[inline]
    #[track_caller]
    pub(crate) fn require<T: Element>(self) {
        assert!(self == T::DTYPE, "the space holds {self:?}, not {:?}", T::DTYPE);
    }
}

/// The values that one part of an observation or an action can take.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Space {
    /// An array of numbers.
    Box {
        /// The type of the numbers.
        dtype: Dtype,
        /// The array's shape.
        shape: Vec<u32>,
        /// One lower bound for all values, or one for each. `None` is no bound.
        low: Vec<Option<f64>>,
        /// The upper bounds, likewise.
        high: Vec<Option<f64>>,
    },
    /// One `i32`, from 0 to `n` − 1.
    Discrete {
        /// The number of choices.
        n: u32,
    },
    /// An `i32` for each of several choices.
    MultiDiscrete {
        /// The number of values that each choice has.
        sizes: Vec<u32>,
    },
    /// `n` of `i32`, each 0 or 1.
    MultiBinary {
        /// The number of switches.
        n: u32,
    },
}

impl Space {
    /// A vector of `f32` between bounds, which may be infinite.
    pub fn between(low: &[f64], high: &[f64]) -> Self {
        let bounds = |values: &[f64]| values.iter().map(|&value| value.is_finite().then_some(value)).collect();
        Self::Box { dtype: Dtype::F32, shape: vec![low.len() as u32], low: bounds(low), high: bounds(high) }
    }

    /// A vector of `f32`, each no larger in magnitude than its bound.
    pub fn within(bounds: &[f64]) -> Self {
        Self::between(&bounds.iter().map(|bound| -bound).collect::<Vec<_>>(), bounds)
    }

    /// An array of any `f32`.
    pub fn unbounded(shape: &[u32]) -> Self {
        Self::Box { dtype: Dtype::F32, shape: shape.to_vec(), low: vec![None], high: vec![None] }
    }

    /// An image of bytes.
    pub fn image(height: u32, width: u32, channels: u32) -> Self {
        Self::Box {
            dtype: Dtype::U8,
            shape: vec![height, width, channels],
            low: vec![Some(0.0)],
            high: vec![Some(255.0)],
        }
    }

    /// The shape of one value.
    pub fn dims(&self) -> Vec<u32> {
        match self {
            Self::Box { shape, .. } => shape.clone(),
            Self::Discrete { .. } => Vec::new(),
            Self::MultiDiscrete { sizes } => vec![sizes.len() as u32],
            Self::MultiBinary { n } => vec![*n],
        }
    }

    /// How many numbers one value holds.
    pub fn width(&self) -> u32 {
        self.dims().iter().product()
    }

    /// The type of the numbers in a value.
    pub fn dtype(&self) -> Dtype {
        if let Self::Box { dtype, .. } = self { *dtype } else { Dtype::I32 }
    }

    /// Whether it is a box of `[height, width, channels]` that is large enough for convolutions: 4x4 or more.
    pub fn is_image(&self) -> bool {
        matches!(self.dims()[..], [height, width, _] if height.min(width) >= 4)
    }

    /// The entries of a mask or of a one-hot encoding; for a box, its width.
    pub fn choices(&self) -> u32 {
        match self {
            Self::Discrete { n } => *n,
            Self::MultiDiscrete { sizes } => sizes.iter().sum(),
            _ => self.width(),
        }
    }

    /// The bounds of each number of a box, infinite where there is none. Empty for other spaces.
    pub fn bounds(&self) -> Vec<(f64, f64)> {
        let Self::Box { low, high, .. } = self else { return Vec::new() };
        let pairs = low.iter().cycle().zip(high.iter().cycle()).take(self.width() as usize);
        pairs.map(|(low, high)| (low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY))).collect()
    }

    /// Whether a mask allows an action in this space, given as the bytes of its `i32` values.
    pub(crate) fn allows(&self, mask: &[u8], bytes: &[u8]) -> bool {
        let mut values = bytes.as_chunks().0.iter().map(|&value| u32::from_le_bytes(value) as usize);
        match self {
            Self::MultiBinary { .. } => values.zip(mask).all(|(switch, &allowed)| switch == 0 || allowed != 0),
            Self::MultiDiscrete { sizes } => {
                let mut start = 0;
                values.zip(sizes).all(|(choice, &size)| {
                    let allowed = mask[start + choice] != 0;
                    start += size as usize;
                    allowed
                })
            }
            _ => values.all(|choice| mask[choice] != 0),
        }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.width() as usize * if self.dtype() == Dtype::U8 { 1 } else { 4 }
    }
}

/// A named part of an observation or an action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// The values that the part can take.
    pub space: Space,
    /// For an action: whether each observation comes with a mask of the choices that are allowed.
    #[serde(default)]
    pub masked: bool,
    /// For an observation: whether it is hidden from the networks that choose actions.
    #[serde(default)]
    pub critic_only: bool,
    /// For a box that is observed: a name for each entry of its last axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// For a network's input: whether the algorithm has standardised it by running moments, which moves its zeros.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standardized: bool,
}

impl Part {
    /// A vector of named features.
    pub fn features(name: &str, features: &[&str]) -> Self {
        let features = Vec::from_iter(features.iter().map(ToString::to_string));
        Self { features: features.clone(), ..Self::new(name, Space::unbounded(&[features.len() as u32])) }
    }

    /// If the part is a set of candidates, which are rows of named features: how many there can be at most.
    pub fn candidates(&self) -> Option<u32> {
        let [rows, _] = self.space.dims()[..] else { return None };
        (!self.features.is_empty()).then_some(rows)
    }

    /// A part with no mask, which every network sees.
    pub fn new(name: &str, space: Space) -> Self {
        Self { name: name.into(), space, masked: false, critic_only: false, features: Vec::new(), standardized: false }
    }

    /// Sets [`Part::masked`](#structfield.masked).
    #[must_use]
    pub fn masked(self) -> Self {
        Self { masked: true, ..self }
    }

    /// Sets [`Part::critic_only`](#structfield.critic_only).
    #[must_use]
    pub fn critic_only(self) -> Self {
        Self { critic_only: true, ..self }
    }
}

/// An environment's spaces, and what else the host must know of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spec {
    format: u32,
    /// The parts of an observation.
    pub observation: Vec<Part>,
    /// The parts of an action.
    pub action: Vec<Part>,
    /// The names of the numbers that each episode reports at its end.
    #[serde(default)]
    pub metrics: Vec<String>,
    /// The steps after which an episode is truncated.
    pub time_limit: Option<u32>,
    /// The most environments that one instance of the plugin can hold.
    pub max_slots: Option<u32>,
    /// The environment's levels or test cases, if it has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task>,
    /// Whether a higher or a lower score on a task is better.
    #[serde(default)]
    pub goal: Goal,
}

impl Spec {
    /// An observation and an action of one part each.
    pub fn new(observation: Space, action: Space) -> Self {
        Self::of_parts(vec![Part::new("obs", observation)], vec![Part::new("action", action)])
    }

    /// An observation and an action of any number of parts.
    pub fn of_parts(observation: Vec<Part>, action: Vec<Part>) -> Self {
        Self {
            format: 1,
            observation,
            action,
            metrics: Vec::new(),
            time_limit: None,
            max_slots: None,
            tasks: Vec::new(),
            goal: Goal::Max,
        }
    }

    /// The observation is up to `most` candidates, from [`Observation::candidates`](crate::Observation::candidates). The action is one's
    /// position, or `most` to stop.
    pub fn candidates(most: u32, features: &[&str]) -> Self {
        let set =
            Part { space: Space::unbounded(&[most, features.len() as u32]), ..Part::features("candidates", features) };
        Self::of_parts(vec![set], vec![Part::new("action", Space::Discrete { n: most + 1 }).masked()])
    }

    /// Lists tasks. An episode's score is its metric `score`, or else its return.
    #[must_use]
    pub fn tasks(self, tasks: Vec<Task>, goal: Goal) -> Self {
        Self { tasks, goal, ..self }
    }

    /// The parts of the observation that the policy may see, which are those that are not `critic_only`.
    pub fn visible(&self) -> Vec<Part> {
        self.observation.iter().filter(|part| !part.critic_only).cloned().collect()
    }

    /// Truncates episodes after this many steps; never, if it is 0.
    #[must_use]
    pub fn time_limit(self, steps: u32) -> Self {
        Self { time_limit: (steps > 0).then_some(steps), ..self }
    }

    /// Names the values of [`Environment::metrics`](crate::Environment::metrics).
    #[must_use]
    pub fn metrics(self, names: &[&str]) -> Self {
        Self { metrics: names.iter().map(|&name| name.into()).collect(), ..self }
    }

    /// Makes the host add instances rather than put more than this many environments into one.
    #[must_use]
    pub fn max_slots(self, slots: u32) -> Self {
        Self { max_slots: Some(slots), ..self }
    }
}
