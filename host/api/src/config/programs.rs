//! The config of an environment that is an outside program.

use std::path::Path;

use sandlot_contract::{Error, Result, same_name};
use sandlot_envs::{World, servers};
use sandlot_sandbox::Choice;
use sandlot_train::{Checkpoints, Settings};

use super::tree::{Content, Node, Origin, Table};
use crate::authoring::Language;
use crate::registry::{Interpreter, Registry};
use crate::started;
use crate::trust::{self, Programs};

/// Whether all of a key was written by someone who may start programs.
fn is_trusted(node: &Node, programs: Programs) -> bool {
    match (&node.content, &*node.origin) {
        (Content::Table(table) | Content::List(table), _) => table.0.iter().all(|node| is_trusted(node, programs)),
        (_, Origin::Run(_)) => false,
        (_, Origin::User(_)) => programs != Programs::Typed || node.is_flag(),
        (_, Origin::Recipe) => true,
    }
}

/// The run that has stored any of a table's keys.
fn stored_by(table: &Table) -> Option<&Path> {
    table.0.iter().find_map(|node| match (&node.content, &*node.origin) {
        (Content::Table(inner), _) if !inner.0.is_empty() => stored_by(inner),
        (_, Origin::Run(folder)) => Some(folder.as_path()),
        _ => None,
    })
}

/// Removes the options that a run lacks because it was stored before `env.rules` existed, so that it goes on as it began.
pub fn keep_first_rules(choice: &mut Choice, table: &Table) {
    // `train DIR/config.toml` reads a run's config as a file of the user's.
    let is_stored = |node: &Node| match &*node.origin {
        Origin::User(folder) => !node.is_flag() && Checkpoints::of(folder).steps().is_ok(),
        origin => matches!(origin, Origin::Run(_)),
    };
    let written = ["python", "start_seconds"].into_iter().filter_map(|key| table.get(key)).any(is_stored);
    if written && table.get("rules").is_none() {
        choice.options.retain(|key, _| !servers::LATER_OPTIONS.contains(&&**key) || table.get(key).is_some());
    }
}

/// Gives a Python environment the caller's interpreter and its folders, unless the config has a Python of its own. One
/// that a run has stored gives way if this machine lacks it.
pub fn settle_interpreter(choice: &mut Choice, table: &Table, interpreter: Option<&Interpreter>) {
    if !choice.is_python() {
        return;
    }
    let is_lost = |node: &Node| {
        matches!(*node.origin, Origin::Run(_))
            && servers::program(&choice.options).is_none_or(|program| which::which(program).is_err())
    };
    if let Some(Interpreter { python, path }) = interpreter.filter(|_| table.get("python").is_none_or(is_lost)) {
        choice.options["python"] = python.as_str().into();
        let written = choice.options["path"].as_array().into_iter().flatten().cloned();
        choice.options["path"] = written.chain(path.iter().map(|folder| folder.as_str().into())).collect();
    }
    // A run's digests of its options must stay as they were before `path` existed.
    if choice.options["path"].as_array().is_some_and(Vec::is_empty) {
        choice.options.shift_remove("path");
    }
}

/// Checks that an outside program may run: because the user has asked for it now, or did so when they made the run.
pub fn admit(choice: &mut Choice, table: &Table, programs: Programs) -> Result<()> {
    settle_folder(choice, table)?;
    let (Choice { plugin, options, .. }, mut used) = (&*choice, table.clone());
    used.0.retain(|node| same_name(&node.key, "plugin") || options.keys().any(|key| same_name(key, &node.key)));
    let (name, asked) = (&plugin.description.name, used.0.iter().all(|node| is_trusted(node, programs)));
    if asked {
        started::remember(name, options);
    }
    let known = || stored_by(&used).is_some_and(|run| started::is_known(run, name, options));
    trust::admit_program(options, asked || programs == Programs::Any || known())
        .map_err(|error| error.key(&choice.section))
}

/// Makes the servers' folder a whole path, so that their run can be resumed from anywhere.
fn settle_folder(choice: &mut Choice, table: &Table) -> Result<()> {
    // A flag that names another environment leaves the folder as the file has it.
    let keys = || ["command", "id", "plugin"].into_iter().filter_map(|key| table.get(key));
    let from_file = keys().find(|node| node.origin.is_user() && !node.is_flag());
    let written = table.get("folder").or(from_file).or_else(|| keys().next());
    if let Some(node) = written.filter(|node| !matches!(*node.origin, Origin::Run(_))) {
        let path =
            Path::new(".").join(node.origin.folder()).join(choice.options["folder"].as_str().unwrap_or_default());
        choice.options["folder"] =
            trust::own_folder(&path).map_err(|error| error.at(&node.place))?.to_string_lossy().into();
    }
    Ok(())
}

/// Refuses an `env.servers` that cannot hold the run's environments, or that conflicts with `pipeline.actors`.
pub fn check_count(settings: &Settings, env: &World, algorithm: &Choice) -> Result<()> {
    let Some(servers) = env.servers else { return Ok(()) };
    if settings.pipeline.as_ref().is_some_and(|pipeline| pipeline.actors > 0) {
        return Err(Error::new("each server has an actor of its own")
            .key("pipeline.actors")
            .help("set `env.servers` instead"));
    }
    let (envs, slots) = (settings.run.envs, env.spec.max_slots.unwrap_or(usize::MAX));
    let all_open = settings.cluster.is_none() && !algorithm.plugin.description.can("episodes");
    if all_open && env.choice.options["servers"] != 0 && envs.div_ceil(slots) > servers {
        let message = format!("{servers} servers, which hold {slots} each, cannot hold {envs} environments");
        return Err(Error::new(message).key("env.servers").help("lower `run.envs`"));
    }
    Ok(())
}

/// Refuses a source folder that needs a build, unless whoever has named it may start programs.
pub fn admit_build(name: &str, node: &Node, registry: &Registry) -> Result<()> {
    let is_built = || Language::of(&node.origin.folder().join(name)).is_ok_and(|own| own != Language::Python);
    if !is_trusted(node, registry.programs) && !registry.has(name) && !name.ends_with(".wasm") && is_built() {
        let help = "if you trust that folder, add `--allow-programs`";
        return Err(
            Error::new(format!("`{name}` would be built, which runs its build scripts with your rights")).help(help)
        );
    }
    Ok(())
}
