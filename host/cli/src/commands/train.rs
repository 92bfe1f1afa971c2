//! `train` and `resume`.

use sandlot_api::agent::checkpoint_of;
use sandlot_api::cluster::Listener;
use sandlot_api::config::OPPONENTS;
use sandlot_api::{Config, NewRun, Registry, Resumption, Session, SessionOptions};
use sandlot_contract::Result;
use sandlot_train::{Ending, RunFolder, Summary, Which};

use crate::args::{Listen, Resume, Train};
use crate::exit::{Exit, Outcome};
use crate::progress::Meter;
use crate::signals::Signals;
use crate::summary::{describe, report, suggest_next};

/// What `resume` may change. The networks and their preprocessing must stay as every checkpoint of the run has them.
const CHANGEABLE: [&str; 14] = [
    "run",
    "data",
    "env",
    "wrappers",
    "algorithm",
    "stages",
    OPPONENTS,
    "self_play",
    "pipeline",
    "cluster",
    "eval",
    "checkpoint",
    "limits",
    "folders",
];

pub fn train(args: &Train, registry: &Registry, json: bool) -> Outcome {
    let signals = Signals::default();
    run_session(begin(args, registry, &signals)?, &signals, args.trial, json)
}

/// The session that `train` asks for.
pub fn begin(args: &Train, registry: &Registry, signals: &Signals) -> Result<Session> {
    let (options, config) = (session_options(signals, listener(&args.listen)?), args.recipe.config(registry)?);
    match args.out.as_deref().filter(|out| args.trial && out.join(RunFolder::CONFIG).exists()) {
        Some(folder) => {
            let from = Resumption { folder, which: Which::Last, donor: args.adopt.as_deref() };
            Session::resume(config, registry, from, options)
        }
        None => {
            Session::begin(config, registry, NewRun { out: args.out.as_deref(), init: args.init.as_deref() }, options)
        }
    }
}

pub fn resume(args: &Resume, registry: &Registry, json: bool) -> Outcome {
    let signals = Signals::default();
    run_session(reopen(args, registry, &signals)?, &signals, false, json)
}

/// The session that `resume` asks for.
pub fn reopen(args: &Resume, registry: &Registry, signals: &Signals) -> Result<Session> {
    let (folder, which) = checkpoint_of(&args.run)?;
    Config::check_flags(&args.overrides.set, "resume", &CHANGEABLE)?;
    let mut config = Config::of_run(&folder)?;
    config.set(&args.overrides.set)?;
    config.flag("run.steps", args.steps.as_deref())?;
    config.flag("run.device", args.device.as_deref())?;
    let (from, options) =
        (Resumption { folder: &folder, which, donor: None }, session_options(signals, listener(&args.listen)?));
    Session::resume(config, registry, from, options)
}

fn listener(Listen { listen, secret, spool }: &Listen) -> Result<Option<Listener>> {
    listen
        .as_ref()
        .zip(secret.as_ref())
        .map(|(listen, secret)| Listener::new(listen, secret, spool.clone()))
        .transpose()
}

/// Lets signals stop a session. Only Ctrl-C ends a whole cluster: a scheduler's SIGTERM may be followed by a new leader.
pub fn session_options(signals: &Signals, listener: Option<Listener>) -> SessionOptions {
    SessionOptions { stop: signals.stop.clone(), listener, dismiss_nodes: signals.interrupted.clone() }
}

/// Steps a session to its end, and prints what it came to. If `tied`, it also stops when stdin closes.
pub fn run_session(mut session: Session, signals: &Signals, tied: bool, json: bool) -> Outcome {
    let trains = !session.is_over();
    if trains {
        signals.listen(tied)?;
    }
    let summary = show_progress(&mut session).map_err(|error| {
        if !session.failed_by_stop() {
            return Exit::Failed(error);
        }
        tracing::info!("stopped: {error}; the last checkpoint is in {}", session.folder().display());
        Exit::Signal(signals.number())
    })?;
    let (hints, folder) = (session.hints(&summary), session.folder());
    if trains {
        describe(&summary, &hints, session.job());
        suggest_next(&summary, session.job(), &folder);
    }
    let reported = report(&summary, &hints, &folder, json);
    if summary.ending == Ending::Interrupted { Err(Exit::Signal(signals.number())) } else { reported }
}

/// Steps a session to its end behind a progress meter, which starts anew if a cluster goes back to a checkpoint.
fn show_progress(session: &mut Session) -> Result<Summary> {
    let mut meter = None::<Meter>;
    loop {
        let (summary, progress) = (session.step()?, session.progress());
        match &mut meter {
            Some(meter) if session.is_training() || summary.is_some() => meter.show(progress),
            _ => meter = session.is_training().then(|| Meter::start(progress.step, session.job().settings.run.steps)),
        }
        if let Some(summary) = summary {
            return Ok(summary);
        }
    }
}
