//! Showing a tensor, and telling the host which line of the plugin has recorded what.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;

use super::{Lead, Tensor};
use crate::bindings::tensors;
use crate::plugin::granted;

thread_local! {
    /// Whether the run wants to know where each tensor is recorded. The host says so at the first call.
    static WANTS_PLACES: Cell<bool> = const { Cell::new(true) };
}

#[track_caller]
fn place() -> String {
    let caller = Location::caller();
    format!("{}:{}", caller.file(), caller.line())
}

/// Unwraps the host's answer to a call that has recorded operations, and gives the host the caller's line for them.
#[track_caller]
pub(crate) fn located<T>(answer: Result<T, String>) -> T {
    let value = granted(answer);
    if WANTS_PLACES.get() {
        WANTS_PLACES.set(tensors::locate(&place()));
    }
    value
}

impl Tensor {
    /// Prints the values in the first runs of the tensor's program, and now and then after them. Returns the tensor.
    ///
    /// An empty `name` stands for the tensor's label.
    #[track_caller]
    pub fn debug(self, name: &str) -> Self {
        granted(tensors::debug(self.0, name, &place()));
        self
    }

    /// Warns if `reduction` over time and batch would change nothing, where PyTorch's would give one number.
    #[track_caller]
    pub(super) fn warn_if_unbatched(self, reduction: &str) {
        let shape = self.shape();
        if shape.lead == Lead::None && shape.dims.iter().any(|&size| size > 1) {
            tensors::caution(&format!(
                "{}: `{reduction}()` reduces time and batch alone, so it leaves {:?} as it is; \
                 write `flatten().{reduction}_along(-1)` to reduce all its entries",
                place(),
                shape.dims
            ));
        }
    }
}

/// The shape and the label, such as ``Tensor [batch, 4] (`obs.obs`)``. [`Tensor::debug`] prints the values.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The host has the graph at hand only during `setup` and `update`.
        write!(f, "Tensor {}", tensors::describe(self.0).unwrap_or_else(|_| self.0.to_string()))
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
