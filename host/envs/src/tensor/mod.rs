//! Environments that have recorded their rules as tensor programs, which the host compiles and runs.
//!
//! `programs` records a step and a reset, and a [`Stepper`] runs them on the states in its columns. `slots` puts a
//! stepper behind the calls that a component answers. An actor may instead have the step compiled into its acting
//! program, and borrow the episodes for a whole rollout: see [`Environments::fuse`](crate::Environments::fuse).
//! `endless` records the step and the reset as one program, for rollouts that stay on a GPU.

mod endless;
mod programs;
mod slots;
mod stepper;

pub use self::endless::EndlessColumns;
pub use self::programs::{Draft, ShownColumn, StepColumns, TERMINATED, TRUNCATED};
pub(crate) use self::slots::TensorSlots;
pub use self::slots::find_ended;
pub use self::stepper::{Stepper, deliver_into};
