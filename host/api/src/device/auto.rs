//! What `--device auto` decides: whether a job learns faster on a GPU than on the CPU.

use sandlot_contract::Result;
use sandlot_tensor::{Costs, UpdateSize};
use sandlot_train::{Job, Precision};

/// The estimates are rough, so a GPU must promise to be this many times as fast before it is taken.
const MARGIN: f64 = 1.5;

/// Whether the learner takes the GPU that is at hand, and why.
#[derive(Debug)]
pub struct Decision {
    /// False for the CPU.
    pub takes_gpu: bool,
    /// A clause for the run's first lines.
    pub reason: String,
}

impl Decision {
    /// The decision for a job, if its size has no say in it. `earlier` is the device that made the last update of a run
    /// that is being resumed, as its checkpoint names it.
    pub(super) fn if_settled(job: &Job, earlier: Option<&str>) -> Option<Self> {
        let (takes_gpu, reason) = if job.settings.cluster.is_some_and(|cluster| cluster.learners > 1) {
            (true, "each of a cluster's learners takes the GPU that it was given")
        } else if job.settings.run.precision == Precision::F16 {
            (true, "only a GPU computes in the f16 that `run.precision` asks for")
        } else {
            (earlier?.starts_with("gpu"), "the run stays on the kind of device that it has had")
        };
        Some(Self { takes_gpu, reason: reason.into() })
    }

    /// Compares estimates of the time that one of a job's updates takes on the adapter with this name and these costs,
    /// and on this many threads of the CPU.
    pub fn by_costs(job: &Job, adapter: &str, costs: &Costs, threads: usize) -> Result<Self> {
        let update: UpdateSize = sandlot_train::update_size(job)?;
        let (gpu, cpu) = (costs.on_gpu(&update), costs.on_cpu(&update, threads));
        let takes_gpu = gpu * MARGIN <= cpu;
        let reason = format!(
            "a pass over a batch, of {} operations in {:.0} kernels, should take {:.2} ms on {adapter} and {:.2} ms \
             on the CPU{}",
            crate::wording::brief(update.operations()),
            update.kernels(),
            gpu * 1e3,
            cpu * 1e3,
            if gpu < cpu && !takes_gpu { ", which is too close to count on a gain" } else { "" },
        );
        Ok(Self { takes_gpu, reason })
    }
}
