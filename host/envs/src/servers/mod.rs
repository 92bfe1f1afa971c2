//! Environments in outside programs, which are **not sandboxed**. `docs/servers.md` has the protocol.

mod bridge;
mod builtins;
mod channel;
mod launch;
mod process;
mod roster;
mod shorthand;
mod single;

use std::ops::Range;
use std::sync::Arc;

use sandlot_contract::{Error, ErrorKind, Result, Results, Spec, printable};
use sandlot_sandbox::{Choice, Lent, Picture, Sandbox, Start};
use sandlot_tensor::random::Key;
use serde_json::{Value, json};

pub use self::bridge::Bridge;
pub use self::builtins::{FIRST_NAMES, LATER_OPTIONS, NAMES, plugin};
use self::channel::Channel;
pub use self::channel::{END, PROTOCOL};
pub use self::launch::{count, program};
use self::roster::Gauge;
pub use self::roster::status;
use self::single::Singles;
use crate::simulator::{Simulator, StepArguments};

/// A result whose error says what a server has done wrong.
type Fault<T> = std::result::Result<T, String>;

const KILLED: &str = "it was ended by signal";
const SILENT: &str = "it gave no reply";

/// Whether a logged failure may have had a cause outside the server: it was killed, or it gave no reply in time.
pub(crate) fn may_be_outside_cause(error: &str) -> bool {
    [format!("{KILLED} 9"), format!("{KILLED} 15"), SILENT.into()].iter().any(|cause| error.contains(cause))
}

/// A seed as a server is given it: with 31 bits, which every language's generators take.
pub fn short_seed(seed: u64) -> u64 {
    seed >> 33
}

/// The start of an episode in a request.
fn start_json(spec: &Spec, &Start { slot, seed, task }: &Start) -> Value {
    let mut start = json!({ "slot": slot, "seed": short_seed(seed) });
    if let Some(task) = task {
        start["task"] = spec.corpus.tasks[task as usize].id.clone().into();
    }
    start
}

/// How a server takes its steps.
enum Form {
    /// The server has not answered `open` yet.
    Unknown,
    /// The server steps all its slots in one request. If it `waits`, a slot that has no upcoming start stays at its
    /// episode's end.
    Batched { waits: bool },
    /// The server takes a request for each step of each slot.
    Single(Singles),
}

/// An outside program that runs some environments. Its process is started when it is first needed.
pub(crate) struct Server {
    sandbox: Sandbox,
    choice: Choice,
    spec: Arc<Spec>,
    /// Seeds what its environments draw while they are made.
    key: Key,
    gauge: Arc<Gauge>,
    channel: Option<Channel>,
    form: Form,
}

impl Server {
    /// Prepares a server for the environments with these numbers in the job, without starting it.
    pub fn new(
        sandbox: &Sandbox,
        choice: &Choice,
        spec: &Arc<Spec>,
        key: Key,
        numbers: Range<usize>,
        restarts: u64,
    ) -> Self {
        let gauge = Arc::new(Gauge::new(sandbox.purpose, numbers, restarts));
        Self {
            sandbox: sandbox.clone(),
            choice: choice.clone(),
            spec: spec.clone(),
            key,
            gauge,
            channel: None,
            form: Form::Unknown,
        }
    }

    /// Starts a server only to ask for its spec, and ends it again.
    pub fn spec(sandbox: &Sandbox, choice: &Choice) -> Result<Spec> {
        let mut channel = launch::start(sandbox, choice, Arc::new(Gauge::new("spec", 0..1, 0)), None)?;
        let blame = |problem: String| Error::new(printable(&problem)).during(choice.title()).key(&choice.section);
        shorthand::spec(&channel.opening().map_err(|fault| blame(channel.explain(fault)))?).map_err(blame)
    }

