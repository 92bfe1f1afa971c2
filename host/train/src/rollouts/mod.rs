//! Collects fragments from a job's environments, on this process's threads or on other nodes.

mod idle;
mod local;
mod remote;
mod rounds;

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crossbeam_channel::Receiver;
use parking_lot::MutexGuard;
use sandlot_contract::{Moment, Result};
use sandlot_tensor::Team;

pub(crate) use self::idle::NoActors;
pub use self::local::LocalActors;
pub(crate) use self::local::side_by_side;
pub(crate) use self::remote::RemoteActors;
use crate::checkpoint::Arrays;
use crate::episodes::Episode;
use crate::fragments::Fragments;
use crate::phases::Clocks;
use crate::weights::Weights;

/// What actors need to collect without waiting for the learner.
pub(crate) struct Stream<'a> {
    /// The first of the run's steps that no actor has set out to take.
    pub claimed: &'a AtomicU64,
    /// The step of the run at which the actors stop.
    pub limit: u64,
    /// A channel that carries nothing, and closes when the actors must stop early.
    pub open: &'a Receiver<()>,
    pub clocks: &'a Clocks,
    /// Gives the newest weights.
    pub weights: &'a dyn Fn() -> Weights,
    /// Takes fragments, with the episodes that ended in them. It blocks while the learner is behind.
    pub deliver: &'a dyn Fn(&[Fragments], Vec<Episode>),
}

/// All the actors of a run. They are divided into *shares*, each of which can keep one thread of this process busy.
pub(crate) trait Actors: Send + Sync {
    /// The number of shares.
    fn shares(&self) -> usize;

    /// The parts of a trainee's state that acting depends on.
    fn reads(&self, trainee: usize) -> Vec<Range<usize>>;

    /// Collects one fragment of every environment, after `step` steps of the run. Returns the episodes that ended.
    fn collect(&self, team: &Team, weights: &Weights, step: u64) -> Result<Vec<Episode>>;

    /// The fragments that a share has last collected.
    fn fragments(&self, share: usize) -> MutexGuard<'_, Vec<Fragments>>;

    /// Has one share collect again and again, until the stream's steps are taken or it is closed.
    fn stream(&self, share: usize, stream: &Stream) -> Result<()>;

    /// Sends new weights to remote actors, which cannot fetch them through [`Stream::weights`].
    fn announce(&self, _weights: &Weights) {}

    /// Begins the episode with this number in every environment, at a moment of the run.
    fn reset(&self, episode: u64, moment: &Moment) -> Result<()>;

    /// Appends the environments' episode numbers to a checkpoint's arrays, and their open episodes if `whole`.
    fn save(&self, arrays: &mut Arrays, whole: bool, step: u64) -> Result<()>;

    /// Restores the open episodes from a checkpoint's arrays. Returns false if it cannot, and the caller must then
    /// reset.
    fn restore(&self, arrays: &Arrays, moment: &Moment) -> Result<bool>;

    /// Whether an acting program has given a value that is not finite, or an invalid action. The weights are the usual
    /// cause, so they are then not saved.
    fn acting_failed(&self) -> bool {
        false
    }

    /// Closes this process's environments for as long as some work takes, and then begins new episodes in new ones.
    fn while_closed(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }
}
