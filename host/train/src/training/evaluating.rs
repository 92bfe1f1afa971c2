//! The stage that evaluates the agent, here or on another node, and keeps track of the best checkpoint.

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, TryRecvError};
use sandlot_contract::Result;

use super::turn::{Stage, Stretch, Turn};
use crate::checkpoint::Checkpoint;
use crate::evaluator::Evaluation;
use crate::learner::Learner;
use crate::metrics::Row;
use crate::phases::Phase;
use crate::progress::Best;
use crate::trainer::Trainer;
use crate::weights::Weights;

/// How often a wait checks whether the run must stop, since setting that flag wakes no thread.
const POLL: Duration = Duration::from_millis(100);

/// An evaluation that another node makes while training goes on.
struct Pending {
    weights: Weights,
    result: Receiver<Evaluation>,
    /// A checkpoint of the run at the evaluated weights. It is written only if they turn out to be the best.
    checkpoint: Checkpoint,
}

/// Evaluates the agent every `eval.every` steps, at a stage plugin's request, and at the run's last step.
#[derive(Default)]
pub(super) struct Evaluate {
    pending: Option<Pending>,
    /// The step of the last evaluation that was begun.
    begun: Option<u64>,
    /// The row of the last evaluation that was finished, until the stage plugins are shown it.
    row: Option<Row>,
    /// Whether training's environments must be closed for evaluation's to open.
    takes_turns: bool,
}

impl Stage for Evaluate {
    fn run(&mut self, turn: &mut Turn) -> Result<()> {
        let asked = std::mem::take(&mut turn.trainer.plugins.requests.evaluate);
        let Trainer { job, progress, .. } = &*turn.trainer;
        let wanted = asked || turn.is_due(job.settings.eval.every) || progress.unscored;
        let is_due = (wanted || progress.step >= job.settings.run.steps)
            && self.begun.replace(progress.step) != Some(progress.step);
        if is_due || self.pending.is_some() {
            turn.prepare()?;
            turn.must_save |= turn.timed(Phase::Evaluate, |turn| self.evaluate(turn, is_due))?;
        }
        // Plugins do not see an evaluation that only closes the run, so that a run that is extended goes as a longer
        // one would.
        turn.unseen[1] = self.row.take_if(|_| wanted);
        Ok(())
    }
}

impl Evaluate {
    /// Takes in a pending evaluation, and starts one if it is `due`. Returns whether there is a new best score.
    fn evaluate(&mut self, turn: &mut Turn, due: bool) -> Result<bool> {
        let earlier = self.take_pending(turn, due)?;
        let Trainer { job, learners, progress, evaluator, cluster, plugins, .. } = &mut *turn.trainer;
        (progress.unscored, self.row) = (false, None);
        if !due || evaluator.is_none() {
            return Ok(earlier);
        }
        // A score that can end or steer the run must be the score of the latest weights, so training waits for it.
        let can_wait =
            progress.step < job.settings.run.steps && job.settings.eval.stop_at.is_none() && plugins.is_empty();
        learners.all.iter_mut().try_for_each(Learner::fetch_weights)?;
        let weights = learners.weights(progress);
        let found = match cluster.as_ref().and_then(|cluster| cluster.evaluate(&weights)) {
            Some(result) if can_wait => {
                turn.stretch.stamp(progress);
                self.pending = Some(Pending { weights, result, checkpoint: turn.trainer.checkpoint(false)? });
                return Ok(earlier);
            }
            result => result.and_then(|result| wait_for(&result, turn.stretch)),
        };
        Ok(self.score(turn, found, &weights)? || earlier)
    }

