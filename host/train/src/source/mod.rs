//! Where the training loop gets its batches.
//!
//! [`Lockstep`] collects a rollout with the newest weights for each update. [`Pipeline`] lets actors run ahead of the
//! learner, for asynchronous algorithms. Either works with local or remote actors. [`OnDevice`] plays a tensor
//! environment on the learner's GPU. [`Recorded`] has no actors, and serves algorithms that learn from a data set.

mod assembler;
mod lockstep;
mod on_device;
mod pipeline;
mod pool;
mod recorded;
mod threads;

use std::sync::Arc;

use sandlot_contract::Result;

pub(crate) use self::lockstep::Lockstep;
pub(crate) use self::on_device::OnDevice;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::recorded::Recorded;
use crate::checkpoint::Checkpoint;
use crate::episodes::Episodes;
use crate::learners::Learners;
use crate::metrics::Row;
use crate::phases::{Busy, Clocks};
use crate::progress::{Flow, Progress};

/// What the learners have been given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loaded {
    /// A batch that no update has used.
    Fresh,
    /// A batch that an earlier update has used.
    Reused,
    /// Nothing, since the weights that made the next batch were too old.
    Stale,
}

/// A supply of batches.
///
/// The loop calls [`Source::start`] once. For each update it then calls [`Source::receive`], [`Source::load`], and
/// after the update [`Source::learned`]. It calls [`Source::stop`] before the last checkpoint.
pub(crate) trait Source {
    /// Gets ready to take a run from its progress to its end. Returns the clocks that time all its threads.
    fn start(&mut self, learners: &mut Learners, progress: &Progress) -> Result<Arc<Clocks>>;

    /// Waits until there is a batch. A failure here leaves the weights fit to be saved.
    fn receive(&mut self, learners: &mut Learners, progress: &Progress, clocks: &Clocks) -> Result<()>;

    /// Gives the batch to the learners. Also returns the step that the run is at once they have learned from it.
    fn load(&mut self, learners: &mut Learners, progress: &Progress, clocks: &Clocks) -> Result<(Loaded, u64)>;

    /// The episodes that have ended since the last call.
    fn take_episodes(&mut self) -> Episodes;

    /// Called after each update, so that the source can pass the new weights to the actors. They are `urgent` if acting
    /// on older ones is useless.
    fn learned(
        &mut self,
        _learners: &mut Learners,
        _progress: &Progress,
        _clocks: &Clocks,
        _urgent: bool,
    ) -> Result<()> {
        Ok(())
    }

    /// Whether the next batch is there already, so that the loop need not wait for a device to finish this one.
    fn is_ahead(&self) -> bool {
        false
    }

    /// Whether the source plays on the learner's device, and so has the episodes of an update only after the next one, or
    /// after [`Source::catch_up`].
    fn is_on_device(&self) -> bool {
        false
    }

    /// Waits for the episodes that are still on their way from a device.
    fn catch_up(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives the actors and the replay buffers all that only a device has, so that a checkpoint can hold it.
    fn bring_to_host(&mut self, _learners: &Learners) -> Result<()> {
        Ok(())
    }

    /// What has become of the run's steps, if not all that are sampled are learned from at once.
    fn flow(&self) -> Option<Flow> {
        None
    }

    /// Adds the source's own figures to a row of metrics. The row covers `seconds`, and `busy` is each phase's time in
    /// it.
    fn report(&mut self, row: Row, _seconds: f64, _busy: Busy) -> Row {
        row
    }

    /// Ends the source's threads. It may be called more than once.
    fn stop(&mut self) -> Result<()> {
        Ok(())
    }

    /// Adds the source's own state to a checkpoint.
    fn save(&self, _checkpoint: &mut Checkpoint) {}

    /// Restores the state that [`Source::save`] has added to a checkpoint.
    fn restore(&mut self, _checkpoint: &Checkpoint) {}
}
