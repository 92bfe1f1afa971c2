//! A plugin's description of itself, with its name, its kind, its abilities and its options.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ensure;
use crate::error::printable;
use crate::options::{OptionSpec, OptionType, check_name, check_names, same_name};

const MAX_DOCUMENT: usize = 16 << 20;

/// The kind of a plugin, which decides the interface that it exports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The problem that an agent acts in.
    Environment,
    /// A policy that builds the networks which an algorithm trains.
    NetworkPolicy,
    /// A policy that acts by its own code.
    ScriptedPolicy,
    /// A learning algorithm.
    Algorithm,
    /// A plugin that stands between an environment and the agent.
    Wrapper,
    /// A plugin that runs between updates, and steers the run.
    Stage,
}

impl Kind {
    /// The kind's name in descriptions, which is also the name of the interface that such a plugin must export.
    pub fn name(self) -> &'static str {
        match self {
            Self::Environment => "environment",
            Self::NetworkPolicy => "network-policy",
            Self::ScriptedPolicy => "scripted-policy",
            Self::Algorithm => "algorithm",
            Self::Wrapper => "wrapper",
            Self::Stage => "stage",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NetworkPolicy => "policy",
            Self::ScriptedPolicy => "scripted policy",
            _ => self.name(),
        })
    }
}

/// The document that a plugin's `describe` returns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Description {
    /// The plugin's name in messages.
    pub name: String,
    /// The plugin's version, as its author gives it.
    pub version: String,
    /// One line on what the plugin is.
    #[serde(default)]
    pub summary: String,
    /// The kind of plugin that it is.
    pub kind: Kind,
    /// What an algorithm can handle, what a policy needs of the algorithm, or what a wrapper changes.
    #[serde(default)]
    pub abilities: Vec<String>,
    /// The options that the config can set.
    #[serde(default)]
    pub options: Vec<OptionSpec>,
}

impl Description {
    /// Reads a description, or says what is wrong with it.
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut description: Self = parse_document("description", json)?;
        check_name("plugin", &description.name)?;
        check_names("ability", description.abilities.iter())?;
        check_names("option", description.options.iter().map(|option| &option.name))?;
        for text in [&mut description.version, &mut description.summary] {
            *text = printable(text).replace('\n', " ");
        }
        for option in &mut description.options {
            check_option(option, description.kind)
                .map_err(|problem| format!("its option `{}` {problem}", option.name))?;
        }
        Ok(description)
    }

    /// Whether the plugin lists this ability.
    pub fn can(&self, ability: &str) -> bool {
        self.abilities.iter().any(|listed| listed == ability)
    }
}

fn check_option(option: &mut OptionSpec, kind: Kind) -> Result<(), String> {
    ensure!(!same_name(&option.name, "plugin"), "has a name that the config keeps for itself");
    ensure!(!option.live || option.kind == OptionType::Float, "is live, but no float");
    ensure!(
        option.kind != OptionType::Network || kind == Kind::NetworkPolicy,
        "is a network, which only a policy can have"
    );
    ensure!(!option.acting || kind == Kind::Algorithm, "is `acting`, which only an algorithm's can be");
    ensure!(option.acting || option.network_alone.is_none(), "has a `network_alone`, but is not `acting`");
    option
        .choices
        .iter_mut()
        .chain([&mut option.help])
        .chain(&mut option.only_if)
        .for_each(|text| *text = printable(text));
    check_names("ability", option.default_if.keys())?;
    let declared = option.clone();
    for default in option.default_if.values_mut().chain([&mut option.default]).filter(|default| !default.is_null()) {
        *default = declared.check(default).map_err(|problem| format!("{problem}, which is its default"))?;
    }
    if let Some(value) = &mut option.network_alone {
        *value = declared.check(value).map_err(|problem| format!("{problem}, which is its `network_alone`"))?;
    }
    Ok(())
}

/// Reads one of the contract's JSON documents, which errors call `what`. Unknown keys are ignored, but a `format` other
/// than 1 is refused.
pub fn parse_document<T: DeserializeOwned>(what: &str, json: &str) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }

    ensure!(json.len() <= MAX_DOCUMENT, "its {what} is longer than {MAX_DOCUMENT} bytes");
    let unreadable = |error| format!("its {what} cannot be read: {error}");
    let Header { format } = serde_json::from_str(json).map_err(unreadable)?;
    ensure!(format == 1, "its {what} has format {format}, which needs a later version of Sandlot");
    serde_json::from_str(json).map_err(unreadable)
}
