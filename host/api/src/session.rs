//! A run that its caller steps, alone or as a cluster's leader, and its recovery from what can go wrong.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandlot_cluster::Hub;
use sandlot_cluster::link::Runtime;
use sandlot_contract::{Error, ErrorKind, Remarks, Result, shell_path};
use sandlot_sandbox::{Choice, RestartBudget};
use sandlot_train::{Checkpoint, Checkpoints, Ending, Job, Progress, RunFolder, Summary, Trainer, Training, Which};
use serde_json::{Map, Value};
use tracing::{info, warn};

use crate::cluster::Listener;
use crate::config::{Config, Resolved, Spelling};
use crate::files::{free_folder, new_folder};
use crate::init::Init;
use crate::registry::Registry;
use crate::servers::StatusWriter;
use crate::wording::brief;
use crate::{device, hints, spaces};

/// How a session is carried out, whatever it trains.
#[derive(Clone, Default)]
pub struct SessionOptions {
    /// Once this is set, from any thread, [`Session::step`] saves a checkpoint and ends the session.
    pub stop: Arc<AtomicBool>,
    /// Makes the session the leader of a cluster.
    pub listener: Option<Listener>,
    /// Set this before `stop` to make a cluster's other nodes leave too. Otherwise they wait for a new leader.
    pub dismiss_nodes: Arc<AtomicBool>,
}

/// Where a new run is written, and what it starts from.
#[derive(Clone, Copy, Default)]
pub struct NewRun<'a> {
    /// The run's folder. Without one, a folder is made under `runs`.
    pub out: Option<&'a Path>,
    /// The weights and normalisers that it starts from: `DIR`, `DIR@best`, `DIR@STEP` or a safetensors export.
    pub init: Option<&'a str>,
}

/// The checkpoint that a run goes on from.
#[derive(Clone, Copy)]
pub struct Resumption<'a> {
    /// The run's folder.
    pub folder: &'a Path,
    /// Which of the folder's checkpoints to load.
    pub which: Which,
    /// Another run, whose last weights and optimiser state replace those of the checkpoint.
    pub donor: Option<&'a Path>,
}

/// A run in progress, which holds the lock on its folder.
///
/// Make one with [`Session::begin`] or [`Session::resume`], and call [`Session::step`] until that gives a summary or an
/// error. To end early, set [`SessionOptions::stop`] and step on: dropping a session loses the work since its last
/// checkpoint.
pub struct Session {
    next: Next,
    /// There is none if the run was over before the session began.
    attempt: Option<Attempt>,
    job: Job,
    folder: RunFolder,
    options: SessionOptions,
    /// The progress of the checkpoint that the session has loaded last.
    loaded: Progress,
    rows: Vec<Map<String, Value>>,
    lost_learners: RestartBudget,
    failed_by_stop: bool,
    /// Set this before the first step if rows of metrics will be answered with [`Session::set_option`]. Otherwise a row of
    /// a run that stays on a GPU may come one update late.
    pub is_steered: bool,
}

/// What the next call of [`Session::step`] does.
enum Next {
    /// Writes the run's config and plugins, and a new run's first checkpoint, and then starts training.
    Store { is_new: bool },
    /// Starts training again, after a cluster has lost a learner.
    Restart,
    /// Makes an update. The status writer is there if some environment is an outside program.
    Update { training: Box<Training>, _status: Option<StatusWriter> },
    /// Gives the summary of a run that was over before the session began.
    Summarise(Box<Summary>),
    /// Fails, since the session has ended.
    Nothing,
}

/// The trainer and its devices. A cluster that loses a learner replaces them all.
struct Attempt {
    trainer: Trainer,
    /// The devices, in words.
    device: String,
    /// Why `--device auto` has chosen the learner's device, if it had a choice.
    reason: Option<String>,
    hub: Option<(Arc<Hub>, Runtime)>,
}

impl Attempt {
    /// If `loads_weights`, the caller must go on to give the trainer those of a checkpoint. `earlier` is the device
    /// that made the last update of a run that goes on.
    fn new(job: &Job, listener: Option<&Listener>, loads_weights: bool, earlier: Option<&str>) -> Result<Self> {
        let (mut hardware, reason) = device::open_for(job, listener.map_or(0, |own| own.local_rank), earlier)?;
        let hub = listener.map(|listener| listener.bind(job, &hardware.name)).transpose()?;
        hardware.remote = hub.as_ref().map(|(hub, _)| hub.clone() as _);
        let open = if loads_weights { Trainer::without_weights } else { Trainer::new };
        let mut trainer = open(job.clone(), &hardware)?;
        trainer.record_settings(Resolved(job, Spelling::Stored).settings());
        let actors = match &hardware.actors {
            Some(gpu) => format!("; actors on {}", gpu.info.name),
            None if trainer.plays_on_device() => "; the rollouts stay on it".into(),
            None => String::new(),
        };
        let held = hardware.learner.iter().chain(&hardware.actors).map(|gpu| gpu.budget.used().div_ceil(1 << 20)).max();
        let held = held.map(|size| format!("; {size} MiB of GPU memory")).unwrap_or_default();
        Ok(Self { trainer, device: hardware.name + &actors + &held, reason, hub })
    }

