//! The defaults that follow from the environment's spaces, and from the run that `--init` starts from.

use std::sync::Arc;

use sandlot_contract::{Kind, OptionSpec, Part, Spec};
use sandlot_sandbox::Plugin;
use sandlot_train::Checkpoint;
use serde_json::Value;

use super::tree::{Content, Table};

/// An image with a shorter side than this is a board or a grid, for which `cnn` has smaller defaults.
const MIN_PICTURE: usize = 36;
/// The options that `mlp` has and `cnn` lacks. A config that has one of them and names no policy means `mlp`.
const MLP_ONLY: [&str; 3] = ["activation", "layer_norm", "rescale"];
/// A key that is among a run's stored settings just if the run has had a data set. Its value does not matter.
pub(crate) const HAS_DATA: &str = "data.keep";

/// The defaults that a run takes with `--init`, so that the earlier run's weights fit its networks.
#[derive(Debug, Clone, Copy)]
pub struct InitDefaults {
    convolutions: bool,
    normalize_obs: bool,
    /// `None` after an offline algorithm that has not used the rewards.
    normalize_reward: Option<bool>,
    /// The `env.rules` of the earlier run, if that may have had a Python environment.
    rules: Option<u64>,
}

impl InitDefaults {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let settings = &checkpoint.progress.settings;
        // In a game, a name may start with its group's.
        let names = || checkpoint.weight_names().filter_map(|name| name.rsplit('/').next());
        Self {
            convolutions: names().any(|name| name.contains(".conv0.")),
            normalize_obs: names().any(|name| name.starts_with("obs.")),
            normalize_reward: (!settings.contains_key(HAS_DATA) || settings.contains_key("algorithm.normalize_reward"))
                .then(|| names().any(|name| ["return.mean", "reward.mean"].contains(&name))),
            // Only a checkpoint of the first release has no settings.
            rules: (settings.is_empty() || ["env.python", "env.rules"].iter().any(|&key| settings.contains_key(key)))
                .then(|| settings.get("env.rules").and_then(Value::as_u64).unwrap_or(1)),
        }
    }

    /// A plugin's option, with the default that the earlier run calls for.
    pub fn adjust(self, plugin: &Plugin, option: &OptionSpec) -> OptionSpec {
        let is_switch = plugin.description.kind == Kind::Algorithm && option.default.is_boolean();
        let default = match (&*option.name, self.rules) {
            ("normalize_obs", _) if is_switch => self.normalize_obs.into(),
            ("normalize_reward", _) if is_switch && self.normalize_reward.is_some() => self.normalize_reward.into(),
            ("rules", Some(rules)) if plugin.is_program() => rules.into(),
            _ => return option.clone(),
        };
        OptionSpec { default, default_if: Default::default(), ..option.clone() }
    }
}

fn observed(spec: &Arc<Spec>) -> Vec<Part> {
    spec.groups().iter().flat_map(|group| group.spec.observation.clone()).collect()
}

/// What an option's `default_if` can ask about an environment, beside the abilities that it needs.
pub fn traits(spec: &Arc<Spec>) -> Vec<&'static str> {
    let parts = observed(spec);
    let boxes = parts.iter().any(|part| part.space.is_box());
    let largest = parts.iter().filter_map(|part| part.space.image_side()).max();
    let images = largest.map(|side| if side < MIN_PICTURE { "small-images" } else { "large-images" });
    let is_masked = spec.groups().iter().all(|group| group.spec.action.iter().all(|part| part.masked));
    let board_games = (spec.teams().len() > 1 && is_masked).then_some("board-games");
    boxes.then_some("boxes").into_iter().chain(images).chain(board_games).collect()
}

fn means_mlp(table: &Table) -> bool {
    MLP_ONLY.iter().any(|key| table.get(key).is_some())
        || table.0.iter().any(|node| matches!(&node.content, Content::Table(inner) if means_mlp(inner)))
}

/// The policy for a config that names none. `tables` are those that hold its options.
pub fn policy(spec: &Arc<Spec>, tables: [&Table; 2], init_defaults: Option<InitDefaults>) -> &'static str {
    let is_seen_image = |part: &Part| !part.critic_only && part.space.image_side().is_some();
    let images = spec.groups().iter().all(|group| group.spec.observation.iter().any(is_seen_image));
    if spec.has_candidates() {
        "mlp-scorer"
    } else if images && !tables.into_iter().any(means_mlp) && init_defaults.is_none_or(|earlier| earlier.convolutions) {
        "cnn"
    } else {
        "mlp"
    }
}
