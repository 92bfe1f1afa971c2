//! The built-in plugins that stand for outside programs, and the command that each starts.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::channel::{Channel, PROTOCOL};
use super::process::Process;
use super::roster::Gauge;
use crate::choice::Choice;
use crate::description::{Description, Kind};
use crate::error::{Error, Result, printable};
use crate::options::{OptionSpec, OptionType, same_name};
use crate::plugin::Plugin;
use crate::sandbox::Sandbox;

/// What the config calls them.
pub const NAMES: [&str; 2] = ["gymnasium", "server"];

/// It is passed to Python as an argument, so that nothing need be installed there.
const BRIDGE: &str = include_str!("bridge.py");

/// The one with this name.
pub fn plugin(name: &str) -> Option<Arc<Plugin>> {
    let name = NAMES.into_iter().find(|known| same_name(known, name))?;
    let option = |name, kind, default: Value, help: &str| OptionSpec {
        help: help.into(),
        ..OptionSpec::new(name, kind, default)
    };
    let (summary, mut options) = if name == "server" {
        let own = vec![
            option("command", OptionType::Strings, Value::Null, "The program, and its arguments"),
            option("options", OptionType::Table, json!({}), "What it is given in `open`"),
        ];
        ("Any program that speaks the server protocol; not sandboxed", own)
    } else {
        let own = vec![
            option(
                "id",
                OptionType::String,
                Value::Null,
                "What `gymnasium.make` takes, such as `LunarLander-v3` or `module:Name-v0`",
            ),
            option("kwargs", OptionType::Table, json!({}), "Its keyword arguments"),
            option(
                "wrappers",
                OptionType::Tables,
                json!([]),
                "Each has a `call`, as `module:Name`, and may have `kwargs`",
            ),
            option("metrics", OptionType::Strings, json!([]), "The keys of an episode's last `info` to log"),
            option("python", OptionType::String, "python3".into(), "The Python that has Gymnasium"),
        ];
        ("Any environment that Gymnasium can make; not sandboxed", own)
    };
    options.extend([
        option("servers", OptionType::Int, 0.into(), "The processes; 0 for one for each of `run.threads`")
            .within(0.0, 4096.0),
        option("folder", OptionType::String, ".".into(), "Where they run, from the config file's folder"),
        option("start_seconds", OptionType::Float, 120.0.into(), "How long one may take to start").within(0.1, 1e6),
    ]);
    let (name, version) = (name.into(), env!("CARGO_PKG_VERSION").into());
    Some(Plugin::of_program(Description {
        name,
        version,
        summary: summary.into(),
        kind: Kind::Environment,
        abilities: Vec::new(),
        options,
    }))
}

/// The servers that an environment asks for, on a node with so many threads. None if it is a component.
pub fn count(choice: &Choice, threads: usize) -> Option<usize> {
    let given = choice.options.get("servers").and_then(Value::as_u64).filter(|&servers| servers > 0);
    choice.plugin.is_program().then(|| given.map_or(threads, |servers| servers as usize))
}

/// Starts a process, and asks it to open.
pub(super) fn start(sandbox: &Sandbox, choice: &Choice, gauge: Arc<Gauge>) -> Result<Channel> {
    let own: Value = serde_json::from_str(&choice.options_json()).unwrap_or_default();
    let (key, words, options) = match own["python"].as_str() {
        Some(python) => (
            "python",
            vec![python, "-c", BRIDGE],
            json!({ "id": own["id"], "kwargs": own["kwargs"], "wrappers": own["wrappers"], "metrics": own["metrics"] }),
        ),
        None => (
            "command",
            own["command"].as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
            own["options"].clone(),
        ),
    };
    let refuse = |problem: String| Error::new(printable(&problem)).key(format!("{}.{key}", choice.section));
    let (program, arguments) = words.split_first().ok_or_else(|| refuse("`command` names no program".into()))?;
    // A run may have been moved to a machine that lacks the folder.
    let folder = own["folder"].as_str().map(Path::new).filter(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let path = if program.contains('/') {
        std::path::absolute(folder.join(program)).unwrap_or_default()
    } else {
        program.into()
    };
    let mut command = Command::new(path);
    command.args(arguments).current_dir(folder);
    // There is a server for each core, so their libraries must not each take all.
    command.envs(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
            .into_iter()
            .filter(|name| std::env::var_os(name).is_none())
            .map(|name| (name, "1")),
    );
    let process = Process::start(command, sandbox, &choice.plugin.description.name).map_err(|error| {
        let help = if key == "python" {
            "install Python 3, or name yours with `env.python`"
        } else {
            "a path with a `/` starts at `env.folder`, and a plain name is looked for on PATH"
        };
        refuse(format!("cannot start `{program}`: {error}")).help(help)
    })?;
    let seconds = |seconds: f64| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    let (slots, patience) = (
        gauge.environments.len(),
        [own["start_seconds"].as_f64().unwrap_or_default(), sandbox.limits.call_seconds].map(seconds),
    );
    let mut channel = Channel::new(process, gauge, patience, sandbox.limits.graph().bytes);
    channel.send("open", json!({ "protocol": PROTOCOL, "slots": slots, "options": options }));
    channel.flush();
    Ok(channel)
}
