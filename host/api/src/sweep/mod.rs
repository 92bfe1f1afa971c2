//! Trains many settings side by side, each with several seeds, and ranks them.
//!
//! Call [`Sweep::open`], and then [`Sweep::run`]. A sweep that was stopped goes on when it is opened with the same file.

mod plan;
mod population;
mod preview;
mod ranking;
mod runner;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandlot_contract::{Error, Result};
use sandlot_sandbox::Plugin;
use sandlot_train::{Job, RunFolder, read_file};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::plan::{Settings, SweepPlan};
pub use self::population::Handover;
pub use self::ranking::Ranking;
use crate::config::Config;
use crate::device;
use crate::registry::Registry;

/// The file in a sweep's folder that holds its [`State`].
const STATE: &str = "sweep.json";
const FORMAT: u64 = 1;

/// One trial with one seed.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct TrialRun {
    trial: String,
    seed: u64,
    /// The values of the varied keys. In a population they change from round to round.
    settings: Settings,
    /// What `train --json` printed at the end of the running round, or an object with an `error`.
    outcome: Option<Value>,
    /// The step at which the run was lent a better run's weights. It has taken them over once it has a later checkpoint.
    adopts_at: Option<u64>,
}

/// All that a stopped sweep needs to go on.
#[derive(Debug, Serialize, Deserialize)]
struct State {
    format: u64,
    plan: SweepPlan,
    overrides: Vec<String>,
    /// The SHA-256 of each of the user's files that the trials depend on.
    sources: BTreeMap<String, String>,
    runs: Vec<TrialRun>,
    /// The rounds that a population has finished.
    round: u64,
    lineage: Vec<Handover>,
}

/// Which sweep to run, and how.
pub struct SweepOptions<'a> {
    /// The sweep's TOML file.
    pub file: &'a Path,
    /// The sweep's folder. Without one, it is under `runs` and named after the file.
    pub out: Option<PathBuf>,
    /// `KEY=VALUE` for the config of every trial.
    pub overrides: &'a [String],
    /// The runs at a time. Without a number, as many as the cores allow.
    pub jobs: Option<usize>,
    /// The `sandlot` binary, which trains each run in a process of its own.
    pub program: PathBuf,
    /// Once this is set, every run saves a checkpoint and the sweep ends.
    pub stop: Arc<AtomicBool>,
}

/// A sweep that has been checked, and that holds the lock on its folder.
pub struct Sweep<'a> {
    state: State,
    /// The user may rename or delete it, so its path is looked up anew for each use.
    folder: RunFolder,
    registry: &'a Registry,
    /// The resolved config of the first trial that can be run.
    job: Job,
    /// The plugin that each source folder gave at the start. Every trial uses that, even if the folder is edited meanwhile.
    pinned: Vec<(PathBuf, Arc<Plugin>)>,
    jobs: usize,
    program: PathBuf,
    stop: Arc<AtomicBool>,
}

impl TrialRun {
    fn name(&self) -> String {
        format!("{}/seed-{}", self.trial, self.seed)
    }

    fn score(&self) -> Option<f64> {
        self.outcome.as_ref()?["score"].as_f64()
    }

    fn ending(&self) -> Option<&str> {
        self.outcome.as_ref()?["ending"].as_str()
    }

    /// Whether the run has reached `eval.stop_at`, or a stage has stopped it.
    fn is_done(&self) -> bool {
        matches!(self.ending(), Some("score" | "stage"))
    }

    fn error(&self) -> Option<&str> {
        self.outcome.as_ref()?["error"].as_str()
    }
}

impl State {
    /// `KEY=VALUE` for all that a trial sets. Runs go side by side, so each has one thread unless the sweep says otherwise.
    fn assignments(&self, settings: &Settings) -> Vec<String> {
        let written = |(key, value): (&String, &Value)| {
            format!("{key}={}", toml::Value::try_from(value).map_or(value.to_string(), |value| value.to_string()))
        };
        let shared = ["run.threads=1".into()].into_iter().chain(self.plan.shared.iter().map(written));
        shared.chain(self.overrides.iter().cloned()).chain(settings.iter().map(written)).collect()
    }

    fn job(&self, settings: &Settings, registry: &Registry) -> Result<Job> {
        let mut config = Config::recipe(&registry.builtins, self.plan.recipe.as_deref())?;
        config.set(&self.assignments(settings))?;
        config.job(registry)
    }

