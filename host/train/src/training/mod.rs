//! The training loop: learn from a source's next batch, and then let each stage do what has fallen due.
//!
//! ```text
//! source --> batch --> update --> stages: evaluate, end, log, plugins, save --+
//!   ^------------------------------ weights ---------------------------------+
//! ```

mod evaluating;
mod logging;
mod row;
mod saving;
mod steering;
mod turn;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandlot_contract::{Error, Result};
use sandlot_sandbox::CallLogs;
use sandlot_tensor::GpuCounts;
use serde_json::{Map, Value};

use self::evaluating::Evaluate;
use self::logging::LogTraining;
use self::saving::Save;
use self::steering::{DecideEnding, RunPlugins};
use self::turn::{Stage, Stretch, Turn};
use crate::folder::RunFolder;
use crate::learner::Learner;
use crate::parameters::ParameterLog;
use crate::phases::Phase;
use crate::source::Loaded;
use crate::summary::{Ending, Summary};
use crate::trainer::Trainer;

/// What a failure leaves fit to be saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Salvage {
    /// Nothing: the failure came within an update, whose changes are its likely cause.
    Nothing,
    /// Only the learners' state: the failure came within a rollout, so the environments have run ahead of the weights.
    Weights,
    /// The whole run: the failure came between updates.
    Everything,
}

/// A stretch of training, which its caller steps.
///
/// Call [`Training::start`], and then [`Training::step`] with the same trainer until that gives a summary or an error.
pub struct Training {
    stretch: Stretch,
    stages: Vec<Box<dyn Stage>>,
    parameters: Option<ParameterLog>,
    salvage: Salvage,
    earlier_gpu: Option<GpuCounts>,
}

impl Training {
    /// Opens the folder's logs, and sets the actors to work. Once `stop` is set, the next step saves and ends the run.
    pub fn start(trainer: &mut Trainer, folder: &RunFolder, stop: Arc<AtomicBool>) -> Result<Self> {
        if trainer.cluster.is_some() {
            // The other learners have joined since the state was set, and get it only when it is written.
            trainer.learners.change_states(|_, _| Ok(()))?;
        }
        let (earlier_gpu, step) = (trainer.gpu_counts(), trainer.progress.step);
        let calls =
            CallLogs { folder: folder.path().join(RunFolder::CALLS), everything: trainer.job.settings.run.log_calls };
        _ = trainer.job.sandbox.logs.set(calls);
        let stretch = Stretch::open(trainer, folder, stop, |trainer| {
            if let Some(episode) = trainer.restart.take() {
                trainer.actors.reset(episode, &trainer.progress.moment()).map_err(at_step(step))?;
            }
            trainer.source.start(&mut trainer.learners, &trainer.progress)
        })?;
        let stages: Vec<Box<dyn Stage>> = vec![
            Box::new(Evaluate::default()),
            Box::new(DecideEnding),
            Box::new(LogTraining::new(stretch.started)),
            Box::new(RunPlugins),
            Box::new(Save),
        ];
        let every = trainer.job.settings.run.log_every;
        let parameters = ParameterLog::open(folder, &trainer.learners.all, &trainer.progress, every)?;
        Ok(Self { stretch, stages, parameters, salvage: Salvage::Everything, earlier_gpu })
    }

    /// Learns from one fresh batch, and runs the stages. Gives a summary once the run is over and saved.
    ///
    /// Before an error comes back, whatever the failure has left sound is saved.
    pub fn step(&mut self, trainer: &mut Trainer) -> Result<Option<Summary>> {
        let before = trainer.progress.step;
        self.stretch.rows.clear();
        // An evaluation that the last stop cut short comes before any more learning.
        let learned = if trainer.progress.unscored { Ok(()) } else { self.learn(trainer) };
        match learned.and_then(|()| self.run_stages(trainer, before)) {
            Ok(ending) => ending.map(|ending| self.finish(trainer, ending)).transpose(),
            Err(error) => Err(self.rescue(trainer, error)),
        }
    }

    /// The rows that the last step has added to `metrics.jsonl`.
    pub fn rows(&self) -> &[Map<String, Value>] {
        &self.stretch.rows
    }

