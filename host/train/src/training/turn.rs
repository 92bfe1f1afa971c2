//! What a stage of the loop is, and what the stages share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use sandlot_contract::{Error, ErrorKind, Result};
use sandlot_tensor::FAULT_STREAK;
use serde_json::{Map, Value};

use super::row::{LateRow, Mark};
use crate::checkpoint::{Checkpoints, Writer};
use crate::evaluator::Evaluation;
use crate::folder::RunFolder;
use crate::learner::Learner;
use crate::metrics::{Log, Row};
use crate::phases::{Clocks, Phase};
use crate::progress::Progress;
use crate::summary::Ending;
use crate::trainer::Trainer;

const FAILED_BATCH: &str = "failed-batch.safetensors";

/// Work that is done between two updates.
pub(super) trait Stage {
    /// Does whatever has fallen due. It can be called again in one turn, and must then not repeat its work.
    fn run(&mut self, turn: &mut Turn) -> Result<()>;
}

/// The files and clocks of one stretch of training, from a start or a resume to a stop.
pub(super) struct Stretch {
    folder: RunFolder,
    pub stop: Arc<AtomicBool>,
    log: Log,
    pub writer: Writer,
    pub clocks: Arc<Clocks>,
    pub started: Mark,
    /// When the last checkpoint was saved.
    pub saved: Mark,
    earlier_seconds: f64,
    pub earlier_restarts: u64,
    /// The rows that have been logged in this step of the loop.
    pub rows: Vec<Map<String, Value>>,
    /// The training row that waits for the results of the last update.
    pub late_row: Option<LateRow>,
    /// The latest evaluation.
    pub evaluation: Option<Evaluation>,
    /// The hash of the last checkpoint's weights, once the run is over.
    pub weights_sha256: String,
}

impl Stretch {
    /// Opens the folder's log, and takes it and the checkpoints back to the trainer's step. Timing starts once
    /// `start_actors` has returned.
    pub fn open(
        trainer: &mut Trainer,
        folder: &RunFolder,
        stop: Arc<AtomicBool>,
        start_actors: impl FnOnce(&mut Trainer) -> Result<Arc<Clocks>>,
    ) -> Result<Self> {
        let Progress { step, seconds, metrics_bytes, restarts, .. } = trainer.progress;
        let log = Log::open(folder, metrics_bytes, seconds)?;
        Checkpoints::of(folder.path()).set_aside_after(step)?;
        let writer = Writer::start(folder.clone(), trainer.job.settings.checkpoint.keep, log.share()?)?;
        let clocks = start_actors(trainer)?;
        let now = Mark { step, time: Instant::now(), busy: clocks.read() };
        Ok(Self {
            folder: folder.clone(),
            stop,
            log,
            writer,
            clocks,
            started: now,
            saved: now,
            earlier_seconds: seconds,
            earlier_restarts: restarts,
            rows: Vec::new(),
            late_row: None,
            evaluation: None,
            weights_sha256: String::new(),
        })
    }

    pub fn must_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    pub fn mark(&self, progress: &Progress) -> Mark {
        Mark { step: progress.step, time: Instant::now(), busy: self.clocks.read() }
    }

