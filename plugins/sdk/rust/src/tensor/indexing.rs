//! Reading and writing at computed indices. One that is out of range, or no whole number, reads zero and writes nothing.

use super::{Tensor, located, recorded};
use crate::bindings::tensors;

impl Tensor {
    /// PyTorch's `gather`. `index` has as many fixed axes as this; those other than `axis` have the same size, or 1.
    #[must_use]
    #[track_caller]
    pub fn gather(self, axis: i32, index: impl Into<Self>) -> Self {
        recorded(tensors::gather(self.0, axis, index.into().0))
    }

    /// A copy with `values` at the places that [`Tensor::gather`] would read. Of equal indices the last wins.
    #[must_use]
    #[track_caller]
    pub fn scatter(self, axis: i32, index: impl Into<Self>, values: impl Into<Self>) -> Self {
        recorded(tensors::scatter(self.0, axis, index.into().0, values.into().0, false))
    }

    /// A copy with `values` added at the places that [`Tensor::gather`] would read.
    #[must_use]
    #[track_caller]
    pub fn scatter_add(self, axis: i32, index: impl Into<Self>, values: impl Into<Self>) -> Self {
        recorded(tensors::scatter(self.0, axis, index.into().0, values.into().0, true))
    }

    /// The entries of an axis at some indices, whose fixed axes take the place of that axis. With one index for each
    /// row, this is `x[i]`.
    #[must_use]
    #[track_caller]
    pub fn index_select(self, axis: i32, index: impl Into<Self>) -> Self {
        recorded(tensors::index_select(self.0, axis, index.into().0))
    }

    /// A copy with `values` at the places that [`Tensor::index_select`] would read: `x[i] = values`.
    #[must_use]
    #[track_caller]
    pub fn index_copy(self, axis: i32, index: impl Into<Self>, values: impl Into<Self>) -> Self {
        recorded(tensors::index_put(self.0, axis, index.into().0, values.into().0, false))
    }

    /// A copy with `values` added at the places that [`Tensor::index_select`] would read: `x[i] += values`.
    #[must_use]
    #[track_caller]
    pub fn index_add(self, axis: i32, index: impl Into<Self>, values: impl Into<Self>) -> Self {
        recorded(tensors::index_put(self.0, axis, index.into().0, values.into().0, true))
    }

    /// For each of `len` indices, the sum of the values that have it, over time and batch.
    #[must_use]
    #[track_caller]
    pub fn sum_by_index(self, index: Self, len: u32) -> Self {
        recorded(tensors::sum_by_index(self.0, index.0, len))
    }

    /// The `k` greatest values of the last axis, greatest first, and their indices. With all of the axis, it sorts.
    #[track_caller]
    pub fn top_k(self, k: u32) -> (Self, Self) {
        let (values, indices) = located(tensors::top_k(self.0, k));
        (Self(values), Self(indices))
    }
}
