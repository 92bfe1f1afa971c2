//! Loads plugins with Wasmtime, and runs them within limits.
//!
//! There is a type for an instance of each kind of plugin. Every call into one has a deadline, and is for a whole
//! batch.

mod algorithm;
mod bindings;
mod cache;
mod choice;
mod environment;
mod files;
#[cfg(test)]
mod growth;
mod instance;
mod learner;
mod output;
mod plugin;
mod record;
mod restarts;
mod runtime;
mod sandbox;
mod scripted;
mod stage;
mod wasi;
mod wrapper;

pub use algorithm::{Algorithm, Context};
pub use bindings::VERSION as WIT_VERSION;
pub use choice::Choice;
pub use environment::{EnvironmentInstance, Lent, Picture, Start};
pub use files::Files;
pub use learner::{Experience, Steering};
pub use plugin::{ABSENT, Plugin};
pub use record::{Columns, Field, LiveVariable, Policies, Recording, Shown, Site, TensorEnvironment, Transition};
pub use restarts::RestartBudget;
pub use runtime::Runtime;
pub use sandbox::{CallLogs, Folders, Limits, Sandbox, mebibytes};
pub use scripted::{Asked, ScriptedPolicy};
pub use stage::{Request, StageInstance};
pub use wrapper::{Exchange, Replacement, WrapperInstance};
