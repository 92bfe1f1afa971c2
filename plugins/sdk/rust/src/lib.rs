//! Write Sandlot plugins in Rust.
//!
//! A plugin is a `cdylib` crate that implements one trait, and passes its type to the macro of the same name:
//! [`Environment`], [`Game`], [`Policy`], [`ScriptedPolicy`], [`Algorithm`], [`Wrapper`] or [`Stage`].
//! The plugin takes its name, version and summary from its Cargo package.
//!
//! Policies and algorithms compute nothing themselves. Their [`Tensor`]s record a graph, which the host runs.
//! So do the environments that implement [`TensorEnvironment`] or [`TensorGame`].
//! Environments and games also run natively, for unit tests: see the module `testing`.

mod actions;
mod actor_critic;
mod agent;
mod algorithm;
mod batched;
#[doc(hidden)]
pub mod bindings;
mod canvas;
mod columns;
mod decisions;
mod distribution;
pub mod draw;
mod environment;
mod game;
mod imitation;
mod layers;
mod learning;
mod model;
#[cfg(not(target_family = "wasm"))]
mod native;
mod network;
mod normalizers;
mod optimizer;
mod options;
mod plugin;
mod policy;
mod program;
mod recurrence;
mod replay;
mod rng;
mod scorer;
mod scripted;
mod search;
mod slots;
mod spec;
mod stage;
mod statistics;
mod tables;
mod tasks;
mod tensor;
mod tensor_environment;
mod tensor_exports;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod variable;
mod vtrace;
mod watch;
mod wrapper;
mod wrapper_columns;
mod wrapper_slots;
mod wrapper_spec;

pub use actions::{ActionDistribution, ActionModel, report_saturation};
pub use actor_critic::{ActorCritic, ActorCriticOptions, StochasticPolicy};
pub use agent::{Agent, WholeAction};
pub use algorithm::{Algorithm, Context, Data, Learner};
pub use canvas::{Canvas, Colour};
pub use decisions::{decide, warn};
pub use distribution::Distribution;
pub use environment::{Action, Environment, Observation, Start, Step};
pub use game::{Actions, Game, GameSpec, Group};
pub use imitation::Imitation;
pub use layers::{Conv, ConvTranspose, Embedding, Heads, LayerNorm, Linear, Stack};
pub use learning::{BatchNorm, Dropout, learning};
pub use model::{Model, ModelStep};
pub use network::{Applied, Head, Layout, Memory, Network, Request};
pub use normalizers::{ObservationNormalizer, ReplayNormalizer, ReplayNormalizerOptions};
pub use optimizer::{Optimizer, OptimizerStep};
pub use options::{
    Constraint, Live, OptionType, Options, REQUIRED, SubNetwork, acting, default_if, network_alone, only_if,
};
pub use plugin::{Error, Result};
pub use policy::Policy;
pub use program::{Acting, Program};
pub use recurrence::{Recurrent, RecurrentOptions, StatefulNetwork};
pub use replay::{Pace, Transitions};
pub use rng::Rng;
pub use scorer::CandidateInputs;
pub use scripted::{Decision, ScriptedPolicy, Turn};
pub use search::{SearchNode, SearchOptions, SearchStep, Searched};
pub use spec::{Dtype, Element, Part, Space, Spec};
pub use stage::{Control, EvalSettings, LiveOption, Row, RowKind, Stage, StageContext};
pub use statistics::RunningMoments;
pub use tasks::{Goal, Split, Task};
pub use tensor::{Lead, Padding, Shape, Tensor};
pub use tensor_environment::{TensorEnvironment, TensorGame, TensorStart, TensorState, TensorStep, TensorView};
pub use variable::{Init, Variable};
pub use vtrace::{VTrace, VTraceOptions};
pub use watch::{Watch, WatchState, WatchedMetric};
pub use wrapper::{Slot, Wrapper};
pub use wrapper_spec::{GroupSpaces, WrapperSpec};

/// What the macros expand to.
#[doc(hidden)]
pub mod export {
    pub use serde_json::{Value, json};

    pub use crate::algorithm::AlgorithmHome;
    pub use crate::batched::EnvironmentHome;
    #[cfg(not(target_family = "wasm"))]
    pub use crate::native::Native;
    pub use crate::options::{amend, declare, field};
    pub use crate::plugin::{Described, Exported, describe};
    pub use crate::policy::PolicyHome;
    pub use crate::scripted::ScriptedHome;
    pub use crate::slots::Slots;
    pub use crate::stage::StageHome;
    pub use crate::tables::Tables;
    pub use crate::tensor_exports::{OneAgent, RulesHome, SeveralAgents};
    pub use crate::wrapper_slots::{ExportedWrapper, WrapperHome, WrapperSlots};
}
