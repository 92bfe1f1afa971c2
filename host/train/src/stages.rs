//! Where the time goes.

use std::ops::{Index, Sub};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::debug_span;

/// A part of the work of training.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Acting, and stepping environments.
    Rollout,
    /// Bringing batches to the device.
    Upload,
    /// Learning.
    Update,
    /// Evaluating.
    Evaluate,
    /// Gathering checkpoints.
    Checkpoint,
}

impl Stage {
    /// All of them, in order.
    pub const ALL: [Self; 5] = [Self::Rollout, Self::Upload, Self::Update, Self::Evaluate, Self::Checkpoint];

    /// Its name in metrics.
    pub fn name(self) -> &'static str {
        ["rollout", "upload", "update", "evaluate", "checkpoint"][self as usize]
    }

    /// Who does it.
    pub fn worker(self) -> &'static str {
        ["actors", "loaders", "learner", "evaluation", "checkpoints"][self as usize]
    }
}

/// The seconds for which each stage was busy. Where it has several threads, their mean.
#[derive(Debug, Clone, Copy, Default)]
pub struct Busy([f64; Stage::ALL.len()]);

impl Index<Stage> for Busy {
    type Output = f64;

    fn index(&self, stage: Stage) -> &f64 {
        &self.0[stage as usize]
    }
}

impl Sub for Busy {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|stage| self.0[stage] - earlier.0[stage]))
    }
}

/// A stopwatch for each stage, which counts work that is still going on too.
pub(crate) struct Clocks {
    origin: Instant,
    /// For each stage: the sum of its ends less the sum of its starts, and the threads at work in it.
    spans: Mutex<[(f64, f64); Stage::ALL.len()]>,
    threads: [f64; Stage::ALL.len()],
}

impl Clocks {
    /// For so many threads that act, and that load.
    pub fn new(actors: usize, loaders: usize) -> Self {
        Self {
            origin: Instant::now(),
            spans: Mutex::default(),
            threads: [actors as f64, loaders as f64, 1.0, 1.0, 1.0],
        }
    }

    pub fn time<T>(&self, stage: Stage, step: u64, work: impl FnOnce() -> T) -> T {
        let _span = match stage {
            Stage::Rollout => debug_span!("rollout", step),
            Stage::Upload => debug_span!("upload", step),
            Stage::Update => debug_span!("update", step),
            Stage::Evaluate => debug_span!("evaluate", step),
            Stage::Checkpoint => debug_span!("checkpoint", step),
        }
        .entered();
        let mark = |entering: f64| {
            let (sum, working) = &mut self.spans.lock()[stage as usize];
            (*sum, *working) = (*sum - entering * self.origin.elapsed().as_secs_f64(), *working + entering);
        };
        mark(1.0);
        let outcome = work();
        mark(-1.0);
        outcome
    }

    pub fn read(&self) -> Busy {
        let spans = self.spans.lock();
        let now = self.origin.elapsed().as_secs_f64();
        Busy(std::array::from_fn(|stage| (spans[stage].0 + spans[stage].1 * now) / self.threads[stage]))
    }
}
