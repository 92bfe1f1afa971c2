//! `drive`: the commands that the Python package runs, in lines of JSON. Each ends once its stdin closes.
//!
//! The last line is the command's result, as `--json` has it, or `{"error": {...}}`. Before that, `train` and `resume`
//! send these, each with the run's folder under `run`:
//!
//! | Line | When | Answer |
//! |---|---|---|
//! | `{"progress": {...}}` | Once the run is stored, and then a few times a second | None |
//! | `{"rows": [...]}` | With `--rows`, after each step that has logged some | `{"set": {KEY: NUMBER}}` |
//!
//! Training waits for the answer, so that it takes effect at the same step in every run. `{"stop": true}` may be sent at
//! any time, also as an answer. The run then saves and ends, and sends no more rows.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use sandlot_api::agent::checkpoint_of;
use sandlot_api::config::key_for;
use sandlot_api::files::Vacancy;
use sandlot_api::{Config, Registry, Session, predict};
use sandlot_contract::{Error, ErrorKind};
use sandlot_train::{Checkpoints, Ending, Which};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{eval, export, train};
use crate::args::{Drive, Driven};
use crate::console::print;
use crate::exit::{Exit, Outcome};
use crate::signals::{GRACE, Signals};
use crate::summary;

/// The least time between two reports of progress.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// The line that reports an error to the Python package.
pub fn error_json(Error { message, key, place, help, kind }: &Error) -> Value {
    let kind = format!("{kind:?}").to_lowercase();
    json!({ "error": { "kind": kind, "message": message, "key": key, "place": place, "help": help } })
}

pub fn run(args: &Drive, registry: &Registry) -> Outcome {
    let Err(exit) = carry_out(args, registry) else { return Ok(()) };
    match exit {
        Exit::Refused(error) | Exit::Failed(error) => print(error_json(&error)),
        other => Err(other),
    }
}

fn carry_out(args: &Drive, registry: &Registry) -> Outcome {
    let signals = Signals::default();
    let caller = Caller::listen(signals.stop.clone())?;
    let (vacancy, mut session) = match &args.task {
        Driven::Train(args) => (Some(Vacancy::at(args.out.as_deref())), train::begin(args, registry, &signals)?),
        Driven::Resume(args) => (None, train::reopen(args, registry, &signals)?),
        Driven::Eval(args) => return eval::run(args, registry, true),
        Driven::Export(args) => return export::run(args, registry, true),
        Driven::Describe { run, group } => return describe(run, group.as_deref()),
        Driven::Key { name } => return print(json!({ "key": key_for(name) })),
    };
    signals.listen(false)?;
    session.is_steered = args.rows;
    match (step_to_end(&mut session, &caller, &signals, args.rows), vacancy) {
        (Err(Exit::Failed(error)), Some(vacancy)) => Err(Exit::Failed(take_back(session, vacancy, error))),
        (outcome, _) => outcome,
    }
}

/// Removes a new run that has broken a contract before its first update, as with a wrong shape from the environment's
/// `step`. That is as good as a refusal. A run in which an environment has crashed is kept, for its log of calls.
fn take_back(session: Session, vacancy: Vacancy, error: Error) -> Error {
    let has_crashed = session.job().sandbox.restarts.load(Ordering::Relaxed) > 0;
    if error.kind != ErrorKind::Contract || session.progress().step > 0 || has_crashed {
        return error;
    }
    let folder = session.folder();
    drop(session);
    let is_gone = vacancy.restore(&folder);
    // Advice that points into the folder, at a log to replay, is of no use without it.
    Error { help: error.help.filter(|help| !is_gone || !help.contains(&*folder.to_string_lossy())), ..error }
}

/// A line from the caller.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Answer {
    stop: bool,
    /// New values for live options.
    set: BTreeMap<String, f64>,
}

/// The process at the other end of stdin.
struct Caller {
    answers: Receiver<Answer>,
    /// Set once there is a run that must be saved. Until then, a stop ends the process at once.
    has_run: Arc<AtomicBool>,
    /// Set if the stop has come from the caller, and not from a signal.
    has_stopped: Arc<AtomicBool>,
}