    /// Runs `work` on the server's channel, once the server has answered `open`. A fault ends the process. It counts as
    /// a trap, so that the server is restarted, unless the server has said that the fault would recur.
    fn ask<T>(&mut self, work: impl FnOnce(&mut Channel, &mut Form, &Spec) -> Fault<T>) -> Result<T> {
        self.wake()?;
        let channel = self.channel.as_mut().expect("it has been woken");
        let attempt = || {
            if let Form::Unknown = self.form {
                let opening = channel.opening()?;
                let own = shorthand::spec(&opening)?;
                if !own.has_spaces_of(&self.spec)
                    || (&own.corpus, &own.metrics) != (&self.spec.corpus, &self.spec.metrics)
                {
                    return Err("its spec is not the one that the first server gave".into());
                }
                let slots = self.gauge.environments.len();
                self.form = if opening["batched"] == true {
                    Form::Batched { waits: opening["waits"] == true }
                } else {
                    Form::Single(Singles::new(&self.spec, slots))
                };
            }
            work(channel, &mut self.form, &self.spec)
        };
        let outcome = attempt();
        let (runtime, restarts) = (&self.sandbox.runtime, self.sandbox.limits.restarts);
        runtime.warn_once(&std::mem::take(&mut channel.warnings));
        outcome.map_err(|fault| {
            let kind = if channel.may_recover { ErrorKind::Trap } else { ErrorKind::Contract };
            // A traceback that a restart shows in its warning is not shown again.
            let will_warn = channel.may_recover && restarts > 0 && fault.contains('\n');
            let repeated = if will_warn { !runtime.is_news(&fault) } else { runtime.has_shown(&fault) };
            let mut problem = channel.explain(fault);
            if repeated && !self.sandbox.whole_faults {
                problem = format!("it failed again as shown above: {}", problem.lines().next().unwrap_or_default());
            }
            Error::new(printable(&problem)).kind(kind).during(title(&self.choice, &self.gauge))
        })
    }
}

fn title(choice: &Choice, gauge: &Gauge) -> String {
    format!("{} at {}", choice.title(), gauge.name)
}

fn lent(results: &mut Lent) -> &mut Results {
    results.as_mut().expect("a server never takes the results")
}

fn receive_columns(channel: &mut Channel, results: &mut Results) -> Fault<()> {
    channel.receive_columns(|name, bytes| results.put(name, bytes)).map(drop)
}

impl Simulator for Server {
    fn wake(&mut self) -> Result<()> {
        if self.channel.is_none() {
            self.channel = Some(launch::start(
                &self.sandbox,
                &self.choice,
                self.gauge.clone(),
                Some(short_seed(self.key.bits())),
            )?);
            roster::enrol(&self.gauge);
        }
        Ok(())
    }

    fn ready(&mut self) -> Result<()> {
        self.ask(|_, _, _| Ok(()))
    }

    fn reset(&mut self, results: &mut Lent, starts: &[Start]) -> Result<()> {
        self.ask(|channel, form, spec| {
            channel.forget()?;
            if let Form::Single(singles) = form {
                return singles.reset(channel, starts, lent(results));
            }
            channel.send(
                "reset",
                json!({ "starts": Value::from_iter(starts.iter().map(|start| start_json(spec, start))) }),
            );
            receive_columns(channel, lent(results))
        })
    }

    fn send_step(&mut self, arguments: &StepArguments) {
        let Some(channel) = &mut self.channel else { return };
        if let Form::Single(singles) = &mut self.form {
            singles.send_step(channel, arguments);
        } else {
            let upcoming = Value::from_iter(arguments.upcoming.iter().map(|start| start_json(&self.spec, start)));
            let groups = self.spec.groups();
            let prefix = |name: &str| if self.spec.is_game() { format!("{name}/") } else { String::new() };
            let names = groups.iter().flat_map(|group| {
                group.spec.action.iter().map(|part| format!("{}action.{}", prefix(&group.name), part.name))
            });
            channel.send_columns(
                "step",
                json!({ "upcoming": upcoming, "idle": arguments.idle }),
                names.zip(&arguments.actions),
            );
        }
        channel.flush();
    }

    fn step(&mut self, results: &mut Lent, arguments: &StepArguments) -> Result<()> {
        self.ask(|channel, form, _| match form {
            Form::Single(singles) => singles.step(channel, arguments, lent(results)),
            _ => receive_columns(channel, lent(results)),
        })
    }

    fn can_wait(&self) -> bool {
        matches!(self.form, Form::Single(_) | Form::Batched { waits: true })
    }

    fn render(&mut self, slot: u32) -> Result<Picture> {
        self.ask(|channel, _, _| {
            let mut pixels = Vec::new();
            channel.send("render", json!({ "slot": slot }));
            let reply = channel.receive_columns(|_, bytes| {
                pixels.extend(bytes);
                Ok(())
            })?;
            let [width, height] =
                ["width", "height"].map(|key| reply[key].as_u64().and_then(|side| side.try_into().ok()).unwrap_or(0));
            Ok(Picture { width, height, pixels })
        })
    }

    fn blame(&self, problem: &str) -> Error {
        Error::new(printable(problem)).kind(ErrorKind::Contract).during(title(&self.choice, &self.gauge))
    }
}
