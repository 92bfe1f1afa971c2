//! Chooses actions with a trained policy, for observations that the caller supplies. No environment is opened.

mod memory;
mod policy;

use std::path::Path;
use std::sync::Arc;

use sandlot_contract::{Error, Group, Result, Spec, same_name};
use sandlot_envs::World;
use sandlot_train::{Job, Player, RunFolder, Which};
use serde_json::{Value, json};

pub use self::policy::Predictor;
use crate::export::{self, Ports};
use crate::registry::Registry;
use crate::spaces;
use crate::wording::did_you_mean;

/// Which of a run's policies to predict with.
#[derive(Clone, Copy, Default)]
pub struct PredictOptions<'a> {
    /// The group of a game to act for. It may be left out if the run has trained one policy.
    pub group: Option<&'a str>,
    /// Whether to use the policy alone, although it was trained behind wrappers that change observations or actions.
    pub bare: bool,
    /// Settings as `KEY=VALUE`, such as limits that the user has raised.
    pub overrides: &'a [String],
}

/// A policy that is ready to predict.
pub struct Loaded {
    /// What chooses the actions.
    pub predictor: Predictor,
    /// The spaces that the policy takes and gives, as [`own_spaces`] describes them.
    pub spaces: Value,
}

/// Loads one policy of the run in a folder. It starts no outside program if the run has stored its spaces.
pub fn load(folder: &Path, which: Which, registry: &Registry, options: PredictOptions) -> Result<Loaded> {
    let agent = export::load_offline(folder, which, registry, options.overrides).map_err(|error| {
        let had_to_ask = error.key.as_deref() == Some("env") && !folder.join(RunFolder::SPACES).exists();
        if had_to_ask { error.during("the run has not stored its spaces, so they must be asked for") } else { error }
    })?;
    if let Some(changes) = export::wrapper_changes(&agent.job).filter(|_| !options.bare) {
        return Err(Error::new(format!("`predict` cannot run wrappers, and {changes}")).help(
            "pass `bare=True` to `sandlot.load` to use the policy alone; your program must then do that work itself",
        ));
    }
    let (group, trainee) = choose(&agent.job, options.group)?;
    Ok(Loaded { spaces: own_spaces(&agent.job.env, group.spec.raw())?, predictor: Predictor::new(&agent, trainee) })
}

/// The `observation` and the `action` of one group of an environment, as its spec lists them. A part keeps the `source`
/// that gives a Python environment's own form of it, unless wrappers have changed the spaces.
pub fn own_spaces(world: &World, group: &Spec) -> Result<Value> {
    let has_env_spaces = world.spec.raw().has_spaces_of(&world.bare);
    // The spec may be a stranger's, and this refuses a `source` that does not fit its part.
    Ports::of(group, has_env_spaces)?;
    let parts = |key: &str| {
        let mut parts = group.json[key].clone();
        for part in parts.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            part.retain(|key, _| has_env_spaces || !["source", "mask_source", "mask_key"].contains(&&**key));
        }
        parts
    };
    Ok(json!({ "observation": parts("observation"), "action": parts("action") }))
}

/// Refuses a name that is no group of a run's environment, as far as the run has stored its spaces. It loads no plugin.
pub fn check_group(folder: &Path, name: &str) -> Result<()> {
    spaces::stored_spec(folder).map_or(Ok(()), |spec| check_group_in(&spec, name))
}

fn check_group_in(spec: &Arc<Spec>, name: &str) -> Result<()> {
    if !spec.is_game() {
        return Err(Error::new("`group` does not apply: the environment is no game"));
    }
    let groups = spec.groups();
    let names = Vec::from_iter(groups.iter().map(|group| &*group.name));
    if names.iter().any(|own| same_name(own, name)) {
        return Ok(());
    }
    let help = format!("{}its groups are {}", did_you_mean(name, names.iter().copied()), names.join(", "));
    Err(Error::new(format!("the game has no group `{name}`")).help(help))
}

/// The group with this name, and the number of the trained policy that plays it.
fn choose(job: &Job, name: Option<&str>) -> Result<(Group, usize)> {
    name.map_or(Ok(()), |name| check_group_in(&job.env.spec, name))?;
    let mut trained = Vec::new();
    for (group, casting) in job.env.spec.groups().into_iter().zip(&job.lineup.castings) {
        if let Player::Trainee(trainee) = casting.own {
            trained.push((group, trainee));
        }
    }
    let names = Vec::from_iter(trained.iter().map(|(group, _)| &*group.name)).join(", ");
    let is_meant = |(group, _): &(Group, usize)| match name {
        Some(name) => same_name(&group.name, name),
        None => job.trainees.len() == 1,
    };
    trained.into_iter().find(is_meant).ok_or_else(|| {
        let wrong = name.map(|name| format!(", and none for `{name}`")).unwrap_or_default();
        Error::new(format!("the run has a policy for each of: {names}{wrong}")).help("pass `group=` to `sandlot.load`")
    })
}
