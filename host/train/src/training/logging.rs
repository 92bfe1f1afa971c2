//! The stage that writes the training rows of `metrics.jsonl`.

use sandlot_contract::Result;

use super::row::{LateRow, Mark, Span};
use super::turn::{Stage, Turn};
use crate::episodes::Episodes;
use crate::learner::Learner;

/// Writes a training row whenever `run.log_every` says so, and at the run's end.
pub(super) struct LogTraining {
    /// When the last row was written.
    logged: Mark,
}

impl LogTraining {
    pub fn new(started: Mark) -> Self {
        Self { logged: started }
    }

    /// The time since the last row, which ends now.
    fn span(&mut self, turn: &Turn) -> Span {
        let now = turn.stretch.mark(&turn.trainer.progress);
        Span { then: std::mem::replace(&mut self.logged, now), now, seconds: turn.stretch.seconds() }
    }
}

impl Stage for LogTraining {
    fn run(&mut self, turn: &mut Turn) -> Result<()> {
        let step = turn.trainer.progress.step;
        let is_due = turn.trainer.job.settings.run.log_every.is_due(turn.before, step);
        if step == self.logged.step || !is_due && turn.ending.is_none() {
            return Ok(());
        }
        // A device that plays and learns by itself would stand still while the host waited for the row's figures.
        let is_answered = turn.trainer.is_steered || !turn.trainer.plugins.is_empty();
        if turn.trainer.source.is_on_device() && turn.trainer.learners.are_behind() && !is_answered {
            turn.stretch.check_folder()?;
            let logged =
                turn.trainer.learners.all.iter_mut().map(Learner::restart_metric_sums).collect::<Result<_>>()?;
            turn.stretch.late_row = Some(LateRow { span: self.span(turn), logged });
            return Ok(());
        }
        turn.prepare()?;
        let sums = turn.trainer.learners.all.iter_mut().map(Learner::metric_sums).collect();
        let row = self.span(turn).row(turn.trainer, sums);
        // Stage plugins must see the same rows whether or not the run has been stopped and resumed between two.
        if is_due || turn.trainer.plugins.is_empty() {
            turn.trainer.unlogged = Episodes::default();
            turn.trainer.learners.all.iter_mut().try_for_each(|learner| learner.set_metric_sums(Vec::new()))?;
        }
        turn.unseen[0] = is_due.then(|| row.clone());
        turn.stretch.write(row);
        Ok(())
    }
}
