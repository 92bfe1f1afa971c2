//! Puts a run together, from nothing or from a checkpoint. [`Training`](crate::Training) then carries it out.

use std::sync::Arc;

use sandlot_contract::{Data, Error, Remarks, Result};
use sandlot_sandbox::Recording;
use sandlot_tensor::{Device, Gpu, GpuCounts, Role, Team, Variable};

use crate::checkpoint::{Checkpoint, Checkpoints};
use crate::data_set::{DataSet, Rows};
use crate::episodes::{Episodes, RECENT};
use crate::evaluator::Evaluator;
use crate::folder::RunFolder;
use crate::fragments::Wanted;
use crate::hardware::Hardware;
use crate::job::Job;
use crate::learner::{Learner, MetricSums};
use crate::learners::Learners;
use crate::live;
use crate::progress::Progress;
use crate::remote::Remote;
use crate::rollouts::{Actors, LocalActors, NoActors, RemoteActors};
use crate::source::{Lockstep, OnDevice, Pipeline, Recorded, Source};
use crate::stage_plugins::StagePlugins;
use crate::weights::History;

/// The array that holds the sums for the next row of metrics, as JSON, in a run that has stage plugins.
const UNLOGGED: &str = "unlogged";

/// All the parts of a run: its actors, learners, evaluator and stage plugins.
pub struct Trainer {
    pub(crate) job: Job,
    pub(crate) learners: Learners,
    pub(crate) actors: Arc<dyn Actors>,
    pub(crate) source: Box<dyn Source>,
    pub(crate) evaluator: Option<Evaluator>,
    /// The cluster that this run leads, whose nodes may evaluate in place of `evaluator`.
    pub(crate) cluster: Option<Arc<dyn Remote>>,
    pub(crate) plugins: StagePlugins,
    pub(crate) progress: Progress,
    /// The episodes that have ended since the last row of metrics.
    pub(crate) unlogged: Episodes,
    /// The episode number that every environment is reset to when training starts. `None` if a checkpoint has restored
    /// their open episodes.
    pub(crate) restart: Option<u64>,
    /// Whether the environments have failed to save their state, so that they are not asked again.
    unsaveable: bool,
    /// Whether the caller answers each row of metrics, which must then come before the next update.
    pub is_steered: bool,
    gpus: Vec<Arc<Gpu>>,
    /// What is learned from the data set, if there is one.
    data_remarks: Remarks,
}

impl Trainer {
    /// Records and compiles a job's programs, and opens its environments. It writes nothing to a run folder, so a job
    /// that cannot run is refused before one is made.
    pub fn new(job: Job, hardware: &Hardware) -> Result<Self> {
        Self::open(job, hardware, Job::initial_state)
    }

    /// Like [`Trainer::new`], but makes no first weights. [`Trainer::restore`] or [`Trainer::fine_tune`] must follow.
    pub fn without_weights(job: Job, hardware: &Hardware) -> Result<Self> {
        Self::open(job, hardware, Job::state_without_weights)
    }