    fn read(out: &Path) -> Result<Option<Self>> {
        let Ok(bytes) = read_file(&out.join(STATE)) else { return Ok(None) };
        let state = serde_json::from_slice::<Self>(&bytes).ok().filter(|state| state.format == FORMAT);
        state
            .map(Some)
            .ok_or_else(|| Error::new(format!("{} is damaged, or from a later Sandlot", out.join(STATE).display())))
    }
}

/// Whether a folder is a sweep's.
pub fn is_in(folder: &Path) -> bool {
    folder.join(STATE).is_file()
}

/// Each handover of weights in the sweep in a folder. Only a population has any.
pub fn lineage(out: &Path) -> Vec<Handover> {
    State::read(out).ok().flatten().map(|state| state.lineage).unwrap_or_default()
}

impl<'a> Sweep<'a> {
    /// Checks the sweep's file and its trials, and locks its folder. Whatever can be refused is refused here.
    pub fn open(options: SweepOptions, registry: &'a Registry) -> Result<Self> {
        let SweepOptions { file, out, overrides, jobs, program, stop } = options;
        let (plan, overrides) = (SweepPlan::read(file, overrides, registry)?, overrides.to_vec());
        let out = out.unwrap_or_else(|| Path::new("runs").join(file.file_stem().unwrap_or_default()));
        let each = plan.trials.iter().flat_map(|trial| plan.seeds.iter().map(move |&seed| (trial.clone(), seed)));
        let runs = each
            .map(|(trial, seed)| TrialRun {
                trial: trial.name,
                seed,
                settings: trial.settings,
                outcome: None,
                adopts_at: None,
            })
            .collect();
        let mut fresh =
            State { format: FORMAT, plan, overrides, sources: BTreeMap::new(), runs, round: 0, lineage: Vec::new() };
        let job = fresh.preview(registry)?;

        RunFolder::check_free(&out)?;
        let folder = RunFolder::create(&out)?;
        let mut state = match State::read(&out)? {
            Some(state) if (&state.plan, &state.overrides) == (&fresh.plan, &fresh.overrides) => {
                let changed =
                    state.sources.iter().find(|(path, hash)| fresh.sources.get(*path).is_some_and(|now| now != *hash));
                if let Some((path, _)) = changed {
                    let message = format!("{path} has changed since the sweep in {} began", out.display());
                    return Err(Error::new(message).help("change it back, or choose another `--out`"));
                }
                state
            }
            None if fresh.runs.iter().all(|run| !out.join(run.name()).exists()) => fresh,
            _ => {
                return Err(Error::new(format!("{} holds another sweep", out.display())).help("choose another `--out`"));
            }
        };
        // What has failed gets another try.
        state.runs.iter_mut().filter(|run| run.error().is_some()).for_each(|run| run.outcome = None);
        let jobs = jobs.unwrap_or_else(|| device::cores() / device::threads(&job.settings.run)).max(1);
        let pinned = registry.source_folders();
        pinned.iter().try_for_each(|(_, plugin)| folder.store_plugin(plugin))?;
        Ok(Self { state, folder, registry, job, pinned, jobs, program, stop })
    }

    /// Trains every run, writes `results.csv` and gives the ranking. Gives nothing if it has been asked to stop.
    pub fn run(mut self) -> Result<Option<Ranking>> {
        let (runs, trials) = (self.state.runs.len(), self.state.plan.trials.len());
        tracing::info!("{runs} runs of {trials} trials, {} at a time, in {}", self.jobs, self.folder.shown().display());
        self.save()?;
        match self.state.plan.population.clone() {
            Some(population) => self.evolve(&population),
            None => self.run_all(None),
        }?;
        (!self.is_stopped()).then(|| self.rank()).transpose()
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::SeqCst)
    }

    fn save(&self) -> Result<()> {
        self.folder.retry(|| self.folder.write(STATE, &serde_json::to_vec_pretty(&self.state).unwrap_or_default()))
    }

    /// Where a run's folder is now. Check that the sweep's folder is still held before writing there.
    fn path(&self, run: &TrialRun) -> PathBuf {
        self.folder.shown().join(run.name())
    }

    /// The folder that holds the checkpoint that a run has been lent.
    fn loan(&self, run: &TrialRun) -> PathBuf {
        self.path(run).with_extension("loan")
    }
}
