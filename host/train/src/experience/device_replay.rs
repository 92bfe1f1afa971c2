//! A replay buffer whose steps are played and kept on the learner's GPU.
//!
//! The host still chooses the windows and keeps their priorities, so a run draws the same batches on any device. Its
//! store gets the steps only when a checkpoint needs them, or before the device would overwrite them.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_contract::Result;
use sandlot_tensor::{Resident, Table};

use super::Replay;
use super::block::Sequences;
use super::store::{BLOCK_BYTES, Store, Window};

impl Replay {
    /// Has batches drawn on a device, from the steps that this program keeps. It must keep [`Replay::depth`] times and
    /// those of one more rollout.
    pub(crate) fn keep_on_device(&mut self, resident: Arc<Mutex<Resident>>) {
        self.resident = Some(resident);
    }

    /// Counts steps of every environment that have been taken and kept on the device.
    pub(crate) fn add_on_device(&mut self, steps: usize) {
        for _ in 0..steps {
            self.unfetched += 1;
            self.prioritize_newest();
        }
    }

    /// Whether the next rollout would overwrite steps that only the device has.
    pub(crate) fn must_fetch(&self) -> bool {
        self.unfetched > self.store.depth
    }

    /// Calls `work` for each run of some times that is copied to or from the device at once, with its first time and a
    /// table of its size.
    fn in_runs(
        &mut self,
        times: Range<usize>,
        work: impl Fn(&mut Store, &mut Resident, usize, &mut Table) -> sandlot_tensor::Result<()>,
    ) -> Result<()> {
        let Some(mut resident) = self.resident.as_ref().map(|resident| resident.lock()) else { return Ok(()) };
        let most = BLOCK_BYTES.div_ceil(self.store.schema.layouts[0].step_bytes() * self.envs);
        for run in resident.runs(times, most) {
            work(
                &mut self.store,
                &mut resident,
                run.start,
                &mut Table::new(self.blank.columns(), run.len(), self.envs),
            )?;
        }
        Ok(())
    }

    /// Appends the steps that only the device has to the store.
    pub(crate) fn fetch(&mut self) -> Result<()> {
        self.in_runs(self.store.times().end..self.steps_taken(), |store, resident, first, table| {
            resident.read_steps(first, table)?;
            let whole = || Sequences { trainee: 0, table, rows: 0..table.batch(), first_lane: 0 };
            (0..table.time()).for_each(|time| store.push(std::iter::once(whole()), time));
            Ok(())
        })?;
        self.unfetched = 0;
        Ok(())
    }

    /// Copies the steps that batches are drawn from to the device, after a checkpoint has been restored.
    pub(crate) fn send(&mut self) -> Result<()> {
        self.in_runs(self.recent(), |store, resident, time, table| {
            let windows = Vec::from_iter((0..table.batch()).map(|env| Window { time, env }));
            store.schema.layouts[0]
                .columns()
                .for_each(|column| store.read(0, column, &windows, table.values_mut(column)));
            resident.write_steps(time, table)
        })
    }
}