    fn open(job: Job, hardware: &Hardware, first_state: fn(&Job, &Recording) -> Vec<f32>) -> Result<Self> {
        let (threads, settings) = (hardware.threads, &job.settings);
        let own_threads = settings.pipeline.as_ref().filter(|pipeline| pipeline.overlap).map(|pipeline| {
            if pipeline.actors == 0 { threads.div_ceil(2) } else { pipeline.actors }.min(settings.run.envs)
        });
        let team =
            Team::new(threads.saturating_sub(own_threads.filter(|_| hardware.remote.is_none()).unwrap_or(0)).max(1));
        let (device, collective) = (hardware.device(&team), |trainee| hardware.remote.as_ref()?.collective(trainee));
        if let Some(idle) = (0..job.trainees.len()).find(|&trainee| job.width(trainee) == 0) {
            let message = format!(
                "`{}` would be played by opponents in every environment",
                job.trainees[idle].prefix.trim_end_matches('/')
            );
            return Err(Error::new(message).key("run.envs").help("use at least one environment for each team"));
        }
        let mut learners = (0..job.trainees.len())
            .map(|trainee| Learner::new(&job, trainee, &device, collective(trainee)))
            .collect::<Result<Vec<_>>>()?;
        let recordings: Vec<_> = learners.iter().map(|learner| learner.recording.clone()).collect();
        let data = recordings[0].data;
        if job.env.spec.has_tasks() && job.env.spec.corpus.training.is_empty() {
            return Err(
                Error::new("all its tasks are held out, so none is left to train on").during(job.env.choice.title())
            );
        }
        // Each group has a replay of its own, so those need only be filled in step.
        let are_alike = |own: Data| match (own, data) {
            (Data::Replay(own), Data::Replay(first)) => own.steps == first.steps,
            _ => own == data,
        };
        if !recordings.iter().all(|recording| are_alike(recording.data)) {
            return Err(Error::new("its plan must be the same for every group").during(&recordings[0].title));
        }

        let columns: Vec<_> = learners.iter_mut().map(Learner::wants).collect();
        let wanted = Wanted { recordings: &recordings, columns: &columns, time: data.steps() };
        let on_device = match (&device, &hardware.remote) {
            (Device::Gpu(_), None) if job.may_stay_on_device(data) => OnDevice::new(&job, &wanted, &mut learners[0])
                .inspect_err(|error| tracing::warn!("the rollouts cannot stay on the GPU, and run on the CPU: {error}"))
                .unwrap_or(None),
            _ => None,
        };
        let actor_device = hardware.actors.clone().map_or_else(|| Device::Cpu(Team::new(1)), Device::Gpu);
        let actors: Arc<dyn Actors> = match (&on_device, hardware.remote.clone()) {
            (Some(source), _) => source.actors.clone(),
            _ if matches!(data, Data::Recorded { .. }) => Arc::new(NoActors::default()),
            (None, Some(cluster)) => Arc::new(RemoteActors::new(&job, &wanted, cluster)?),
            (None, None) => Arc::new(LocalActors::new(&job, &wanted, own_threads.unwrap_or(threads), &actor_device)?),
        };
        let source: Box<dyn Source> = match (on_device, data) {
            (Some(source), _) => Box::new(source),
            (None, Data::Fragments(plan)) => {
                Box::new(Pipeline::new(&job, &wanted, plan, &mut learners, actors.clone(), team)?)
            }
            (None, Data::Recorded { .. }) => Box::new(Recorded::default()),
            (None, _) => Box::new(Lockstep::new(&job, actors.clone(), team)),
        };
        let evaluator = (settings.eval.every > 0).then(|| Evaluator::periodic(&job, &recordings)).transpose()?;
        for (trainee, learner) in learners.iter_mut().enumerate() {
            let greedy = evaluator.iter().flat_map(|evaluator| evaluator.actor.reads(trainee));
            learner.watch(actors.reads(trainee).into_iter().chain(greedy), source.is_on_device());
            learner.set_state(first_state(&job, &recordings[trainee]))?;
        }
        let history = settings.self_play.map(|settings| History::new(settings, job.key("opponents")));
        let mut progress = Progress { device: hardware.name.clone(), scoring: job.scoring(), ..Progress::default() };
        Ok(Self {
            plugins: StagePlugins::open(&job, &mut progress)?,
            job,
            learners: Learners { all: learners, recordings, history },
            actors,
            source,
            evaluator,
            cluster: hardware.remote.clone(),
            progress,
            unlogged: Episodes::default(),
            restart: Some(0),
            unsaveable: false,
            is_steered: false,
            gpus: hardware.learner.iter().chain(&hardware.actors).cloned().collect(),
            data_remarks: Remarks::default(),
        })
    }

