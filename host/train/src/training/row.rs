//! Puts a training row of `metrics.jsonl` together.

use std::time::Instant;

use crate::episodes::{Episodes, metric_names};
use crate::learner::{Learner, MetricSums};
use crate::live;
use crate::metrics::Row;
use crate::phases::{Busy, Phase};
use crate::trainer::Trainer;

/// The run's step and its clocks at one moment, from which rates are measured.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mark {
    pub step: u64,
    pub time: Instant,
    pub busy: Busy,
}

/// The time that a row covers.
pub(super) struct Span {
    pub then: Mark,
    pub now: Mark,
    /// How long the run has lasted at the span's end.
    pub seconds: f64,
}

/// A row that has fallen due while its metrics and its episodes were still on their way from the device.
pub(super) struct LateRow {
    pub span: Span,
    /// For each learner, the metrics that its algorithm has logged on the host.
    pub logged: Vec<MetricSums>,
}

impl LateRow {
    /// The row, once its figures have arrived and before any later ones have. The next row's episodes count from here.
    pub fn finish(self, trainer: &mut Trainer) -> Row {
        let of_learner = |(learner, logged): (&Learner, MetricSums)| [learner.recorded_sums(), logged].concat();
        let sums = trainer.learners.all.iter().zip(self.logged).map(of_learner).collect();
        let row = self.span.row(trainer, sums);
        trainer.unlogged = Episodes::default();
        row
    }
}

impl Span {
    /// The row for this span. `sums` has each learner's metrics.
    pub fn row(self, trainer: &mut Trainer, sums: Vec<MetricSums>) -> Row {
        let Self { then, now, seconds } = self;
        let Trainer { job, learners, progress, source, unlogged: episodes, .. } = trainer;
        let (elapsed, busy) = ((now.time - then.time).as_secs_f64(), now.busy - then.busy);
        let mut row = Row::new("train", progress.step, seconds)
            .with("updates", progress.updates)
            .with("episodes", progress.episodes)
            .with("restarts", progress.restarts)
            .with("mean_return", progress.mean_return())
            .with("episode_return", episodes.total / episodes.count as f64)
            .with("episode_length", episodes.length / episodes.count as f64)
            .with("steps_per_second", (now.step - then.step) as f64 / elapsed)
            .with("skipped_steps", learners.all.iter().map(Learner::skipped).sum::<u64>());
        if job.env.spec.has_tasks() {
            row = row.with("invalid_episodes", progress.invalid);
        }
        for phase in Phase::ALL {
            row = row.with(&format!("{}_seconds", phase.name()), busy[phase]);
        }
        row = source.report(row, elapsed, busy);
        let is_evaluations = |section: &str| section == "eval.env" || section.starts_with("eval.wrappers");
        for (.., schedule) in live::options(job).filter(|(choice, ..)| !is_evaluations(&choice.section)) {
            row = row.with(&schedule.key, schedule.value(&progress.moment()));
        }
        for (learner, sums) in learners.all.iter().zip(sums) {
            let prefix = &learner.recording.prefix;
            row = row.with_all(
                "algorithm",
                sums.into_iter().map(|(name, (sum, count))| (format!("{prefix}{name}"), sum / count)),
            );
        }
        row.with_all("env", episodes.metric_means(&metric_names(&job.env.spec)))
    }
}