    /// Scores the pending evaluation if it is over, or if it is to `wait`. Returns whether it is the best so far.
    fn take_pending(&mut self, turn: &mut Turn, wait: bool) -> Result<bool> {
        let Some(Pending { result, .. }) = &self.pending else { return Ok(false) };
        let found = match result.try_recv() {
            Err(TryRecvError::Empty) if !wait => return Ok(false),
            heard => heard.ok().or_else(|| wait_for(result, turn.stretch)),
        };
        let Some(Pending { weights, mut checkpoint, .. }) = self.pending.take() else { return Ok(false) };
        let best = self.score(turn, found, &weights)?;
        if best {
            checkpoint.progress.best = turn.trainer.progress.best;
            turn.stretch.writer.submit(checkpoint)?;
        }
        Ok(best)
    }

    /// Logs an evaluation of some weights, which is made here if no other node has made it. Returns whether it is the
    /// best.
    fn score(&mut self, turn: &mut Turn, found: Option<Evaluation>, weights: &Weights) -> Result<bool> {
        // If the evaluation is interrupted, an earlier one must not be taken for the evaluation of these weights.
        turn.stretch.evaluation = if found.is_some() { found } else { self.evaluate_here(turn, weights)? };
        let (Trainer { job, progress, .. }, step) = (&mut *turn.trainer, weights.moment.step);
        let Some(found) = &turn.stretch.evaluation else {
            progress.unscored = turn.stretch.must_stop();
            return Ok(false);
        };
        let (eval, run, earlier) = (&job.settings.eval, &job.settings.run, progress.best);
        progress.score = Some(found.score(&eval.metric)).filter(|score| score.is_finite());
        let scored = progress.score.map(|score| Best { step, score, invalid: found.invalid(&eval.metric) });
        let better = scored.filter(|new| earlier.is_none_or(|best| new.replaces(&best, eval.goal)));
        progress.best = better.or(earlier);

        let row = Row::new("eval", step, turn.stretch.seconds())
            .with("episodes", found.episodes)
            .with("mean_return", found.mean_return)
            .with("std_return", found.std_return)
            .with("mean_length", found.mean_length)
            .with("unfinished", found.unfinished)
            .with_all("env", found.metrics.clone());
        self.row = Some(row.clone().with("score", progress.score));
        let is_record = better.is_some_and(|new| earlier.is_none_or(|old| new.score != old.score));
        if is_record || step >= run.steps || run.log_every.keeps_evaluation(eval.every, step) {
            turn.stretch.write(row);
        }
        Ok(better.is_some())
    }

    /// Evaluates on this node. Returns `None` if the run is asked to stop, or has no evaluator.
    ///
    /// A Python environment may hold something that exists only once, such as a robot or a port. If evaluation's
    /// instances cannot be made beside training's, the two take turns from then on.
    fn evaluate_here(&mut self, turn: &mut Turn, weights: &Weights) -> Result<Option<Evaluation>> {
        let Trainer { job, evaluator: Some(evaluator), actors, learners, cluster, .. } = &mut *turn.trainer else {
            return Ok(None);
        };
        let (max_length, stop) = (job.settings.eval.max_length, &*turn.stretch.stop);
        let may_compete = job.env.choice.is_python() && job.eval_env.choice.is_python() && cluster.is_none();
        if may_compete
            && !self.takes_turns
            && let Err(error) = evaluator.actor.environments.ready()
        {
            tracing::debug!("{error}");
            tracing::info!(
                "evaluation cannot make its environments beside training's, so the two take turns; each evaluation \
                 cuts the open training episodes short"
            );
            evaluator.actor.environments.reopen(0)?;
            self.takes_turns = true;
        }
        if !self.takes_turns {
            return evaluator.run_or_restart(weights, max_length, stop);
        }
        learners.cut_replays();
        let mut found = None;
        actors.while_closed(&mut || {
            found = evaluator.run_or_restart(weights, max_length, stop)?;
            evaluator.actor.environments.reopen(0)
        })?;
        Ok(found)
    }
}

/// Waits for another node's evaluation. None if that node is lost, or the run is asked to stop.
fn wait_for(result: &Receiver<Evaluation>, stretch: &Stretch) -> Option<Evaluation> {
    loop {
        match result.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) if !stretch.must_stop() => {}
            heard => return heard.ok(),
        }
    }
}
