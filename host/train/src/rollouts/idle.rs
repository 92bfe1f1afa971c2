//! Stands in for the actors in a run that learns from a data set alone.

use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};
use sandlot_contract::{Moment, Result};
use sandlot_tensor::Team;

use super::{Actors, Stream};
use crate::checkpoint::Arrays;
use crate::episodes::Episode;
use crate::fragments::Fragments;
use crate::weights::Weights;

/// Opens no environment, and collects nothing.
#[derive(Default)]
pub(crate) struct NoActors(Mutex<Vec<Fragments>>);

impl Actors for NoActors {
    fn shares(&self) -> usize {
        0
    }

    fn reads(&self, _: usize) -> Vec<Range<usize>> {
        Vec::new()
    }

    fn collect(&self, _: &Team, _: &Weights, _: u64) -> Result<Vec<Episode>> {
        Ok(Vec::new())
    }

    fn fragments(&self, _: usize) -> MutexGuard<'_, Vec<Fragments>> {
        self.0.lock()
    }

    fn stream(&self, _: usize, _: &Stream) -> Result<()> {
        Ok(())
    }

    fn reset(&self, _: u64, _: &Moment) -> Result<()> {
        Ok(())
    }

    fn save(&self, _: &mut Arrays, _: bool, _: u64) -> Result<()> {
        Ok(())
    }

    fn restore(&self, _: &Arrays, _: &Moment) -> Result<bool> {
        Ok(true)
    }
}
