//! The config of an environment that is an outside program.

use std::path::Path;

use sandlot_sandbox::{Choice, Error, Result, same_name};
use sandlot_train::{Settings, World};

use super::tree::{Content, Node, Origin, Table};
use super::trust::{self, Programs};

/// Whether all of a key was written by someone who may start programs.
fn is_trusted(node: &Node, programs: Programs) -> bool {
    match (&node.content, &*node.origin) {
        (Content::Table(table), _) => table.0.iter().all(|node| is_trusted(node, programs)),
        (_, Origin::Run(_)) => false,
        (_, Origin::User(_)) => programs == Programs::Own || node.place.starts_with("--"),
        (_, Origin::Recipe) => true,
    }
}

/// Checks that it may run, and makes its folder a whole path, so that its run can be resumed from anywhere.
pub fn admit(choice: &mut Choice, table: &Table, programs: Programs) -> Result<()> {
    let is_used =
        |node: &&Node| same_name(&node.key, "plugin") || choice.options.keys().any(|key| same_name(key, &node.key));
    let allowed = programs == Programs::Any || table.0.iter().filter(is_used).all(|node| is_trusted(node, programs));
    trust::admit_program(&choice.options, allowed).map_err(|error| error.key(&choice.section))?;
    // A flag that names another environment leaves the folder as the file has it.
    let keys = || ["command", "id", "plugin"].into_iter().filter_map(|key| table.get(key));
    let from_file = keys().find(|node| node.origin.is_user() && !node.place.starts_with("--"));
    let written = table.get("folder").or(from_file).or_else(|| keys().next());
    if let Some(node) = written.filter(|node| !matches!(*node.origin, Origin::Run(_))) {
        let path =
            Path::new(".").join(node.origin.folder()).join(choice.options["folder"].as_str().unwrap_or_default());
        choice.options["folder"] =
            trust::own_folder(&path).map_err(|error| error.at(&node.place))?.to_string_lossy().into();
    }
    Ok(())
}

/// Refuses a number of servers that cannot be kept to.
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