impl Caller {
    /// Starts to read stdin. Its end counts as a stop, and so does a line that makes no sense.
    fn listen(stop: Arc<AtomicBool>) -> sandlot_contract::Result<Self> {
        let (sender, answers) = sync_channel(1);
        let caller = Self { answers, has_run: Arc::default(), has_stopped: Arc::default() };
        let (has_run, has_stopped) = (caller.has_run.clone(), caller.has_stopped.clone());
        let read = move || {
            let mut lines = std::io::stdin().lock().lines().map_while(Result::ok);
            let parsed = lines.by_ref().map_while(|line| serde_json::from_str::<Answer>(&line).ok());
            _ = parsed.take_while(|answer| !answer.stop).try_for_each(|answer| sender.send(answer));
            has_stopped.store(true, Ordering::SeqCst);
            stop.store(true, Ordering::SeqCst);
            drop(sender);
            if has_run.load(Ordering::SeqCst) {
                // A caller that is still there may wait for as long as it likes.
                lines.for_each(drop);
                std::thread::sleep(GRACE);
            }
            std::process::exit(128 + libc::SIGTERM);
        };
        let spawned = std::thread::Builder::new().name("stdin".into()).spawn(read);
        spawned.map(|_| caller).map_err(|error| Error::new(format!("cannot start a thread: {error}")))
    }

    /// Waits for the answer to some rows. There is none if the run has been asked to stop.
    fn answer(&self, signals: &Signals) -> Option<Answer> {
        std::iter::from_fn(|| (!signals.caught()).then(|| self.answers.recv_timeout(REPORT_EVERY))).find_map(Result::ok)
    }
}

/// Steps a session until it is over and saved. Writes to the caller may fail meanwhile, since a run whose caller has
/// died must still be saved.
fn step_to_end(session: &mut Session, caller: &Caller, signals: &Signals, sends_rows: bool) -> Outcome {
    caller.has_run.store(true, Ordering::SeqCst);
    let trains = !session.is_over();
    let (mut reported, mut score, mut refusal) = (None::<Instant>, None, None);
    let summary = loop {
        let summary = session.step().map_err(Exit::Failed)?;
        let progress = session.progress();
        score = progress.score.or(score);
        if trains && (summary.is_some() || reported.is_none_or(|time| time.elapsed() >= REPORT_EVERY)) {
            reported = Some(Instant::now());
            let (total, mean_return) = (session.job().settings.run.steps, progress.mean_return());
            let progress = json!({ "step": progress.step, "total": total, "mean_return": mean_return, "score": score });
            _ = print(json!({ "progress": progress, "last": summary.is_some(), "run": session.folder().to_str() }));
        }
        if sends_rows && !session.rows().is_empty() && !signals.caught() {
            _ = print(json!({ "rows": session.rows(), "run": session.folder().to_str() }));
            let options = caller.answer(signals).unwrap_or_default().set;
            // After the last update there is nothing left to set, but a wrong key is still a mistake.
            let outcome = options.iter().try_for_each(|(key, &value)| {
                if summary.is_some() { session.check_option(key, value) } else { session.set_option(key, value) }
            });
            if let Err(error) = outcome {
                refusal = Some(error.during("the callback's result"));
                signals.stop.store(true, Ordering::SeqCst);
            }
        }
        if let Some(summary) = summary {
            break summary;
        }
    };
    if let Some(error) = refusal {
        return Err(Exit::Failed(error));
    }
    if summary.ending == Ending::Interrupted && !caller.has_stopped.load(Ordering::SeqCst) {
        let message = format!("signal {} has stopped the run at step {}", signals.number(), summary.progress.step);
        return Err(Exit::Failed(Error::new(message).kind(ErrorKind::Trap)));
    }
    let hints = session.hints(&summary);
    if trains {
        summary::describe(&summary, &hints, session.job());
    }
    summary::report(&summary, &hints, &session.folder(), true)
}

/// Prints a checkpoint's run, its step and its settings. `suffix` names the same checkpoint after the run's folder.
fn describe(run: &str, group: Option<&str>) -> Outcome {
    let (folder, which) = checkpoint_of(run)?;
    Config::of_run(&folder)?;
    group.map_or(Ok(()), |group| predict::check_group(&folder, group))?;
    let progress = Checkpoints::of(&folder).load(which)?.progress;
    let suffix = match which {
        Which::Last => String::new(),
        Which::Best => "@best".into(),
        Which::Step(step) => format!("@{step}"),
    };
    print(json!({ "run": folder.to_str(), "suffix": suffix, "step": progress.step, "settings": progress.settings }))
}
