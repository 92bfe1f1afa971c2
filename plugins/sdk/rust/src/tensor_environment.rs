//! Environments and games whose rules are tensor math, which the host compiles and runs for many episodes at once.

use crate::canvas::Canvas;
use crate::game::GameSpec;
use crate::options::Options;
use crate::spec::Spec;
use crate::tensor::Tensor;

/// One episode's state, whose methods record the rules. They run only at start-up, and compute nothing themselves.
///
/// Write each as if for one episode: every tensor has a row for each, which no method sees. Take randomness from
/// [`draw`](crate::draw), and read a live option with [`Live::tensor`](crate::Live::tensor). The host applies the time
/// limit, begins new episodes and saves the state.
pub trait TensorEnvironment: TensorState + 'static {
    /// Made by [`options!`](crate::options), or `()`.
    type Options: Options;

    /// `"deterministic"`, if its episodes rightly do not depend on their seeds.
    const ABILITIES: &[&str] = &[];

    /// The spaces, under these options.
    fn spec(options: &Self::Options) -> crate::Result<Spec>;

    /// Records an episode's first state, which also fixes the shape of each field.
    fn reset(options: &Self::Options, start: TensorStart) -> Self;

    /// Records what the agent sees.
    fn observe(&self, options: &Self::Options, view: &mut TensorView);

    /// Records a step. `action` has each part in the shape of its space, and within it.
    fn step(&mut self, options: &Self::Options, action: &[Tensor]) -> TensorStep;

    /// Records each of the spec's metrics, from the state in which an episode has ended.
    fn metrics(&self, _options: &Self::Options) -> Vec<Tensor> {
        Vec::new()
    }

    /// Draws an episode for `sandlot eval --record`, from the numbers in each field of its state.
    fn render(_state: &Self::Values, _options: &Self::Options) -> Option<Canvas> {
        None
    }
}

/// A [`TensorEnvironment`] of several agents, which are numbered through the groups in order.
pub trait TensorGame: TensorState + 'static {
    /// Made by [`options!`](crate::options), or `()`.
    type Options: Options;

    /// `"deterministic"`, if its episodes rightly do not depend on their seeds.
    const ABILITIES: &[&str] = &[];

    /// The groups, under these options.
    fn spec(options: &Self::Options) -> crate::Result<GameSpec>;

    /// Records an episode's first state, which also fixes the shape of each field.
    fn reset(options: &Self::Options) -> Self;

    /// Records whether an agent acts in the next step. By default all do, at once.
    fn has_turn(&self, _agent: usize) -> Tensor {
        1.0.into()
    }

    /// Records what an agent sees.
    fn observe(&self, options: &Self::Options, agent: usize, view: &mut TensorView);

    /// Records a step, and returns what it leads to for each agent. Those of agents whose episodes have ended are ignored.
    ///
    /// `actions` has the parts of each agent's action, which are zeros unless it is that agent's turn.
    fn step(&mut self, options: &Self::Options, actions: &[Vec<Tensor>]) -> Vec<TensorStep>;

    /// Records each of the spec's metrics, from the state in which an episode has ended.
    fn metrics(&self, _options: &Self::Options) -> Vec<Tensor> {
        Vec::new()
    }

    /// Draws a game for `sandlot eval --record`, from the numbers in each field of its state.
    fn render(_state: &Self::Values, _options: &Self::Options) -> Option<Canvas> {
        None
    }
}

/// A struct that has been declared by [`tensor_state!`](crate::tensor_state).
pub trait TensorState: Sized {
    /// The same struct, with one episode's numbers in each field.
    type Values;

    /// The names of the fields.
    const FIELDS: &[&str];

    /// Makes the struct from a tensor for each field.
    fn of(fields: Vec<Tensor>) -> Self;

    /// Makes [`TensorState::Values`] from the numbers of each field.
    fn values(fields: Vec<Vec<f64>>) -> Self::Values;

    /// The tensor in each field.
    fn fields(&self) -> Vec<Tensor>;
}

/// Declares the state of a [`TensorEnvironment`] or a [`TensorGame`]: a struct with a [`Tensor`] in each field.
///
/// ```ignore
/// tensor_state! {
///     struct Pendulum { angle, spin }
/// }
/// ```
///
/// `render` is given a `Pendulum<Vec<f64>>`, which has each field's numbers in row-major order.
#[macro_export]
macro_rules! tensor_state {
    ($(#[$doc:meta])* $visibility:vis struct $state:ident { $($(#[$field_doc:meta])* $field:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $visibility struct $state<T = $crate::Tensor> {
            $($(#[$field_doc])* $visibility $field: T,)+
        }

        impl $crate::TensorState for $state {
            type Values = $state<Vec<f64>>;

            const FIELDS: &[&str] = &[$(stringify!($field)),+];

            fn of(fields: Vec<$crate::Tensor>) -> Self {
                let mut fields = fields.into_iter();
                Self { $($field: fields.next().expect("the host gives every field"),)+ }
            }

            fn values(fields: Vec<Vec<f64>>) -> Self::Values {
                let mut fields = fields.into_iter();
                $state { $($field: fields.next().expect("the host gives every field"),)+ }
            }

            fn fields(&self) -> Vec<$crate::Tensor> {
                vec![$(self.$field),+]
            }
        }
    };
}

/// How an episode of a [`TensorEnvironment`] begins.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct TensorStart {
    /// The position of its task in the spec's list; 0 if there are none.
    pub task: Tensor,
}

/// What a recorded step leads to. Each field is one number for each episode.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct TensorStep {
    /// The reward.
    pub reward: Tensor,
    /// Not zero where the episode is over by its own rules: nothing more could be earned.
    pub terminated: Tensor,
    /// Not zero where the episode is cut short: it could have gone on.
    pub truncated: Tensor,
}

impl TensorStep {
    /// A step after which the episode goes on.
    #[track_caller]
    pub fn reward(reward: impl Into<Tensor>) -> Self {
        Self { reward: reward.into(), terminated: 0.0.into(), truncated: 0.0.into() }
    }

    /// Ends the episode where the condition is not zero.
    #[must_use]
    pub fn terminated(self, terminated: Tensor) -> Self {
        Self { terminated, ..self }
    }

    /// Cuts the episode short where the condition is not zero.
    #[must_use]
    pub fn truncated(self, truncated: Tensor) -> Self {
        Self { truncated, ..self }
    }
}

/// Takes an observation's parts, and the masks of the next action, each in the order of the spec.
#[derive(Debug, Default)]
pub struct TensorView {
    pub(crate) parts: Vec<Tensor>,
    pub(crate) masks: Vec<Tensor>,
}

impl TensorView {
    /// Gives the next part: one tensor in the shape of its space, or several whose values fill it one after another.
    #[track_caller]
    pub fn put(&mut self, values: &[Tensor]) {
        self.parts.push(joined(values));
    }

    /// Gives the mask of the next masked part of the action, likewise. A choice is allowed where it is not zero.
    #[track_caller]
    pub fn mask(&mut self, allowed: &[Tensor]) {
        self.masks.push(joined(allowed));
    }
}

#[track_caller]
fn joined(values: &[Tensor]) -> Tensor {
    match values {
        [only] => *only,
        _ => Tensor::concat(&Vec::from_iter(values.iter().map(|x| x.flatten())), 0),
    }
}
