//! Past experience in host memory: one store, and two ways to sample from it.
//!
//! `store` keeps columns of steps with each observation frame once, evicts the oldest steps, and goes into checkpoints.
//! The samplers decide only what is drawn:
//!
//! - [`Replay`] draws windows of consecutive steps from anywhere in the record, uniformly or by priority.
//!   `device_replay` lets it keep its steps on a GPU.
//! - [`FragmentReplay`] draws whole fragments as they were collected, to mix into an asynchronous learner's batches.

mod block;
mod device_replay;
mod fragment_replay;
mod packed_files;
mod priorities;
mod schema;
mod store;
#[cfg(test)]
mod tests;
mod window_replay;

pub(crate) use fragment_replay::FragmentReplay;
pub use window_replay::{Replay, SharedReplay};