    /// The seconds that the run has spent in the training loop, earlier stretches included.
    pub fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.time.elapsed().as_secs_f64()
    }

    pub fn write(&mut self, row: Row) {
        self.log.write(&row);
        self.rows.push(row.0);
    }

    /// Notes the time and the length of the log in the run's counters, which a checkpoint is about to store.
    pub fn stamp(&self, progress: &mut Progress) {
        (progress.seconds, progress.metrics_bytes) = (self.seconds(), self.log.len());
    }

    /// Queues a checkpoint to be written. Unless it is `whole`, its open episodes will restart on resuming. `last`
    /// marks the checkpoint that ends the stretch.
    pub fn save(&mut self, trainer: &mut Trainer, whole: bool, last: bool) -> Result<()> {
        self.stamp(&mut trainer.progress);
        let checkpoint = trainer.checkpoint(whole)?;
        if last {
            self.weights_sha256 = checkpoint.weights_sha256();
        }
        self.saved = self.mark(&trainer.progress);
        self.writer.submit(checkpoint)
    }

    /// Waits for the results of the last update, and checks them.
    pub fn catch_up(&mut self, trainer: &mut Trainer) -> Result<()> {
        if trainer.learners.are_behind() {
            let catch_up = || trainer.learners.all.iter_mut().try_for_each(Learner::catch_up);
            self.clocks.time(Phase::Update, trainer.progress.step, catch_up)?;
        }
        trainer.source.catch_up()?;
        self.take_arrivals(trainer);
        self.check_optimizers(trainer)
    }

    /// Counts the episodes that have arrived from a device, and writes the row that has waited for them.
    pub fn take_arrivals(&mut self, trainer: &mut Trainer) {
        if trainer.source.is_on_device() {
            trainer.count_episodes();
        }
        if let Some(row) = self.late_row.take() {
            self.write(row.finish(trainer));
        }
    }

    /// Checks that the run folder still exists.
    pub fn check_folder(&self) -> Result<()> {
        self.folder.check_held()
    }

    /// Warns of the first step that an optimiser has skipped. Fails if one has skipped too many in a row, and then
    /// writes the batch into the folder.
    pub fn check_optimizers(&self, trainer: &mut Trainer) -> Result<()> {
        for learner in &mut trainer.learners.all {
            let Some(name) = learner.failed_optimizer() else { continue };
            let name = format!("{}{name}", learner.recording.prefix);
            let message = format!("the loss or the gradient of `{name}` was not finite {FAULT_STREAK} times in a row");
            self.folder.write(FAILED_BATCH, &learner.batch()?.encode())?;
            let help = format!(
                "the batch is in {}; are the rewards or the learning rate too large? `--debug-numerics` finds the first such value",
                self.folder.shown().join(FAILED_BATCH).display()
            );
            return Err(Error::new(message).during(&learner.recording.title).kind(ErrorKind::Numerics).help(help));
        }
        const SKIPPED: &str = "a gradient step was skipped, since its loss or its gradient was not finite; \
                               `skipped_steps` in the metrics counts such steps, and `--debug-numerics` finds the cause";
        if trainer.learners.all.iter().any(|learner| learner.skipped() > 0)
            && trainer.job.sandbox.runtime.is_news(SKIPPED)
        {
            tracing::warn!("{SKIPPED}");
        }
        Ok(())
    }
}

/// One pass of the loop's stages between two updates: what they work on, and what they tell each other.
pub(super) struct Turn<'a> {
    pub trainer: &'a mut Trainer,
    pub stretch: &'a mut Stretch,
    /// The run's step at the turn before this one.
    pub before: u64,
    /// Whether the stages must run once more, since a plugin has asked for an earlier stage's work.
    pub again: bool,
    /// Whether the run must be saved in this turn, though no checkpoint may be due.
    pub must_save: bool,
    /// Why the run ends with this turn, if it does.
    pub ending: Option<Ending>,
    /// The training row and the evaluation's row that the stage plugins have yet to see.
    pub unseen: [Option<Row>; 2],
}

impl<'a> Turn<'a> {
    pub fn new(trainer: &'a mut Trainer, stretch: &'a mut Stretch, before: u64) -> Self {
        Self { trainer, stretch, before, again: true, must_save: false, ending: None, unseen: [None, None] }
    }

    /// Whether the run has passed a multiple of so many steps since the last turn. Never, if that number is 0.
    pub fn is_due(&self, every: u64) -> bool {
        every > 0 && self.before / every < self.trainer.progress.step / every
    }

    /// Waits for the last update, and checks that the run folder still exists. A stage calls this before it reads the
    /// learners or writes to the folder.
    pub fn prepare(&mut self) -> Result<()> {
        let step = self.trainer.progress.step;
        self.stretch.catch_up(self.trainer).map_err(|error| error.during(format_args!("at step {step}")))?;
        self.stretch.check_folder()
    }

    pub fn timed<T>(&mut self, phase: Phase, work: impl FnOnce(&mut Self) -> T) -> T {
        self.stretch.clocks.clone().time(phase, self.trainer.progress.step, || work(self))
    }
}