    fn read_data(&mut self, job: &Job, config: &Config, registry: &Registry) -> Result<()> {
        let data = config.data_set(job, registry);
        data.and_then(|data| data.map_or(Ok(()), |data| self.trainer.learn_from(data)))
            .map_err(|error| config.locate(error))
    }

    fn restore(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let whole = self.trainer.restore(checkpoint)?;
        let rest = if whole { "" } else { "; open episodes restart, since their state cannot be restored" };
        info!("resuming from the checkpoint at step {}{rest}", checkpoint.progress.step);
        Ok(())
    }

    /// Stores all that a run needs beside its checkpoints. Returns what has been decided for the user.
    fn store(&self, job: &Job, folder: &RunFolder) -> Result<Remarks> {
        job.choices().try_for_each(|choice| folder.store_plugin(&choice.plugin))?;
        job.choices().try_for_each(|choice| crate::config::pickles::store(choice, folder))?;
        let remarks = spaces::remarks(job, &self.trainer);
        folder.write(RunFolder::SPACES, spaces::document(job, &remarks).as_bytes())?;
        folder.write(RunFolder::CONFIG, Config::text_to_store(job, folder.path()).as_bytes())?;
        Ok(remarks)
    }

    /// Logs a run's first lines, which say what is about to happen.
    fn announce(&self, job: &Job, folder: &RunFolder, remarks: &Remarks) {
        let [algorithm, env] = [&job.algorithm, &job.env.choice].map(Choice::name);
        let policies =
            job.trainees.iter().map(|own| own.prefix.clone() + &own.policies.default.plugin.description.name);
        let (policies, parameters) = (Vec::from_iter(policies).join(", "), brief(self.trainer.parameters() as f64));
        info!("device: {}", self.device);
        if let Some(reason) = &self.reason {
            info!("  because {reason}; `--device` overrules this");
        }
        let on = match job.algorithm.plugin.description.can("offline") {
            true if job.env.choice.plugin.is_absent() => "a data set".into(),
            true => format!("a data set, and evaluating in {env}"),
            false => format!("{} x {env}", job.settings.run.envs),
        };
        info!("training {policies} ({parameters} parameters) with {algorithm} on {on}");
        for (list, choices) in Resolved(job, Spelling::Named).lists() {
            let names = Vec::from_iter(choices.into_iter().map(Choice::name));
            info!("  {list}: {}", if names.is_empty() { "none".into() } else { names.join(", ") });
        }
        spaces::describe(&job.env.spec).iter().chain(&remarks.decisions).for_each(|line| info!("  {line}"));
        job.sandbox.runtime.warn_once(&remarks.warnings);
        info!("writing to {}", folder.shown().display());
    }

    /// Keeps the work of a run whose folder has been deleted, in a new folder beside it. Adds that to the error.
    fn rescue(&mut self, job: &Job, lost: &RunFolder, error: Error) -> Error {
        let mut name = lost.shown().components().as_path().as_os_str().to_owned();
        name.push("-rescued");
        let path = free_folder(Path::new(&name));
        let saved =
            RunFolder::create(&path).and_then(|folder| self.trainer.begin(&folder).and(self.store(job, &folder)));
        error.help(match saved {
            Ok(_) => format!("its latest weights are saved; go on with `sandlot resume {}`", shell_path(&path)),
            Err(problem) => format!("nor could it be saved elsewhere: {problem}"),
        })
    }
}

impl Session {
    /// Prepares a new run. Its folder is made last, so a config that is refused leaves nothing behind.
    pub fn begin(mut config: Config, registry: &Registry, run: NewRun, options: SessionOptions) -> Result<Self> {
        config.clustered = options.listener.is_some();
        let at_flag = |error: Error| error.at(format!("--init {}", run.init.unwrap_or_default()));
        let earlier = run.init.map(Init::load).transpose().map_err(at_flag)?;
        config.init_defaults = earlier.as_ref().map(Init::defaults);
        let job = config.job(registry)?;
        run.out.map(RunFolder::check_free).transpose()?;

        let mut attempt = Attempt::new(&job, options.listener.as_ref(), earlier.is_some(), None)
            .map_err(|error| config.locate(error))?;
        attempt.read_data(&job, &config, registry)?;
        if let Some(earlier) = earlier {
            earlier.apply(&job, &mut attempt.trainer, registry).map_err(at_flag)?;
        }
        let folder = RunFolder::create(&run.out.map_or_else(|| new_folder(&config.run_name(&job)), Path::to_owned))?;
        config.keep_data(&job, &folder)?;
        Ok(Self::new(Next::Store { is_new: true }, Some(attempt), job, folder, options))
    }

