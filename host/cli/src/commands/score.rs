//! The hidden `score`, which serves the Python package's `evaluate`: it plays an evaluation's episodes with actions that
//! it asks for on stdin and stdout.
//!
//! It writes lines of JSON. The first has the `groups` with their spaces. Each turn is then a line with a `group` and a
//! number of `rows`, followed by the input columns of [`Heuristic::act`], and is answered with the action's columns.
//! The last line has the `evaluation`, as `eval --json` prints it, or an `error`.

use std::io::{self, PipeReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use sandlot_api::agent::PlayableAgent;
use sandlot_api::predict::own_spaces;
use sandlot_api::{Config, Registry};
use sandlot_contract::{Error, Result};
use sandlot_train::Heuristic;
use serde_json::{Value, json};

use super::drive::error_json;
use super::eval;
use crate::args::Overrides;
use crate::console::print;
use crate::exit::Outcome;

/// How long the environments have to close once the caller has gone.
const CLOSING_TIME: Duration = Duration::from_secs(3);

/// The process at the other end of stdin and stdout.
struct Caller {
    answers: PipeReader,
}

impl Caller {
    /// Starts to read stdin. Its end ends this process, even while an environment hangs.
    fn listen() -> io::Result<Self> {
        let (answers, mut writer) = io::pipe()?;
        std::thread::Builder::new().name("stdin".into()).spawn(move || {
            _ = io::copy(&mut io::stdin().lock(), &mut writer);
            drop(writer);
            std::thread::sleep(CLOSING_TIME);
            std::process::exit(128 + libc::SIGTERM);
        })?;
        Ok(Self { answers })
    }
}

impl Heuristic for Caller {
    fn act(&self, group: usize, rows: usize, inputs: &[Vec<u8>], actions: &mut [Vec<u8>]) -> Result<()> {
        send(&json!({ "group": group, "rows": rows }), inputs)?;
        actions.iter_mut().try_for_each(|column| (&self.answers).read_exact(column)).map_err(left)
    }
}

fn send(line: &Value, columns: &[Vec<u8>]) -> Result<()> {
    let (mut stdout, bytes) = (io::stdout().lock(), [format!("{line}\n").into_bytes(), columns.concat()].concat());
    stdout.write_all(&bytes).and_then(|()| stdout.flush()).map_err(left)
}

fn left(error: io::Error) -> Error {
    Error::new(format!("the function that chooses the actions cannot be reached: {error}"))
}

pub fn run(overrides: &Overrides, registry: &Registry) -> Outcome {
    print(score(&overrides.set, registry).unwrap_or_else(|error| error_json(&error)))
}

fn score(settings: &[String], registry: &Registry) -> Result<Value> {
    Config::check_flags(settings, "evaluate", &eval::KEYS)?;
    let mut config = Config::default();
    config.assume(eval::DEFAULTS)?;
    config.set(settings)?;
    let caller = Arc::new(Caller::listen().map_err(left)?);
    let (mut player, world) =
        PlayableAgent::heuristic(&config, registry, caller).map_err(|error| config.locate(error))?;
    let mut groups = Vec::new();
    for group in world.spec.groups() {
        groups.push(json!({ "name": group.name, "spaces": own_spaces(&world, &group.spec)? }));
    }
    send(&json!({ "groups": groups }), &[])?;
    let found = player.evaluate(&AtomicBool::new(false))?.expect("nothing asked it to stop");
    Ok(json!({ "evaluation": eval::to_json(&found, &player) }))
}
