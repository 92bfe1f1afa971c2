//! The interface between an engine and the back ends that run its plans.
//!
//! A back end is built with a list of plans, and each `plan` argument here is an index into that list.

use std::any::Any;
use std::ops::Range;

use crate::compile::BufferId;
use crate::error::Result;
use crate::op::Fold;
use crate::random::Key;
use crate::staged::Staged;
use crate::table::{Column, Table};

/// The settings for one run of a program over every minibatch of the table.
#[derive(Debug, Clone, Copy)]
pub struct Pass {
    /// The key from which the pass's random numbers and its shuffle are derived.
    pub key: Key,
    /// Whether minibatches are drawn in random order, without replacement.
    pub shuffle: bool,
    /// The number of the table's first row in the whole job. With it, a table that holds only some of the job's rows
    /// draws the same random numbers for them as one table of all rows would.
    pub first_row: u32,
}

/// Which part of the table one run of a plan sees. Minibatches are counted in *units*: a unit is one sequence, or one
/// step if the program has no time axis.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Minibatch {
    /// The key of the program's random numbers.
    pub noise: Key,
    /// The key that shuffles the units, or `None` to take them in order.
    pub order: Option<Key>,
    /// The position of this minibatch's first unit in the order of the pass.
    pub first_unit: u32,
    /// The position in the minibatch of the first unit of this device's shard.
    pub shard: u32,
    /// The number of units in the whole table.
    pub units: u32,
    /// The pass's [`Pass::first_row`].
    pub first_row: u32,
}

/// Runs compiled plans on a device that holds the state and a copy of the table. Calls take effect in order, but the
/// work may be queued until something is read back.
pub(crate) trait Backend: Any + Send {
    /// Runs a plan on one minibatch, and then applies the plan's assignments to the state.
    fn run(&mut self, plan: usize, minibatch: Minibatch, table: &mut Table) -> Result<()>;
    /// Waits for the queued work, and appends these ranges of the state to `values`.
    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()>;
    /// Reads ranges of the state one call late, so as not to wait for the queued work. If it returns true, the ranges
    /// have only been requested, and `values` gets what the previous call requested. If false, it acted as
    /// [`Backend::read`].
    fn read_behind(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<bool> {
        self.read(ranges, values).map(|()| false)
    }
    /// Waits for the ranges that the last [`Backend::read_behind`] requested, and appends them to `values`.
    fn catch_up(&mut self, _values: &mut Vec<f32>) -> Result<()> {
        Ok(())
    }
    /// Overwrites the state from `offset` on.
    fn write(&mut self, offset: usize, values: &[f32]) -> Result<()>;
    /// Copies these columns of the host's table to the device.
    fn upload(&mut self, table: &Table, columns: &[Column]) -> Result<()>;
    /// Replaces the input columns with those of a staged batch, which has already been uploaded.
    fn load(&mut self, staged: &Staged, table: &mut Table) -> Result<()>;
    /// Starts the queued work and the transfer of these columns. The next [`Backend::download`] must ask for the same
    /// columns.
    fn prefetch(&mut self, _table: &Table, _columns: &[Column]) -> Result<()> {
        Ok(())
    }
    /// Waits for the queued work, and copies these columns from the device into the host's table.
    fn download(&mut self, table: &mut Table, columns: &[Column]) -> Result<()>;
    /// The number of kernels that one run of a plan launches.
    fn dispatches(&self, plan: usize) -> usize;
}

/// The result of a reduction over the batch. Each device computes it for its own shard, and `fold` combines those
/// results.
pub(crate) struct Total {
    pub buffer: BufferId,
    pub width: usize,
    pub fold: Fold,
}

/// A back end that can stop after each phase of a plan, so that several devices can combine their totals there.
pub(crate) trait PhasedBackend: Backend {
    /// Runs one phase of a plan. The index after the last phase applies the plan's assignments. The work may stay
    /// queued until [`PhasedBackend::flush`].
    fn run_phase(&mut self, plan: usize, phase: usize, minibatch: Minibatch, table: &mut Table) -> Result<()>;
    /// Starts the queued work, without waiting for it to end.
    fn flush(&mut self) -> Result<()>;
    /// Passes the bits of this device's totals to `take`, in order, in pieces of any length.
    fn read_totals(&mut self, plan: usize, totals: &[Total], take: &mut dyn FnMut(&[u32])) -> Result<()>;
    /// Overwrites one total with the bits of its value over all devices.
    fn write_total(&mut self, plan: usize, buffer: BufferId, words: &[u32]) -> Result<()>;
}