    /// Prepares to go on from a checkpoint. `config` is usually the run's own, from [`Config::of_run`], with overrides.
    /// A run that is already over is left as it is, and the first step gives its summary.
    pub fn resume(mut config: Config, registry: &Registry, from: Resumption, options: SessionOptions) -> Result<Self> {
        config.clustered = options.listener.is_some();
        let folder = RunFolder::open(from.folder)?;
        let (job, mut checkpoint) = (config.job(registry)?, Checkpoints::of(from.folder).load(from.which)?);
        config.apply_changes(&job, &mut checkpoint.progress)?;
        let lost_best = checkpoint.progress.rescore(job.scoring());
        if let Some(summary) = Summary::if_over(&job, &checkpoint) {
            let cure = match summary.ending {
                Ending::Score => "change `eval.stop_at`",
                Ending::Stage => "change `--steps`, or a setting in `[[stages]]`",
                Ending::Steps | Ending::Interrupted => "raise `--steps`",
            };
            let (step, stopped) = (summary.progress.step, summary.progress.stopped.as_ref());
            let reason = stopped.map(|reason| format!(" ({reason})")).unwrap_or_default();
            info!("the run is already over at step {step}{reason}, and is left as it is; to go on, {cure}");
            // A scheduler may have started the whole job again, and its other nodes would wait for a leader.
            if let Some(listener) = &options.listener {
                listener.bind(&job, "").map(|(hub, _runtime)| hub.turn_away())?;
            }
            let session = Self::new(Next::Summarise(summary.into()), None, job, folder, options);
            return Ok(Self { loaded: checkpoint.progress, ..session });
        }

        let mut attempt = Attempt::new(&job, options.listener.as_ref(), true, Some(&checkpoint.progress.device))
            .map_err(|error| config.locate(error))?;
        if lost_best {
            info!("evaluations are now scored otherwise, so the search for the best checkpoint starts again");
        }
        // A replay that a data set has filled is in the checkpoint.
        if job.algorithm.plugin.description.can("offline") {
            attempt.read_data(&job, &config, registry)?;
        } else if config.has_flag_in("data") {
            return Err(Error::new("a data set fills a replay only at the start of a run")
                .help("start a new run from this one with `--init`"));
        }
        attempt.restore(&checkpoint)?;
        config.keep_data(&job, &folder)?;
        drop(checkpoint);
        if let Some(donor) = from.donor {
            attempt.trainer.adopt(&Checkpoints::of(donor).load(Which::Last)?)?;
        }
        Ok(Self::new(Next::Store { is_new: false }, Some(attempt), job, folder, options))
    }

    fn new(next: Next, attempt: Option<Attempt>, job: Job, folder: RunFolder, options: SessionOptions) -> Self {
        let (loaded, rows, lost_learners) = Default::default();
        Self {
            next,
            attempt,
            job,
            folder,
            options,
            loaded,
            rows,
            lost_learners,
            failed_by_stop: false,
            is_steered: false,
        }
    }

    /// Does the next piece of work, and gives the summary once the run is over and saved.
    ///
    /// The first call stores the run, waits for a cluster's nodes and starts the actors. Each later call makes an update,
    /// with the logging, evaluation and checkpoint that fall due. After an error, what could be saved has been saved.
    pub fn step(&mut self) -> Result<Option<Summary>> {
        self.rows.clear();
        let Some(attempt) = &mut self.attempt else {
            return match std::mem::replace(&mut self.next, Next::Nothing) {
                Next::Summarise(summary) => Ok(Some(*summary)),
                _ => Err(ended()),
            };
        };
        let outcome = match &mut self.next {
            Next::Update { training, .. } => {
                let outcome = training.step(&mut attempt.trainer);
                self.rows.extend_from_slice(training.rows());
                outcome
            }
            &mut Next::Store { is_new } => {
                self.next = Next::Nothing;
                if is_new {
                    attempt.trainer.begin(&self.folder)?;
                }
                attempt.announce(&self.job, &self.folder, &attempt.store(&self.job, &self.folder)?);
                self.start().map(|()| None)
            }
            Next::Restart => self.start().map(|()| None),
            Next::Summarise(_) | Next::Nothing => return Err(ended()),
        };
        outcome.transpose().map_or(Ok(None), |outcome| self.finish(outcome))
    }

