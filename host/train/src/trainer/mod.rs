//! Puts a run together, from nothing or from a checkpoint.

mod session;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sandlot_sandbox::Result;
use sandlot_tensor::{Device, Team};

use self::session::Session;
use crate::checkpoint::{Checkpoint, Checkpoints, Progress};
use crate::evaluator::{Evaluation, Evaluator};
use crate::folder::RunFolder;
use crate::job::Job;
use crate::learner::Learner;
use crate::replay::SharedReplay;
use crate::sampler::Sampler;

const ALGORITHM_STATE: &str = "algorithm";

/// Why training ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It took all its steps.
    Steps,
    /// An evaluation reached `eval.stop_at`.
    Score,
    /// It was asked to stop.
    Interrupted,
}

/// What one stretch of training came to.
#[derive(Debug, Clone)]
pub struct Summary {
    /// Why it ended.
    pub ending: Ending,
    /// The whole run's counters.
    pub progress: Progress,
    /// The steps of this stretch.
    pub steps: u64,
    /// Its time.
    pub seconds: f64,
    /// The part of that time in each stage.
    pub stages: Vec<(&'static str, f64)>,
    /// Its last evaluation.
    pub evaluation: Option<Evaluation>,
    /// The hash of the last checkpoint's weights.
    pub weights_sha256: String,
}

impl Summary {
    /// For a checkpoint at which the job is already over.
    pub fn if_over(job: &Job, checkpoint: &Checkpoint) -> Option<Self> {
        let (progress, weights_sha256) = (checkpoint.progress.clone(), checkpoint.weights_sha256());
        let ending = ending(job, &progress)?;
        Some(Self { ending, progress, steps: 0, seconds: 0.0, stages: Vec::new(), evaluation: None, weights_sha256 })
    }
}

fn ending(job: &Job, progress: &Progress) -> Option<Ending> {
    let eval = &job.settings.eval;
    if progress.score.zip(eval.stop_at).is_some_and(|(score, target)| eval.goal.reaches(score, target)) {
        return Some(Ending::Score);
    }
    (progress.step >= job.settings.run.steps).then_some(Ending::Steps)
}

/// Actors, a learner and an evaluator, which take turns.
pub struct Trainer {
    job: Job,
    learner: Learner,
    sampler: Sampler,
    evaluator: Option<Evaluator>,
    progress: Progress,
    /// The number of the episodes that environments must begin, unless they are in the middle of some.
    restart: Option<u64>,
    /// Whether the environments have failed to save their state, so that they are not asked again.
    unsaveable: bool,
}

impl Trainer {
    /// Compiles everything, and touches no file. Whatever can be refused is refused here.
    pub fn new(job: Job, team: Arc<Team>, device: &Device, device_name: &str) -> Result<Self> {
        let mut learner = Learner::new(&job, device)?;
        let (recording, (columns, time)) = (learner.recording.clone(), learner.wants());
        let mut sampler = Sampler::new(&job, &recording, team, &columns, time)?;
        let eval = &job.settings.eval;
        let evaluator =
            || Evaluator::recorded(&job.sandbox, &job.eval_env, &recording, job.key("periodic"), eval.episodes, false);
        let evaluator = (eval.every > 0).then(evaluator).transpose()?;
        learner
            .watch(sampler.reads().into_iter().chain(evaluator.iter().flat_map(|evaluator| evaluator.reads.clone())));
        learner.set_state(recording.graph.initial_state(job.key("weights")))?;
        let progress = Progress { device: device_name.into(), scoring: job.scoring(), ..Progress::default() };
        Ok(Self { job, learner, sampler, evaluator, progress, restart: Some(0), unsaveable: false })
    }

    /// The number of values that optimisers train.
    pub fn parameters(&self) -> usize {
        let variables = self.learner.recording.graph.variables().iter();
        variables
            .filter(|variable| variable.role == sandlot_tensor::Role::Parameter)
            .map(|variable| variable.range.len())
            .sum()
    }

    /// Starts from another run's weights and statistics, with all else new.
    pub fn fine_tune(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let mut state = self.learner.state()?;
        checkpoint.load_weights(&self.learner.recording.graph, &mut state)?;
        self.learner.set_state(state)
    }

    /// Goes on from a checkpoint. Returns false if its open episodes cannot go on too, and must restart.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<bool> {
        let (mut state, step) = (self.learner.state()?, checkpoint.progress.step);
        checkpoint.load_variables(&self.learner.recording.graph, &mut state)?;
        self.learner.set_state(state)?;
        if let Some(saved) = checkpoint.state.get(ALGORITHM_STATE) {
            self.learner.algorithm.load(&saved)?;
        }
        self.progress = Progress { device: self.progress.device.clone(), ..checkpoint.progress.clone() };
        let Some(episodes) = checkpoint.state.get::<u64>("env.episode").filter(|_| step > 0) else { return Ok(true) };
        let whole = self.sampler.restore(&checkpoint.state, step).or_else(|error| {
            tracing::warn!("{}", error.during("cannot load the open episodes"));
            // An instance that has trapped cannot be called again.
            let (columns, time) = self.learner.wants();
            self.sampler = Sampler::new(&self.job, &self.learner.recording, self.sampler.team(), &columns, time)?;
            Result::Ok(false)
        })?;
        if let Some(mut replay) = self.learner.replay.as_ref().map(SharedReplay::lock) {
            replay.restore(checkpoint);
            if !whole {
                replay.cut();
            }
        }
        // Past every episode so far, so that no seed comes again.
        self.restart = (!whole).then(|| episodes.into_iter().max().unwrap_or(0).wrapping_add(1));
        Ok(whole)
    }

    /// Writes the checkpoint that a new run starts from, so that it can be resumed whenever it is killed.
    pub fn begin(&mut self, folder: &RunFolder) -> Result<()> {
        Checkpoints::of(folder.path()).save(&self.checkpoint(false)?)
    }

    /// Trains until the job is over or `stop` is set, and saves a checkpoint however it ends.
    pub fn run(&mut self, folder: &RunFolder, stop: &AtomicBool, watch: &mut dyn FnMut(&Progress)) -> Result<Summary> {
        Session::open(self, folder, stop)?.run(watch)
    }

    /// Unless `whole`, the environments' states are left out.
    fn checkpoint(&mut self, whole: bool) -> Result<Checkpoint> {
        let state = self.learner.state()?;
        let mut checkpoint = Checkpoint::new(self.progress.clone(), &self.learner.recording.graph, &state)?;
        if let Some(saved) = self.learner.algorithm.save()? {
            checkpoint.state.append(ALGORITHM_STATE, &saved);
        }
        self.learner.replay.iter().for_each(|replay| replay.lock().save(&mut checkpoint));
        let mut state = checkpoint.state.clone();
        match self.sampler.save(&mut state, whole && !self.unsaveable) {
            Ok(()) => checkpoint.state = state,
            Err(error) => {
                tracing::warn!("{}; they will restart on resuming", error.during("cannot save the open episodes"));
                self.unsaveable = true;
                self.sampler.save(&mut checkpoint.state, false)?;
            }
        }
        Ok(checkpoint)
    }
}
