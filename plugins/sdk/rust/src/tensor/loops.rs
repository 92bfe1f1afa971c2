//! Loops: over the steps of a sequence, and over a fixed number of rounds.

use super::{Tensor, handles, located, wrapped};
use crate::bindings::tensors;
use crate::plugin::granted;

impl Tensor {
    /// Loops over time. `body` takes one step of each sequence and the carries, and returns the next carries and its
    /// outputs. Returns each output as a sequence.
    #[track_caller]
    pub fn scan(
        sequences: &[Self],
        initial: &[Self],
        reverse: bool,
        body: impl FnOnce(&[Self], &[Self]) -> (Vec<Self>, Vec<Self>),
    ) -> Vec<Self> {
        let step = granted(tensors::begin_scan(&handles(sequences), &handles(initial), reverse));
        let (next, outputs) = body(&wrapped(step.inputs), &wrapped(step.carries));
        wrapped(located(tensors::end_scan(&handles(&next), &handles(&outputs))))
    }

    /// Loops `count` times. `body` takes the round's number and the carries, and returns the next carries. Returns the
    /// carries after the last round.
    ///
    /// `body` is called once, to record. The loop works while acting, and may be nested.
    #[track_caller]
    pub fn iterate(count: u32, initial: &[Self], body: impl FnOnce(Self, &[Self]) -> Vec<Self>) -> Vec<Self> {
        let start = located(tensors::begin_loop(count, &handles(initial)));
        let next = body(Self(start.round), &wrapped(start.carries));
        wrapped(located(tensors::end_loop(&handles(&next), None)))
    }

    /// Like [`Tensor::iterate`], but `body` also returns whether each row is done. A row that is done keeps that round's
    /// carries, and takes no more rounds.
    #[track_caller]
    pub fn iterate_until(
        count: u32,
        initial: &[Self],
        body: impl FnOnce(Self, &[Self]) -> (Vec<Self>, Self),
    ) -> Vec<Self> {
        let start = located(tensors::begin_loop(count, &handles(initial)));
        let (next, done) = body(Self(start.round), &wrapped(start.carries));
        wrapped(located(tensors::end_loop(&handles(&next), Some(done.0))))
    }
}
