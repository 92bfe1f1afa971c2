//! The training loop: collect, learn, and then log, evaluate and save as those fall due.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use sandlot_sandbox::{Error, Result};
use sandlot_tensor::FAULT_STREAK;
use tracing::debug_span;

use super::{Ending, Summary, Trainer, ending};
use crate::checkpoint::{Best, Checkpoints, Progress, Writer};
use crate::episodes::{Episode, mean, metric_means};
use crate::evaluator::Evaluation;
use crate::folder::RunFolder;
use crate::metrics::{Log, Row};

const RECENT_EPISODES: usize = 100;
const FAILED_BATCH: &str = "failed-batch.safetensors";

#[derive(Debug, Clone, Copy)]
enum Stage {
    Rollout,
    Upload,
    Update,
    Evaluate,
    Checkpoint,
}

const STAGES: [&str; 5] = ["rollout", "upload", "update", "evaluate", "checkpoint"];

/// What a failure leaves fit to be saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sound {
    /// It struck within an update, whose changes are the likely cause.
    Nothing,
    /// It struck within a rollout, so the environments have run ahead.
    Weights,
    Everything,
}

/// The counters at some earlier moment.
#[derive(Debug, Clone, Copy)]
struct Mark {
    step: u64,
    time: Instant,
    stages: [f64; STAGES.len()],
}

pub(super) struct Session<'a> {
    trainer: &'a mut Trainer,
    folder: &'a RunFolder,
    stop: &'a AtomicBool,
    log: Log,
    writer: Writer,
    /// The seconds in each stage so far.
    stages: [f64; STAGES.len()],
    started: Mark,
    logged: Mark,
    saved: Mark,
    earlier_seconds: f64,
    /// Those that ended since the last row.
    episodes: Vec<Episode>,
    evaluation: Option<Evaluation>,
    weights_sha256: String,
}

impl<'a> Session<'a> {
    pub fn open(trainer: &'a mut Trainer, folder: &'a RunFolder, stop: &'a AtomicBool) -> Result<Self> {
        let Progress { step, seconds, metrics_bytes, .. } = trainer.progress;
        let (checkpoints, log) = (Checkpoints::of(folder.path()), Log::open(folder, metrics_bytes)?);
        checkpoints.set_aside_after(step)?;
        let writer = Writer::start(checkpoints, trainer.job.settings.checkpoint.keep, log.share()?)?;
        if let Some(episode) = trainer.restart.take() {
            trainer.sampler.reset(episode, step).map_err(|error| error.during(format_args!("at step {step}")))?;
        }
        let now = Mark { step, time: Instant::now(), stages: Default::default() };
        Ok(Self {
            trainer,
            folder,
            stop,
            log,
            writer,
            stages: now.stages,
            started: now,
            logged: now,
            saved: now,
            earlier_seconds: seconds,
            episodes: Vec::new(),
            evaluation: None,
            weights_sha256: String::new(),
        })
    }

    pub fn run(mut self, watch: &mut dyn FnMut(&Progress)) -> Result<Summary> {
        let ending = loop {
            let before = self.trainer.progress.step;
            let outcome = (self.collect().map_err(|error| (error, Sound::Weights)))
                .and_then(|()| self.learn().map_err(|error| (error, Sound::Nothing)))
                .and_then(|()| self.attend(before).map_err(|error| (error, Sound::Everything)));
            match outcome.inspect(|_| watch(&self.trainer.progress)) {
                Ok(None) => {}
                Ok(Some(ending)) => break ending,
                Err((error, sound)) => return Err(self.rescue(error, sound)),
            }
        };
        let seconds = self.started.time.elapsed().as_secs_f64();
        self.writer.finish()?;
        let progress = self.trainer.progress.clone();
        Ok(Summary {
            ending,
            steps: progress.step - self.started.step,
            progress,
            seconds,
            stages: STAGES.into_iter().zip(self.stages).collect(),
            evaluation: self.evaluation,
            weights_sha256: self.weights_sha256,
        })
    }

    /// Does what has fallen due in the update that began at step `before`.
    fn attend(&mut self, before: u64) -> Result<Option<Ending>> {
        let (settings, step) = (&self.trainer.job.settings, self.trainer.progress.step);
        let due = |every: u64| every > 0 && before / every < step / every;
        let (log_due, patience) = (due(settings.run.log_every.max(1)), settings.checkpoint.seconds);
        let save_due =
            due(settings.checkpoint.every) || patience > 0.0 && self.saved.time.elapsed().as_secs_f64() >= patience;
        let evaluate_due = due(settings.eval.every) || step >= settings.run.steps;

        let improved = evaluate_due && self.timed(Stage::Evaluate, Self::evaluate)?;
        let interrupted = self.stop.load(Ordering::Relaxed).then_some(Ending::Interrupted);
        let ending = interrupted.or_else(|| ending(&self.trainer.job, &self.trainer.progress));
        if log_due || ending.is_some() {
            self.log_training()?;
        }
        if save_due || improved || ending.is_some() {
            self.timed(Stage::Checkpoint, |session| session.save(true, ending.is_some()))?;
        }
        self.writer.check()?;
        Ok(ending)
    }

    fn collect(&mut self) -> Result<()> {
        let step = self.trainer.progress.step;
        self.timed(Stage::Rollout, |Self { trainer, .. }| {
            trainer.learner.advance(step)?;
            trainer.sampler.collect(trainer.learner.mirror(), step)
        })
    }

