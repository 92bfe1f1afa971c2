//! An environment's spec, which gives the spaces of its one agent, or of each of its groups of agents.

mod preprocess;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::preprocess::{Preprocess, Stacking};
pub use self::state::STATE_PART;
use crate::corpus::Corpus;
use crate::description::parse_document;
use crate::ensure;
use crate::options::check_names;
use crate::remarks::Remarks;
use crate::space::{Part, Space};

const MAX_AGENTS: usize = 4096;

/// An environment's spaces, and what else the host must know of it.
#[derive(Debug, Clone, Deserialize)]
pub struct Spec {
    /// The parts of an observation. A game has none of its own.
    #[serde(default)]
    pub observation: Vec<Part>,
    /// The parts of an action. A game has none of its own.
    #[serde(default)]
    pub action: Vec<Part>,
    /// The names of the numbers that each episode reports at its end.
    #[serde(default)]
    pub metrics: Vec<String>,
    /// The steps after which the environment truncates an episode.
    pub time_limit: Option<u64>,
    /// The most environments that one instance of the plugin can hold.
    pub max_slots: Option<usize>,
    /// The environment's tasks, if it has any.
    #[serde(flatten)]
    pub corpus: Corpus,
    /// The whole spec as JSON, which is passed on to other plugins.
    #[serde(skip)]
    pub json: Value,
    /// Whether these are the spaces of one group in a game.
    #[serde(skip)]
    pub in_game: bool,
    /// The groups of agents in a game. It is empty for any other environment.
    #[serde(skip)]
    pub(crate) groups: Vec<Group>,
    /// If this spec is the result of preprocessing, the settings that were applied and the spec before them.
    #[serde(skip)]
    pub source: Option<(Preprocess, Arc<Spec>)>,
    /// Whether the host has added the environment's state to each observation.
    #[serde(skip)]
    pub(crate) shows_state: bool,
}

/// The agents of a game that are configured together, and have the same spaces. In the group's columns, agent `a` of
/// slot `s` has the row `s * teams.len() + a`.
#[derive(Debug, Clone)]
pub struct Group {
    /// The group's name in columns and in the config.
    pub name: String,
    /// The team of each of the group's agents.
    pub teams: Vec<u32>,
    /// The spaces of each of the group's agents.
    pub spec: Arc<Spec>,
}

impl Group {
    fn parse(json: &Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            name: String,
            teams: Vec<u32>,
        }

        let Header { name, teams } =
            Header::deserialize(json).map_err(|error| format!("a group cannot be read: {error}"))?;
        ensure!(!teams.is_empty(), "the group `{name}` has no agents");
        let own = json!({ "format": 1, "observation": json["observation"], "action": json["action"] });
        let spec = Spec::parse(&own.to_string()).map_err(|problem| format!("in the group `{name}`, {problem}"))?;
        Ok(Self { name, teams, spec: Arc::new(Spec { in_game: true, ..spec }) })
    }
}

impl Spec {
    /// Reads a spec, or says what is wrong with it.
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut spec = Self { json: parse_document("spec", json)?, ..parse_document("spec", json)? };
        check_names("metric", spec.metrics.iter())?;
        ensure!(spec.max_slots != Some(0), "its spec allows no slots");
        spec.groups =
            spec.json["groups"].as_array().into_iter().flatten().map(Group::parse).collect::<Result<_, _>>()?;
        spec.corpus.settle(&spec.metrics)?;
        if spec.is_game() {
            ensure!(!spec.has_tasks(), "a game cannot have tasks");
            check_names("group", spec.groups.iter().map(|group| &group.name))?;
            ensure!(spec.observation.is_empty() && spec.action.is_empty(), "its spec has spaces outside its groups");
            let agents: usize = spec.groups.iter().map(|group| group.teams.len()).sum();
            ensure!(agents <= MAX_AGENTS, "its spec has more than {MAX_AGENTS} agents");
            return Ok(spec);
        }
        ensure!(spec.observation.iter().any(|part| !part.critic_only), "its spec has no observation to act on");
        ensure!(!spec.action.is_empty(), "its spec has no action");
        for (what, parts) in [("observation", &mut spec.observation), ("action", &mut spec.action)] {
            check_names(what, parts.iter().map(|part| &part.name))?;
            parts.iter_mut().try_for_each(|part| part.settle(what))?;
        }
        if let Some(set) = spec.observation.iter().find(|part| part.is_candidates()) {
            let n = set.space.dims()[0] + 1;
            let picks = matches!(&spec.action[..], [part] if part.masked && part.space == Space::Discrete { n });
            ensure!(picks, "with the candidates `{}`, the action must be one masked choice of {n}", set.name);
        }
        Ok(spec)
    }

    /// The decisions and warnings in the spec, such as those on how a Python environment's spaces were converted.
    pub fn remarks(&self) -> Remarks {
        Remarks::read(&self.json, "")
    }

    /// Whether the environment is a game, which means that it has groups of agents.
    pub fn is_game(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The spec before frames are stacked and actions repeated.
    pub fn raw(&self) -> &Self {
        self.source.as_ref().map_or(self, |(_, raw)| raw)
    }

    /// Whether the environment has a corpus of tasks.
    pub fn has_tasks(&self) -> bool {
        !self.corpus.tasks.is_empty()
    }

    /// Whether an action is a pick among candidates.
    pub fn has_candidates(&self) -> bool {
        self.observation.iter().any(Part::is_candidates)
    }

    /// The environment's groups of agents. One that is not a game counts as a single group of one agent.
    pub fn groups(self: &Arc<Self>) -> Vec<Group> {
        let alone = || vec![Group { name: "agent".into(), teams: vec![0], spec: self.clone() }];
        if self.is_game() { self.groups.clone() } else { alone() }
    }

    /// The teams of a game.
    pub fn teams(&self) -> BTreeSet<u32> {
        self.groups.iter().flat_map(|group| &group.teams).copied().collect()
    }

    /// Whether the two specs have the same spaces, groups and teams, so that an agent for either can act in the other.
    pub fn has_spaces_of(&self, other: &Self) -> bool {
        let alike =
            |(a, b): (&Group, &Group)| (&a.name, &a.teams) == (&b.name, &b.teams) && a.spec.has_spaces_of(&b.spec);
        (&self.observation, &self.action, self.groups.len()) == (&other.observation, &other.action, other.groups.len())
            && self.groups.iter().zip(&other.groups).all(alike)
    }

    /// The parts of an action that have masks.
    pub fn masked(&self) -> impl Iterator<Item = &Part> {
        self.action.iter().filter(|part| part.masked)
    }

    /// The abilities that an algorithm must list to train in this environment.
    pub fn needs(&self) -> Vec<&'static str> {
        let actions = self.action.iter().map(|part| part.space.ability()).chain(self.masked().map(|_| "masks"));
        actions.chain(self.in_game.then_some("agents")).collect()
    }
}

/// Words for the thing that calls for an ability, for messages, such as "masked actions" for `masks`.
pub fn describe_need(ability: &str) -> String {
    match ability {
        "recurrent" => "recurrent policies".into(),
        "episodes" => "whole episodes".into(),
        "masks" => "masked actions".into(),
        "boxes" => "observations with a box".into(),
        "small-images" => "images under 36x36".into(),
        "board-games" => "games of opposing teams with masked actions".into(),
        "large-images" => "images from 36x36".into(),
        "agents" => "several agents".into(),
        _ => format!("{ability} actions"),
    }
}
