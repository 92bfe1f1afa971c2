//! Batches of environments, whatever runs them.
//!
//! [`Environments`] is the entry point. It seeds episodes and restarts what has crashed, and steps a stack of layers
//! that all have the trait [`Batch`](batch::Batch):
//!
//! ```text
//! Preprocessed    frame stacking and action repeat, if the config asks for them
//! Wrapped         a layer for each wrapper plugin
//! Members         instances of a component, outside programs or tensor programs, each with some of the rows
//! ```

mod batch;
mod environments;
mod members;
mod preprocessed;
pub mod servers;
mod simulator;
pub mod tensor;
mod world;
mod wrapped;

pub use environments::{Beginning, Environments};
pub use members::{CallLog, Replayed};
pub use world::{World, spec_of};
