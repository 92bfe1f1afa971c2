//! Values that last from one run of a program to the next.

use crate::bindings::variables;
pub use crate::bindings::variables::Init;
use crate::tensor::{Tensor, located, recorded};

/// A checkpointed value. Its name must be the same in every run.
#[derive(Debug, Clone, Copy)]
pub struct Variable(pub(crate) u32);

impl Variable {
    /// A weight that an optimiser trains.
    #[track_caller]
    pub fn parameter(name: &str, dims: &[u32], init: Init) -> Self {
        Self(located(variables::parameter(name, dims, &init)))
    }

    /// A weight that is learned by assignment, such as a running mean. Fine-tuning keeps it.
    #[track_caller]
    pub fn statistic(name: &str, dims: &[u32], init: Init) -> Self {
        Self(located(variables::statistic(name, dims, &init)))
    }

    /// A value that tracks one run's progress, such as a flag or a counter. Fine-tuning resets it.
    #[track_caller]
    pub fn progress(name: &str, dims: &[u32], init: Init) -> Self {
        Self(located(variables::progress(name, dims, &init)))
    }

    /// Its value when a program starts.
    #[track_caller]
    pub fn read(self) -> Tensor {
        recorded(variables::read(self.0))
    }
}