    /// Gives the learner a data set. An offline algorithm needs it before it trains or is restored. Any other must
    /// learn from replay, and starts with the data set's steps in its buffer, which checkpoints then keep.
    pub fn learn_from(&mut self, data: DataSet) -> Result<()> {
        let learner = &mut self.learners.all[0];
        if !matches!(learner.recording.data, Data::Replay(_) | Data::Recorded { .. }) {
            let help = "choose an algorithm that learns offline or from replay; `--init` can then take its policy on";
            let error = Error::new("it learns from fresh steps only, and cannot use a data set");
            return Err(error.during(&learner.recording.title).key("data").help(help));
        }
        let wanted = learner.wants();
        let rows = Rows::new(data, &learner.recording, &wanted)?;
        self.data_remarks.decisions = rows.decisions();
        if let Some(replay) = &learner.replay {
            return replay.lock().fill(&rows, &learner.recording);
        }
        self.source = Box::new(Recorded { digest: Some(rows.digest()) });
        learner.draw_from(rows);
        Ok(())
    }

    /// How far the run has come.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Whether the rollouts are played on the learner's GPU, and stay there.
    pub fn plays_on_device(&self) -> bool {
        self.source.is_on_device()
    }

    /// Gives a live option, such as `algorithm.lr`, a value in place of its schedule. Checkpoints keep the value.
    pub fn set_option(&mut self, key: &str, value: f64) -> Result<()> {
        live::set(&self.job, &mut self.progress, key, value)
    }

    /// Fails where [`Trainer::set_option`] would, and changes nothing.
    pub fn check_option(&self, key: &str, value: f64) -> Result<()> {
        live::set(&self.job, &mut self.progress.clone(), key, value)
    }

    /// What the algorithm and its policies have decided for the user.
    pub fn remarks(&self) -> impl Iterator<Item = (&str, &Remarks)> {
        let own = self.learners.recordings.iter().map(|own| (own.prefix.trim_end_matches('/'), &own.remarks));
        own.chain([("", &self.data_remarks)])
    }

    /// Has every checkpoint record the value of each key of the config.
    pub fn record_settings(&mut self, settings: serde_json::Map<String, serde_json::Value>) {
        self.progress.settings = settings;
    }

    /// The number of values that optimisers train.
    pub fn parameters(&self) -> usize {
        let variables = self.learners.recordings.iter().flat_map(|recording| recording.graph.variables());
        variables.filter(|variable| variable.role == Role::Parameter).map(|variable| variable.range.len()).sum()
    }

    /// The parameters that still have their initial values: each one's name, whether an optimiser trains it, and its
    /// size.
    pub fn unchanged(&mut self) -> Result<Vec<(String, bool, usize)>> {
        let mut found = Vec::new();
        for (state, recording) in self.learners.states()?.into_iter().zip(&self.learners.recordings) {
            let first = self.job.initial_state(recording);
            let variables = recording.graph.variables().iter().zip((0..).map(Variable));
            let still = variables.filter(|(info, _)| {
                info.role == Role::Parameter && state[info.range.clone()] == first[info.range.clone()]
            });
            found.extend(still.map(|(info, variable)| {
                (recording.prefix.clone() + &info.name, recording.graph.is_trained(variable), info.range.len())
            }));
        }
        Ok(found)
    }

    /// Starts from another run's weights and statistics, with all else new.
    pub fn fine_tune(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.learners.change_states(|recordings, states| checkpoint.load_weights(recordings, states))
    }

    /// Starts from those networks and statistics of another algorithm's run that this one has too. Returns the names of
    /// the networks that start afresh.
    pub fn take_over(&mut self, checkpoint: &Checkpoint) -> Result<Vec<String>> {
        let recording = &self.learners.recordings[0];
        let mut state = self.job.initial_state(recording);
        let fresh = checkpoint.load_shared_weights(recording, &mut state)?;
        self.learners.all[0].set_state(state).map(|()| fresh)
    }

    /// Takes a checkpoint's weights, its optimisers' state and the algorithm's own, and keeps all else.
    pub fn adopt(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.learners.adopt(checkpoint)
    }

