//! The source for offline algorithms, which draw their own batches from a data set. No environment is stepped.

use std::sync::Arc;

use sandlot_contract::{Error, Result};

use super::{Loaded, Source};
use crate::checkpoint::Checkpoint;
use crate::episodes::Episodes;
use crate::learners::Learners;
use crate::phases::Clocks;
use crate::progress::Progress;

/// The array that holds the data set's checksum.
const DIGEST: &str = "data.digest";

/// Counts each update as one step of the run.
#[derive(Default)]
pub(crate) struct Recorded {
    /// The checksum of the data set, once the learner has been given one.
    pub digest: Option<u64>,
}

impl Source for Recorded {
    fn start(&mut self, learners: &mut Learners, _: &Progress) -> Result<Arc<Clocks>> {
        let missing =
            || Error::new("it learns from a data set, and has been given none").during(&learners.recordings[0].title);
        self.digest.map(|_| Arc::new(Clocks::new(1, 1))).ok_or_else(missing)
    }

    fn receive(&mut self, learners: &mut Learners, progress: &Progress, _: &Clocks) -> Result<()> {
        learners.advance(progress)
    }

    fn load(&mut self, _: &mut Learners, progress: &Progress, _: &Clocks) -> Result<(Loaded, u64)> {
        Ok((Loaded::Fresh, progress.step + 1))
    }

    fn take_episodes(&mut self) -> Episodes {
        Episodes::default()
    }

    fn is_ahead(&self) -> bool {
        true
    }

    fn save(&self, checkpoint: &mut Checkpoint) {
        checkpoint.state.append(DIGEST, self.digest.as_slice());
    }

    fn restore(&mut self, checkpoint: &Checkpoint) {
        if checkpoint.state.get::<u64>(DIGEST).is_some_and(|earlier| earlier != self.digest.as_slice()) {
            tracing::warn!("the data set is not the one that the run has learned from so far");
        }
    }
}