    /// Makes updates until one has been on a fresh batch. So each call advances the step, and no two checkpoints of one
    /// step differ.
    fn learn(&mut self, trainer: &mut Trainer) -> Result<()> {
        let clocks = self.stretch.clocks.clone();
        loop {
            self.salvage = Salvage::Weights;
            trainer.source.receive(&mut trainer.learners, &trainer.progress, &clocks)?;
            self.salvage = Salvage::Nothing;
            let (loaded, step) = trainer.source.load(&mut trainer.learners, &trainer.progress, &clocks)?;
            let is_stale = loaded == Loaded::Stale;
            if is_stale { self.stretch.catch_up(trainer) } else { self.update(trainer, step) }
                .map_err(at_step(step))?;
            (trainer.progress.step, trainer.progress.score, trainer.progress.flow) =
                (step, None, trainer.source.flow());
            trainer.count_episodes();
            if let Some(log) = self.parameters.as_mut().filter(|_| !is_stale) {
                log.write(&trainer.learners.all, &trainer.progress);
            }
            // After a stale batch only new weights can bring a fresher one.
            trainer.source.learned(&mut trainer.learners, &trainer.progress, &clocks, is_stale)?;
            if loaded == Loaded::Fresh || step >= trainer.job.settings.run.steps {
                return Ok(());
            }
        }
    }

    /// Learns from the batch that is loaded, which brings the run to this step.
    fn update(&mut self, trainer: &mut Trainer, step: u64) -> Result<()> {
        let (learners, progress) = (&mut trainer.learners.all, &trainer.progress);
        let update = || learners.iter_mut().try_for_each(|learner| learner.update(step, progress.updates));
        self.stretch.clocks.time(Phase::Update, progress.step, update)?;
        self.stretch.take_arrivals(trainer);
        let learners = &trainer.learners.all;
        // If there is another batch to record, the device's results can wait until that has been done.
        if trainer.source.is_ahead() && self.parameters.is_none() && !learners.iter().any(Learner::skipped_last_step) {
            self.stretch.check_optimizers(trainer)?;
        } else {
            self.stretch.catch_up(trainer)?;
        }
        trainer.progress.updates += 1;
        Ok(())
    }

    /// Has each stage do what has fallen due since step `before`. Returns why the run is over, if it is.
    fn run_stages(&mut self, trainer: &mut Trainer, before: u64) -> Result<Option<Ending>> {
        self.salvage = Salvage::Everything;
        let mut turn = Turn::new(trainer, &mut self.stretch, before);
        while std::mem::take(&mut turn.again) {
            for stage in &mut self.stages {
                stage.run(&mut turn)?;
                let restarts = turn.trainer.job.sandbox.restarts.load(Ordering::Relaxed);
                turn.trainer.progress.restarts = turn.stretch.earlier_restarts + restarts;
            }
        }
        Ok(turn.ending)
    }

    fn finish(&mut self, trainer: &Trainer, ending: Ending) -> Result<Summary> {
        let (stretch, progress) = (&mut self.stretch, trainer.progress.clone());
        let (seconds, busy) = (stretch.started.time.elapsed().as_secs_f64(), stretch.clocks.read());
        stretch.writer.finish()?;
        if let Some(log) = self.parameters.take() {
            log.finish(&trainer.learners.all, &progress);
        }
        // Actors whose steps are dropped are busy, but hold nothing up.
        let useful = progress.flow.map_or(1.0, |flow| flow.trained as f64 / flow.sampled as f64);
        let load = |phase: &Phase| busy[*phase] * if *phase == Phase::Rollout { useful } else { 1.0 };
        Ok(Summary {
            ending,
            steps: progress.step - stretch.started.step,
            progress,
            seconds,
            busy,
            bottleneck: Phase::ALL.into_iter().max_by(|a, b| load(a).total_cmp(&load(b))),
            evaluation: stretch.evaluation.take(),
            weights_sha256: std::mem::take(&mut stretch.weights_sha256),
            gpu: trainer.gpu_counts().zip(self.earlier_gpu).map(|(after, before)| after - before),
        })
    }

    /// Saves what a failure has left sound, and gives the failure back.
    fn rescue(&mut self, trainer: &mut Trainer, error: Error) -> Error {
        _ = trainer.source.stop();
        // The last update's failure may show only now.
        if self.salvage != Salvage::Nothing
            && self.stretch.catch_up(trainer).is_ok()
            && !trainer.actors.acting_failed()
            && trainer.progress.step > self.stretch.saved.step
            && let Err(problem) = self.stretch.save(trainer, self.salvage == Salvage::Everything, false)
        {
            tracing::debug!("no checkpoint of the failed run was saved: {problem}");
        }
        if let Err(problem) = self.stretch.writer.finish()
            && problem.message != error.message
        {
            tracing::warn!("{problem}");
        }
        error
    }
}

fn at_step(step: u64) -> impl FnOnce(Error) -> Error {
    move |error| error.during(format_args!("at step {step}"))
}