    fn learn(&mut self) -> Result<()> {
        let Progress { step, updates, .. } = self.trainer.progress;
        let steps = self.trainer.learner.recording.data.steps();
        let after = step + (steps * self.trainer.job.settings.run.envs) as u64;
        self.timed(Stage::Upload, |Self { trainer, .. }| trainer.learner.load(trainer.sampler.fragments()))?;
        let updated = self.timed(Stage::Update, |session| session.trainer.learner.update(after, updates));
        updated
            .and_then(|()| self.check_optimizers())
            .map_err(|error| error.during(format_args!("at step {after}")))?;

        let (episodes, progress) = (self.trainer.sampler.take_episodes(), &mut self.trainer.progress);
        (progress.step, progress.updates, progress.score) = (after, updates + 1, None);
        progress.episodes += episodes.len() as u64;
        progress.recent_returns.extend(episodes.iter().map(|episode| episode.total));
        progress.recent_returns.drain(..progress.recent_returns.len().saturating_sub(RECENT_EPISODES));
        self.episodes.extend(episodes);
        Ok(())
    }

    fn check_optimizers(&mut self) -> Result<()> {
        let learner = &mut self.trainer.learner;
        let Some(name) = learner.failed_optimizer() else { return Ok(()) };
        let message = format!("the loss or the gradient of `{name}` was not finite {FAULT_STREAK} times in a row");
        let error = Error::new(message).during(&learner.recording.title);
        self.folder.write(FAILED_BATCH, &learner.batch()?.encode())?;
        Err(error.help(format!(
            "the batch is in {}; are the rewards or the learning rate too large?",
            self.folder.path().join(FAILED_BATCH).display()
        )))
    }

    /// Returns whether the score is the best so far.
    fn evaluate(&mut self) -> Result<bool> {
        let seconds = self.seconds();
        let Trainer { job, learner, evaluator: Some(evaluator), progress, .. } = self.trainer else { return Ok(false) };
        let (settings, step) = (&job.settings.eval, progress.step);
        let played = evaluator.run(learner.mirror(), step, settings.max_length, self.stop);
        let Some(found) = played.map_err(|error| error.during(format_args!("in the evaluation at step {step}")))?
        else {
            return Ok(false);
        };
        let row = Row::new("eval", step, seconds)
            .with("episodes", found.episodes)
            .with("mean_return", found.mean_return)
            .with("std_return", found.std_return)
            .with("mean_length", found.mean_length)
            .with("unfinished", found.unfinished);
        self.log.write(row.with_all("env", found.metrics.clone()))?;

        progress.score = Some(found.score(&settings.metric)).filter(|score| score.is_finite());
        let better =
            progress.score.filter(|&score| progress.best.is_none_or(|best| !settings.goal.reaches(best.score, score)));
        progress.best = better.map(|score| Best { step, score }).or(progress.best);
        self.evaluation = Some(found);
        Ok(better.is_some())
    }

    fn log_training(&mut self) -> Result<()> {
        let (now, seconds) = (self.mark(), self.seconds());
        let (then, episodes) = (std::mem::replace(&mut self.logged, now), std::mem::take(&mut self.episodes));
        let Trainer { job, learner, progress, .. } = self.trainer;
        let mut row = Row::new("train", now.step, seconds)
            .with("updates", progress.updates)
            .with("episodes", progress.episodes)
            .with("mean_return", progress.mean_return())
            .with("episode_return", mean(episodes.iter().map(|episode| episode.total)))
            .with("episode_length", mean(episodes.iter().map(|episode| episode.length as f64)))
            .with("steps_per_second", (now.step - then.step) as f64 / (now.time - then.time).as_secs_f64())
            .with("skipped_steps", learner.skipped());
        for (index, name) in STAGES.iter().enumerate() {
            row = row.with(&format!("{name}_seconds"), now.stages[index] - then.stages[index]);
        }
        for choice in [&job.env.choice, &job.algorithm].into_iter().chain(job.policies.all()) {
            for (name, schedule) in choice.schedules() {
                row = row.with(&format!("{}.{name}", choice.section), schedule.at(now.step));
            }
        }
        self.log.write(
            row.with_all("algorithm", learner.take_metrics()?)
                .with_all("env", metric_means(&job.env.spec.metrics, &episodes)),
        )
    }

    fn save(&mut self, whole: bool, last: bool) -> Result<()> {
        (self.trainer.progress.seconds, self.trainer.progress.metrics_bytes) = (self.seconds(), self.log.len());
        let checkpoint = self.trainer.checkpoint(whole)?;
        if last {
            self.weights_sha256 = checkpoint.weights_sha256();
        }
        self.saved = self.mark();
        self.writer.submit(checkpoint)
    }

    fn rescue(mut self, error: Error, sound: Sound) -> Error {
        if sound != Sound::Nothing
            && !self.trainer.sampler.misacted()
            && self.trainer.progress.step > self.saved.step
            && let Err(problem) = self.save(sound == Sound::Everything, false)
        {
            tracing::debug!("no checkpoint of the failed run was saved: {problem}");
        }
        if let Err(problem) = self.writer.finish() {
            tracing::warn!("{problem}");
        }
        error
    }

    fn timed<T>(&mut self, stage: Stage, work: impl FnOnce(&mut Self) -> T) -> T {
        let step = self.trainer.progress.step;
        let _span = match stage {
            Stage::Rollout => debug_span!("rollout", step),
            Stage::Upload => debug_span!("upload", step),
            Stage::Update => debug_span!("update", step),
            Stage::Evaluate => debug_span!("evaluate", step),
            Stage::Checkpoint => debug_span!("checkpoint", step),
        }
        .entered();
        let start = Instant::now();
        let outcome = work(self);
        self.stages[stage as usize] += start.elapsed().as_secs_f64();
        outcome
    }

    fn mark(&self) -> Mark {
        Mark { step: self.trainer.progress.step, time: Instant::now(), stages: self.stages }
    }

    /// The whole run's time in the loop.
    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.time.elapsed().as_secs_f64()
    }
}
