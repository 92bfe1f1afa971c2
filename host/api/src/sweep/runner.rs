//! Runs the trials as processes, so that one's failure is its own. Each stops when its stdin closes, so none outlives the sweep.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use sandlot_contract::{Result, printable};
use sandlot_train::{Checkpoints, RunFolder};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{Sweep, TrialRun};
use crate::files::path_flag;
use crate::wording::score;

const POLL: Duration = Duration::from_millis(10);
/// How often a run that a signal has stopped is started again, before it counts as failed.
const MAX_RESTARTS: u32 = 10;

impl Sweep<'_> {
    /// Trains each run that has no outcome to its end, or up to `steps`. Returns early if the sweep is asked to stop.
    pub(super) fn run_all(&mut self, steps: Option<u64>) -> Result<()> {
        let mut waiting =
            Vec::from_iter((0..self.state.runs.len()).rev().filter(|&index| self.state.runs[index].outcome.is_none()));
        let (mut running, mut restarts) = (Vec::<(usize, Child)>::new(), vec![0; self.state.runs.len()]);
        while !running.is_empty() || !waiting.is_empty() && !self.is_stopped() {
            if self.is_stopped() {
                running.iter_mut().for_each(|(_, child)| child.stdin = None);
            } else if let Some(index) = waiting.pop_if(|_| running.len() < self.jobs) {
                self.folder.check_held()?;
                match self.start(&self.state.runs[index], steps) {
                    Ok(Some(child)) => running.push((index, child)),
                    Ok(None) => waiting.insert(0, index),
                    Err(error) => self.conclude(index, json!({ "error": format!("cannot start it: {error}") }))?,
                }
            }
            std::thread::sleep(POLL);
            for (index, child) in
                Vec::from_iter(running.extract_if(.., |(_, child)| !matches!(child.try_wait(), Ok(None))))
            {
                match child.wait_with_output() {
                    Ok(done) if done.status.success() => {
                        self.conclude(index, serde_json::from_slice(&done.stdout).unwrap_or_default())?
                    }
                    _ if self.is_stopped() => {}
                    Ok(done) if done.status.code().is_none_or(|code| code > 128) && restarts[index] < MAX_RESTARTS => {
                        restarts[index] += 1;
                        waiting.push(index);
                    }
                    done => {
                        let status = done.map_or_else(|error| error.to_string(), |done| done.status.to_string());
                        self.conclude(
                            index,
                            json!({ "error": self.last_error(&self.state.runs[index]).unwrap_or(status) }),
                        )?;
                    }
                }
            }
        }
        Ok(())
    }

    fn log(&self, run: &TrialRun) -> PathBuf {
        self.path(run).with_extension("log")
    }

    /// Starts a run's process, unless one from an earlier sweep that was killed is still saving the run.
    fn start(&self, run: &TrialRun, steps: Option<u64>) -> std::io::Result<Option<Child>> {
        std::fs::create_dir_all(self.folder.path().join(&run.trial))?;
        // The process inherits the lock with its stderr, and so holds it from before its start until its end.
        let log = File::options().create(true).append(true).open(self.log(run))?;
        match log.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let (mut command, folder) = (Command::new(&self.program), self.path(run));
        command
            .arg("train")
            .args(&self.state.plan.recipe)
            .args(["--trial", "--json", &format!("--seed={}", run.seed)])
            .arg(path_flag("out", &folder));
        command.args(self.state.assignments(&run.settings).iter().map(|assignment| format!("--set={assignment}")));
        for (source, plugin) in &self.pinned {
            command
                .arg("--pin")
                .arg(source)
                .arg(Path::new(".").join(self.folder.shown()).join(RunFolder::plugin_path(plugin)));
        }
        command.args(steps.map(|steps| format!("--steps={steps}")));
        if run.adopts_at.is_some()
            && Checkpoints::of(&folder).steps().is_ok_and(|all| all.first().copied() <= run.adopts_at)
        {
            command.arg(path_flag("adopt", &self.loan(run)));
        }
        // Ctrl-C must reach the sweep alone: a run that gets it twice does not save.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().map(Some)
    }

    fn last_error(&self, run: &TrialRun) -> Option<String> {
        let log = std::fs::read_to_string(self.log(run)).ok()?;
        let line = log
            .lines()
            .rev()
            .take_while(|line| !line.starts_with("device: "))
            .find_map(|line| line.strip_prefix("error: "))?;
        Some(printable(line))
    }

    fn conclude(&mut self, index: usize, outcome: Value) -> Result<()> {
        self.state.runs[index].outcome = Some(outcome);
        let (run, all) = (&self.state.runs[index], &self.state.runs);
        let place =
            format!("[{}/{}] {}", all.iter().filter(|run| run.outcome.is_some()).count(), all.len(), run.name());
        match run.error() {
            Some(error) => warn!("{place} has failed: {error}; see {}", self.log(run).display()),
            None if self.state.plan.population.is_none() => {
                info!("{place}: {}", score(run.score().unwrap_or(f64::NAN)))
            }
            None => {}
        }
        self.save()
    }
}