    /// Goes on from a checkpoint. Returns false if its open episodes cannot go on too, and must restart.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<bool> {
        let (arrays, earlier) = (&checkpoint.state, &checkpoint.progress);
        let Progress { device, settings, .. } = std::mem::replace(&mut self.progress, earlier.clone());
        (self.progress.device, self.progress.settings) = (device, settings);
        self.learners.restore(checkpoint)?;
        self.source.restore(checkpoint);
        if earlier.step == 0 {
            // The stages have seen no row yet, and what they asked for on opening is still to be done.
            self.plugins = StagePlugins::open(&self.job, &mut self.progress)?;
            return Ok(true);
        }
        self.plugins.restore(&self.job, &mut self.progress, arrays)?;
        let unlogged = arrays.get::<u8>(UNLOGGED).and_then(|json| serde_json::from_slice(&json).ok());
        if let Some::<(Episodes, Vec<MetricSums>)>((episodes, sums)) = unlogged {
            self.unlogged = episodes;
            self.learners.all.iter_mut().zip(sums).try_for_each(|(learner, sums)| learner.set_metric_sums(sums))?;
        }

        let Some(episodes) = arrays.get::<u64>("env.episode") else { return Ok(true) };
        // A state fits only the build that saved it. In Python it even holds what the earlier source's `__init__` made.
        let builds = earlier.settings.get("env.plugin").zip(self.progress.settings.get("env.plugin"));
        let without_states = builds.filter(|(before, now)| before != now).map(|_| {
            let mut rest = arrays.clone();
            rest.remove("env.state");
            rest
        });
        let whole = self.actors.restore(without_states.as_ref().unwrap_or(arrays), &self.progress.moment())?;
        if !whole {
            self.learners.cut_replays();
        }
        // Number the new episodes past all earlier ones, so that no seed comes again.
        self.restart = (!whole).then(|| episodes.into_iter().max().unwrap_or(0).wrapping_add(1));
        Ok(whole)
    }

    /// Writes the checkpoint that a new folder starts from, so that it can be resumed whenever it is killed.
    pub fn begin(&mut self, folder: &RunFolder) -> Result<()> {
        // A run that has lost its folder has lost its log and its best checkpoint too.
        (self.progress.metrics_bytes, self.progress.best) = (0, None);
        Checkpoints::of(folder.path()).save(&self.checkpoint(false)?)
    }

    /// Adds the episodes that the source has seen end to the run's counters.
    pub(crate) fn count_episodes(&mut self) {
        let (episodes, progress) = (self.source.take_episodes(), &mut self.progress);
        progress.episodes += episodes.count;
        progress.invalid += episodes.invalid;
        progress.recent_returns.extend(&episodes.recent);
        progress.recent_returns.drain(..progress.recent_returns.len().saturating_sub(RECENT));
        self.unlogged.merge(&episodes);
    }

    /// Counts of the work that the run's GPUs have been given so far, if it has any.
    pub(crate) fn gpu_counts(&self) -> Option<GpuCounts> {
        self.gpus.iter().map(|gpu| gpu.counts()).reduce(std::ops::Add::add)
    }

    /// Gathers a checkpoint. Unless `whole`, the environments' states are left out.
    pub(crate) fn checkpoint(&mut self, whole: bool) -> Result<Checkpoint> {
        self.source.bring_to_host(&self.learners)?;
        let (mut checkpoint, step) = (self.learners.checkpoint(&self.progress)?, self.progress.step);
        let mut state = checkpoint.state.clone();
        match self.actors.save(&mut state, whole && !self.unsaveable, step) {
            Ok(()) => checkpoint.state = state,
            Err(error) => {
                tracing::warn!("{}; they will restart on resuming", error.during("cannot save the open episodes"));
                self.unsaveable = true;
                self.actors.save(&mut checkpoint.state, false, step)?;
            }
        }
        self.source.save(&mut checkpoint);
        self.plugins.save(&mut checkpoint.state);
        if !self.plugins.is_empty() {
            // Stages act on the next row, which must therefore be the same whether or not the run stops here.
            let sums = Vec::from_iter(self.learners.all.iter_mut().map(Learner::metric_sums));
            checkpoint.state.append(UNLOGGED, serde_json::json!([self.unlogged, sums]).to_string().as_bytes());
        }
        Ok(checkpoint)
    }
}