    /// Waits for a cluster's nodes, and starts the training loop.
    fn start(&mut self) -> Result<()> {
        let (attempt, SessionOptions { stop, listener, .. }) =
            (self.attempt.as_mut().ok_or_else(ended)?, &mut self.options);
        if let (Some((hub, _)), Some(listener)) = (&attempt.hub, listener) {
            // If the system has chosen the port, a later attempt must listen at the same one.
            listener.address = hub.address().unwrap_or(listener.address);
            info!("listening on {}", listener.address);
            hub.gather(Resolved(&self.job, Spelling::Stored).to_string(), stop)?;
        }
        let has_servers = self.job.choices().any(|choice| choice.plugin.is_program());
        let _status = has_servers.then(|| StatusWriter::start(self.folder.clone()));
        attempt.trainer.is_steered = self.is_steered;
        let training = Training::start(&mut attempt.trainer, &self.folder, stop.clone())?.into();
        self.next = Next::Update { training, _status };
        Ok(())
    }

    /// Ends the training loop. That ends the session too, unless a cluster can go on without a learner that it has lost.
    fn finish(&mut self, outcome: Result<Summary>) -> Result<Option<Summary>> {
        self.next = Next::Nothing;
        let (attempt, stopped) = (self.attempt.as_mut().ok_or_else(ended)?, self.options.stop.load(Ordering::SeqCst));
        if let Some((hub, _)) = &attempt.hub {
            let lost_learner = outcome.is_err() && hub.has_lost_learner() && !stopped;
            let again = lost_learner && self.lost_learners.spend(self.job.sandbox.limits.restarts).is_some();
            let nodes_wait = again || stopped && !self.options.dismiss_nodes.load(Ordering::SeqCst);
            hub.close((!nodes_wait).then(|| outcome.as_ref().err().map(|error| error.message.clone())));
            if again {
                return self.go_back().map(|()| None);
            } else if lost_learner {
                return outcome.map(Some).map_err(|error| error.kind(ErrorKind::Network));
            }
        }
        self.folder.check_held().map_err(|error| attempt.rescue(&self.job, &self.folder, error))?;
        self.failed_by_stop =
            stopped && outcome.as_ref().is_err_and(|error| attempt.hub.is_some() || error.kind == ErrorKind::Trap);
        outcome.map(Some)
    }

    /// Loads the last checkpoint into a new attempt, since the update in which a learner was lost is only half made.
    fn go_back(&mut self) -> Result<()> {
        warn!("going back to the last checkpoint, and waiting for a new learner");
        // The old attempt must free its port and its devices first.
        self.attempt = None;
        let checkpoint = Checkpoints::of(self.folder.path()).load(Which::Last)?;
        let mut attempt =
            Attempt::new(&self.job, self.options.listener.as_ref(), true, Some(&checkpoint.progress.device))?;
        attempt.restore(&checkpoint)?;
        (self.attempt, self.next) = (Some(attempt), Next::Restart);
        Ok(())
    }

    /// Gives a live option, such as `algorithm.lr`, a value in place of its schedule. Checkpoints keep the value.
    pub fn set_option(&mut self, key: &str, value: f64) -> Result<()> {
        let attempt = self.attempt.as_mut().filter(|_| !matches!(self.next, Next::Nothing));
        attempt.ok_or_else(ended)?.trainer.set_option(key, value)
    }

    /// Fails where [`Session::set_option`] would refuse a key or a value. This also works once the session has ended.
    pub fn check_option(&self, key: &str, value: f64) -> Result<()> {
        self.attempt.as_ref().ok_or_else(ended)?.trainer.check_option(key, value)
    }

    /// How far the run has come.
    pub fn progress(&self) -> &Progress {
        self.attempt.as_ref().map_or(&self.loaded, |attempt| attempt.trainer.progress())
    }

    /// The rows that the last step has added to `metrics.jsonl`.
    pub fn rows(&self) -> &[Map<String, Value>] {
        &self.rows
    }

    /// A sentence for each likely reason that the run has learned badly; none for a healthy run.
    pub fn hints(&self, summary: &Summary) -> Vec<String> {
        hints::find(&self.job, summary, self.folder.path())
    }

    /// The resolved config.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The run's folder, as the user would name it now.
    pub fn folder(&self) -> PathBuf {
        self.folder.shown()
    }

    /// Whether the next step makes an update. It does not at the start, nor while a cluster waits for a new learner.
    pub fn is_training(&self) -> bool {
        matches!(self.next, Next::Update { .. })
    }

    /// Whether nothing is left to train, because the session has ended or the run was over before it began.
    pub fn is_over(&self) -> bool {
        matches!(self.next, Next::Summarise(_) | Next::Nothing)
    }

    /// Whether the error of the last step came of the request to stop: the same signal may have ended a server or a
    /// cluster's other nodes first. The run has then not failed, and can be resumed from its last checkpoint.
    pub fn failed_by_stop(&self) -> bool {
        self.failed_by_stop
    }
}

fn ended() -> Error {
    Error::new("the session has ended").help("resume the run to go on")
}
