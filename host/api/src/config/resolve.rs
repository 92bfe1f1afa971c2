//! Checks each table against the options that the host or a plugin declares, and fills in the defaults.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use sandlot_contract::{Error, Kind, OptionType, Result, Spec, same_name, shell_path};
use sandlot_envs::{World, servers};
use sandlot_sandbox::{ABSENT, Choice, Plugin, Policies, Sandbox};
use sandlot_train::{Casting, Job, Lineup, PipelineSettings, RunFolder, Settings, evaluation_names};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::options::OptionChecker;
use super::tree::{Content, Node, Origin, Table};
use super::{Config, data, defaults, naming, programs, settings, synonyms};
use crate::registry::Registry;
use crate::wording::did_you_mean;
use crate::{device, spaces, trust};

const SECTIONS: [&str; 17] = [
    "run",
    "data",
    "env",
    "wrappers",
    "preprocess",
    "policy",
    "algorithm",
    "stages",
    "networks",
    "agents",
    "self_play",
    "pipeline",
    "cluster",
    "eval",
    "checkpoint",
    "limits",
    "folders",
];
const DEFAULT_ALGORITHM: &str = "ppo";
const MAX_DEPTH: usize = 8;

/// Takes a config apart, table by table. [`Config::job`] resolves all of it; a command that needs only an environment
/// calls [`Resolver::worlds`].
pub struct Resolver<'a> {
    registry: &'a Registry,
    /// The tables that have not been resolved yet.
    pub(super) rest: Table,
    eval_env: Table,
    eval_wrappers: Option<Node>,
    pub(super) eval_opponent: Option<Node>,
    /// The abilities that the environment and the policies need, once they are known.
    needs: Vec<&'static str>,
    /// Whether the user has set `eval.episodes`.
    own_episodes: bool,
    /// What `default_if` can ask about the observation, once that is known.
    traits: Vec<&'static str>,
    config: &'a Config,
    /// The host's own tables.
    pub settings: Settings,
    /// Where the config's plugins run, with its limits and folders.
    pub sandbox: Sandbox,
}

impl<'a> Resolver<'a> {
    /// Reads the host's tables.
    pub fn new(config: &'a Config, registry: &'a Registry) -> Result<Self> {
        let mut rest = config.tables.clone();
        if let Some(node) = rest.0.iter().find(|node| !SECTIONS.iter().any(|section| same_name(section, &node.key))) {
            return Err(unknown_section(node));
        }
        let (mut values, mut eval_env, mut stored_limits) = (Map::new(), Table::default(), Vec::new());
        let (mut eval_wrappers, mut eval_opponent, mut own_keys, mut own_episodes) = (None, None, Vec::new(), false);
        for (section, options) in settings::tables() {
            let mut table = rest.take_table(section)?;
            match section {
                "eval" => {
                    (eval_env, eval_opponent) = (table.take_table("env")?, table.take("opponent")?);
                    eval_opponent.take_if(|node| node.clone().into_table().is_ok_and(|own| own.0.is_empty()));
                    eval_wrappers = table.take("wrappers")?;
                    own_episodes = table.get("episodes").is_some_and(|node| node.origin.is_user());
                    read_numeric_goal(&mut table)?;
                }
                "run" => {
                    own_keys.extend(table.0.iter().filter(|node| node.origin.is_user()).map(|node| node.key.clone()))
                }
                "limits" => {
                    stored_limits = table
                        .0
                        .iter()
                        .filter(|node| matches!(*node.origin, Origin::Run(_)))
                        .map(|node| node.key.clone())
                        .collect()
                }
                "folders" => resolve_folders(&mut table, &registry.allowed)?,
                _ => {}
            }
            values.insert(section.into(), OptionChecker::host(section, &[]).values(table, &options)?.into());
        }
        let mut settings: Settings =
            serde_json::from_value(values.into()).map_err(|error| Error::new(error.to_string()))?;
        settings.cluster = optional_table(&mut rest, "cluster", config.clustered.then_some("cluster").as_slice())?;
        let mut data = rest.take_table("data")?;
        data::settle(&mut data)?;
        let needs = if data.0.is_empty() { &[][..] } else { &["data"] };
        settings.data = optional_values(data, "data", needs)?;
        check_cluster(&settings)?;
        device::check(&settings.run, &own_keys)?;
        let limits =
            trust::granted_limits(settings.limits, |name| stored_limits.iter().any(|key| same_name(key, name)));
        Ok(Self {
            registry,
            rest,
            eval_env,
            eval_wrappers,
            needs: Vec::new(),
            own_episodes,
            traits: Vec::new(),
            config,
            eval_opponent,
            sandbox: Sandbox { folders: Arc::new(settings.folders.clone()), ..registry.sandbox(limits) },
            settings,
        })
    }

    /// Resolves everything that training needs.
    pub fn job(mut self) -> Result<Job> {
        let (mut env, mut eval_env) = self.worlds()?;
        if env.choice.plugin.is_absent() && !self.config.is_users("eval.every") {
            self.settings.eval.every = 0;
        }
        self.settings.eval.metric = find_metric(&self.settings.eval.metric, &eval_env)?;
        if self.settings.eval.stop_at.is_some() && self.settings.eval.every == 0 {
            return Err(Error::new("`eval.stop_at` needs evaluations, but `eval.every` is 0").key("eval.stop_at"));
        }
        let (policy, algorithm) = (self.rest.take_table("policy")?, self.rest.take_table("algorithm")?);
        let networks = self.rest.take_table("networks")?;
        let policies = self.policies(&policy, "policy", &networks, &env.spec)?;
        let mut cast = self.cast(&env.spec, &policy, &policies, &networks)?;
        let mut all = cast.trainees.iter().flat_map(|trainee| trainee.policies.all());
        self.needs = cast.trainees.iter().flat_map(|trainee| trainee.spec.needs()).collect();
        self.needs.extend(all.any(|policy| policy.plugin.description.can("recurrent")).then_some("recurrent"));
        drop(all);
        let algorithm = self.choose(algorithm, "algorithm", Kind::Algorithm, Some(DEFAULT_ALGORITHM))?;
        let eval_opponent = self.eval_opponent(&env.spec)?;
        let scripts = cast.castings.iter().flat_map(Casting::scripts).chain(&eval_opponent);
        let players = [&algorithm].into_iter().chain(scripts);
        super::show_states(&self.sandbox, players, [&mut env, &mut eval_env], &mut cast.trainees)?;

        self.settings.pipeline = self.pipeline(algorithm.plugin.description.can("asynchronous"))?;
        self.settings.self_play =
            optional_table(&mut self.rest, "self_play", cast.plays_past().then_some("self-play").as_slice())?;
        programs::check_count(&self.settings, &env, &algorithm)?;
        let lineup = Lineup::new(&env.spec, cast.castings, self.settings.self_play.map_or(0.0, |own| own.share));
        if self.settings.pipeline.as_ref().is_some_and(|pipeline| pipeline.actors > self.settings.run.envs) {
            return Err(Error::new("there are more actors than `run.envs`").key("pipeline.actors"));
        }
        let stages =
            self.rest.take("stages")?.map_or(Ok(Vec::new()), |node| self.plugin_list(node, "stages", Kind::Stage))?;
        let is_own = |key: &&String| self.eval_env.get(key).is_some();
        let eval_env_keys = eval_env.choice.options.keys().filter(is_own).cloned().collect();
        let Self { sandbox, settings, .. } = self;
        let job = Job {
            stages,
            sandbox,
            settings,
            env,
            eval_env,
            eval_env_keys,
            policies,
            trainees: cast.trainees,
            lineup,
            eval_opponent,
            algorithm,
        };
        data::check(&job).map(|()| job)
    }

    /// Resolves a policy's table, and each `[networks.NAME]` as overrides of that table.
    pub(super) fn policies(
        &self,
        table: &Table,
        section: &str,
        networks: &Table,
        spec: &Arc<Spec>,
    ) -> Result<Policies> {
        let fallback = Some(defaults::policy(spec, [table, networks], self.config.init_defaults));
        let within = if section == "policy" { String::new() } else { format!("{section}.") };
        let default = self.choose_within(table.clone(), section, Kind::NetworkPolicy, fallback, fallback)?;
        let (mut overrides, mut networks) = (BTreeMap::new(), networks.clone());
        while let Some(name) = networks.0.first().map(|node| node.key.to_ascii_lowercase()) {
            let own = self.overlay(table, &default, networks.take_table(&name)?)?;
            let choice =
                self.choose_within(own, &format!("{within}networks.{name}"), Kind::NetworkPolicy, fallback, fallback)?;
            overrides.insert(name, choice);
        }
        Ok(Policies { default, overrides })
    }

    fn pipeline(&mut self, asynchronous: bool) -> Result<Option<PipelineSettings>> {
        let given = self
            .rest
            .get("pipeline")
            .and_then(|node| node.clone().into_table().ok()?.get("overlap")?.value(false).as_bool());
        let clustered = self.settings.cluster.is_some();
        let mode = if clustered || given.unwrap_or(self.settings.run.threads != 1) { "overlap" } else { "in-turn" };
        let needs = if asynchronous { vec!["asynchronous", mode] } else { Vec::new() };
        let pipeline: Option<PipelineSettings> = optional_table(&mut self.rest, "pipeline", &needs)?;
        match &pipeline {
            Some(own) if clustered && !own.overlap => Err(Error::new("a cluster's actors always overlap its learners")
                .key("pipeline.overlap")
                .help("set it to true")),
            Some(own) if clustered && own.actors > 0 => Err(Error::new("a leader has no actor threads")
                .key("pipeline.actors")
                .help("set it to 0, and give each node `--threads`")),
            _ => Ok(pipeline),
        }
    }

    /// The environment to train in and the one to evaluate in, each with its wrappers.
    pub fn worlds(&mut self) -> Result<(World, World)> {
        let mut table = self.rest.take_table("env")?;
        if let Some(data) = self.settings.data.as_ref().filter(|_| table.0.is_empty()) {
            table = self.config.absent_env(data, self.registry)?;
        } else if table.get("plugin").is_some_and(|node| node.is_flag() && node.value(true) != ABSENT) {
            // The spaces of a run that had no environment give way to those of the one that it is now given.
            table.0.retain(|node| node.key != "spaces" || node.origin.is_user());
        }
        naming::expand(&mut table, self.registry)?;
        naming::expand(&mut self.eval_env, self.registry)?;
        let (own, own_eval) = (self.rest.take("wrappers")?, self.eval_wrappers.take());
        let resolve =
            |node: Option<Node>, list| node.map(|node| self.plugin_list(node, list, Kind::Wrapper)).transpose();
        let (wrappers, eval_wrappers) =
            (resolve(own, "wrappers")?.unwrap_or_default(), resolve(own_eval, "eval.wrappers")?);
        let env = self.world(self.environment(table.clone(), "env")?, wrappers.clone())?;
        let mut eval_env = env.clone();
        if !self.eval_env.0.is_empty() || eval_wrappers.is_some() {
            let bare = match self.eval_env.0.is_empty() {
                true => (env.choice.clone(), env.bare.clone()),
                false => self.environment(self.overlay(&table, &env.choice, self.eval_env.clone())?, "eval.env")?,
            };
            let misfit = match eval_wrappers.is_some() && bare.1.has_spaces_of(&env.bare) {
                true => Error::new("`eval.wrappers` gives other spaces than `wrappers` does")
                    .key("eval.wrappers")
                    .help("it replaces the whole list, so repeat each wrapper that changes the spaces"),
                false => Error::new("`[eval.env]` changes the environment's spaces").key("eval.env"),
            };
            eval_env = self.world(bare, eval_wrappers.unwrap_or(wrappers))?;
            if !eval_env.spec.has_spaces_of(&env.spec) {
                return Err(misfit);
            }
        }
        if self.own_episodes && eval_env.spec.has_tasks() {
            return Err(Error::new("`eval.episodes` does not apply: each of the environment's tasks is played once")
                .key("eval.episodes")
                .help("remove it"));
        }
        self.needs = env.spec.groups().iter().flat_map(|group| group.spec.needs()).collect();
        self.traits = defaults::traits(&env.spec);
        Ok((env, eval_env))
    }

    fn world(&self, (choice, bare): (Choice, Arc<Spec>), wrappers: Vec<Choice>) -> Result<World> {
        let Settings { preprocess, run, .. } = &self.settings;
        World::new(&self.sandbox, choice, bare, wrappers, *preprocess, device::threads(run))
    }

    /// The environment that a table names, and its own spec.
    fn environment(&self, table: Table, section: &str) -> Result<(Choice, Arc<Spec>)> {
        let mut choice = self.choose(table.clone(), section, Kind::Environment, None)?;
        programs::settle_interpreter(&mut choice, &table, self.registry.interpreter.as_ref());
        let run = self.config.run.as_ref().filter(|_| choice.plugin.is_program() && section == "env");
        let inferred = self.config.run.as_deref().filter(|run| spaces::are_from_data(run));
        let spec = match run.and_then(|run| spaces::stored_spec(run)) {
            Some(stored) if self.config.offline => stored,
            stored => {
                if choice.plugin.is_program() {
                    programs::keep_first_rules(&mut choice, &table);
                    super::pickles::settle(&mut choice, &table, self.config.clustered)?;
                    programs::admit(&mut choice, &table, self.registry.programs)?;
                }
                let spec = sandlot_envs::spec_of(&self.sandbox, &choice)?;
                if stored.is_some_and(|stored| !stored.has_spaces_of(&spec)) && inferred.is_none() {
                    tracing::warn!("the environment's spaces are not those in the run's {}", RunFolder::SPACES);
                }
                spec
            }
        };
        inferred.and_then(spaces::stored_spec).map_or(Ok(()), |stored| spaces::check_order(&stored, &spec))?;
        self.sandbox.runtime.warn_once(&spec.remarks().warnings);
        Ok((choice, spec))
    }

    /// `[policy]`, for a command that takes a scripted one.
    pub fn scripted_policy(&mut self) -> Result<Choice> {
        let table = self.rest.take_table("policy")?;
        self.choose(table, "policy", Kind::ScriptedPolicy, Some("random"))
    }

    /// A table of overrides, with the options of `base` that it leaves out, unless it names another plugin.
    pub(super) fn overlay(&self, base: &Table, chosen: &Choice, overrides: Table) -> Result<Table> {
        let named = overrides.get("plugin").map(|node| self.load(node)).transpose()?;
        let mut table =
            if named.is_none_or(|plugin| plugin.hash == chosen.plugin.hash) { base.clone() } else { Table::default() };
        table.merge(overrides);
        Ok(table)
    }

    pub(super) fn choose(&self, table: Table, section: &str, kind: Kind, default: Option<&str>) -> Result<Choice> {
        self.choose_within(table, section, kind, default, None)
    }

    /// Loads the plugin that a table names, and checks its options. Where a sub-network would be `mlp` by default, it is
    /// `network` instead.
    fn choose_within(
        &self,
        mut table: Table,
        section: &str,
        kind: Kind,
        default: Option<&str>,
        network: Option<&str>,
    ) -> Result<Choice> {
        let named = table.take("plugin")?;
        let plugin = match (&named, default) {
            (Some(node), _) => self.load(node)?,
            (None, Some(name)) => self.registry.plugin(&self.sandbox, name, Path::new(""))?,
            (None, None) => {
                let help = "name a recipe, pass `--env NAME`, or write `plugin = \"NAME\"` under `[env]`; `sandlot list` shows the names";
                return Err(Error::new(format!("no {kind} is given")).key(section).help(help));
            }
        };
        let description = &plugin.description;
        if description.kind != kind {
            let error = Error::new(format!(
                "`{section}.plugin` takes {}, but `{}` is {}",
                a(kind),
                description.name,
                a(description.kind)
            ));
            return Err(Error {
                place: named.map(|node| node.place),
                ..error.help("`sandlot list` shows the plugins of each kind")
            });
        }
        let options = &description.options;
        if named.as_ref().is_some_and(|node| node.origin.is_user()) {
            // No flag removes a key, so those that a run or a recipe has for its own plugin must give way.
            let foreign = |node: &mut Node| {
                !node.origin.is_user() && !description.options.iter().any(|option| same_name(&option.name, &node.key))
            };
            for node in table.0.extract_if(.., foreign) {
                tracing::warn!("{} has no option `{}`, so that is left out", plugin.title(), node.key.escape_debug());
            }
        }
        let mut choice = Choice::new(plugin.clone(), section);
        for option in options.iter().filter(|option| option.kind == OptionType::Network) {
            let inner = format!("{section}.{}", option.name);
            if inner.matches('.').count() > MAX_DEPTH {
                return Err(Error::new(format!("sub-networks are nested more than {MAX_DEPTH} deep")).key(inner));
            }
            // A plugin's default may name only a built-in, never one of the user's files.
            let default = option.default.as_str().filter(|name| self.registry.builtins.plugin(name).is_some());
            let default = default.map(|name| network.filter(|_| name == "mlp").unwrap_or(name));
            let own = table.take(&option.name)?.map_or(Ok(Table::default()), Node::into_plugin_table)?;
            choice
                .networks
                .insert(option.name.clone(), self.choose_within(own, &inner, Kind::NetworkPolicy, default, network)?);
        }
        let shown =
            named.filter(|node| node.origin.is_user()).and_then(|node| node.value(true).as_str().map(String::from));
        let listed =
            format!("`sandlot show {}` lists the options", shell_path(shown.as_ref().unwrap_or(&description.name)));
        let init_defaults = self.config.init_defaults;
        let options = Vec::from_iter(
            options.iter().map(|option| init_defaults.map_or(option.clone(), |own| own.adjust(&plugin, option))),
        );
        let (title, needs) = (format!("for {}", plugin.title()), &[&self.needs[..], &self.traits].concat());
        choice.options = OptionChecker { title, noun: "option", listed, needs }.values(table, &options)?;
        match choice.options.iter().find(|(_, value)| value.is_null()) {
            Some((name, _)) => Err(Error::new(format!("{} needs the option `{name}`", plugin.title()))
                .key(section)
                .help(format!("set `{section}.{name}`"))),
            None => Ok(choice),
        }
    }

    pub(super) fn load(&self, node: &Node) -> Result<Arc<Plugin>> {
        let load = || {
            let Value::String(name) = node.value(true) else {
                return Err(Error::new("`plugin` takes a name or a path, in quotes"));
            };
            let stored = matches!(*node.origin, Origin::Run(_));
            let hash = name.strip_prefix("plugins/").and_then(|file| file.strip_suffix(".wasm"));
            if let Some(program) = servers::plugin(&name).filter(|_| stored) {
                return Ok(program);
            }
            if name == ABSENT && (!node.origin.is_user() || !self.registry.has(&name) && !node.is_flag()) {
                return Ok(Plugin::absent());
            }
            if stored && !hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
                return Err(Error::new("a run's config may name only the plugins in its own folder")
                    .help("name another with `--set`"));
            }
            programs::admit_build(&name, node, self.registry)?;
            let plugin = self.registry.plugin(&self.sandbox, &name, node.origin.folder())?;
            if stored && RunFolder::plugin_path(&plugin) != name {
                return Err(Error::new(format!("`{name}` is damaged: it does not have the hash in its name")));
            }
            Ok(plugin)
        };
        load().map_err(|error| error.at(&node.place))
    }
}

/// Reads one of the host's tables that only some jobs have. If `needs` is empty this job has none, and its keys are refused.
fn optional_table<T: DeserializeOwned>(rest: &mut Table, section: &str, needs: &[&str]) -> Result<Option<T>> {
    optional_values(rest.take_table(section)?, section, needs)
}

fn optional_values<T: DeserializeOwned>(table: Table, section: &str, needs: &[&str]) -> Result<Option<T>> {
    let options = settings::optional_tables().into_iter().filter(|(name, _)| *name == section).flat_map(|(_, all)| all);
    let values = OptionChecker::host(section, needs).values(table, &Vec::from_iter(options))?;
    let read = || serde_json::from_value(values.into()).map_err(|error| Error::new(error.to_string()));
    (!needs.is_empty()).then(read).transpose()
}

fn check_cluster(Settings { cluster, run, eval, .. }: &Settings) -> Result<()> {
    match cluster {
        Some(cluster) if cluster.actors > run.envs => {
            Err(Error::new(format!("{} actors cannot share {} environments", cluster.actors, run.envs))
                .key("cluster.actors")
                .help("raise `run.envs`"))
        }
        Some(cluster) if cluster.evaluators > 0 && eval.every == 0 => {
            Err(Error::new("an evaluator would have nothing to do, since `eval.every` is 0").key("cluster.evaluators"))
        }
        _ => Ok(()),
    }
}

/// A kind with its article, such as "an algorithm".
fn a(kind: Kind) -> String {
    format!("{} {kind}", if matches!(kind, Kind::Environment | Kind::Algorithm) { "an" } else { "a" })
}

fn unknown_section(node: &Node) -> Error {
    let home = settings::tables()
        .into_iter()
        .chain(settings::optional_tables())
        .find(|(_, options)| options.iter().any(|option| same_name(&option.name, &node.key)));
    let help = match home {
        Some((section, _)) => format!("did you mean `{section}.{}`?", node.key),
        None => match synonyms::key_for(&node.key) {
            Some((key, remark)) => format!("did you mean `{key}`{remark}?"),
            None => format!("{}the tables are {}", did_you_mean(&node.key, SECTIONS), SECTIONS.join(", ")),
        },
    };
    Error::new(format!("unknown key `{}`", node.key)).at(&node.place).help(help)
}

/// Makes each path in `[folders]` absolute, so that a run can be resumed from anywhere.
fn resolve_folders(table: &mut Table, allowed: &trust::Allowed) -> Result<()> {
    for node in &mut table.0 {
        let Value::String(text) = node.value(true) else { continue };
        let path = node.origin.folder().join(text);
        let found =
            if node.origin.is_user() { trust::own_folder(&path) } else { trust::foreign_folder(&path, allowed) };
        node.content = Content::Value(json!(found.map_err(|error| error.at(&node.place))?));
    }
    Ok(())
}

/// Reads a number in `eval.goal` as `eval.stop_at`, since `goal = 475` can mean nothing else.
fn read_numeric_goal(eval: &mut Table) -> Result<()> {
    if let Some(index) = eval.0.iter().position(|node| same_name(&node.key, "goal") && node.value(false).is_number()) {
        let goal = eval.0.remove(index);
        if eval.get("stop_at").is_some_and(|other| Rc::ptr_eq(&other.origin, &goal.origin)) {
            return Err(Error::new("`goal` is a score to stop at, and so is `stop_at`")
                .at(goal.place)
                .help("remove one"));
        }
        eval.merge(Table(vec![Node { key: "stop_at".into(), ..goal }]));
    }
    Ok(())
}

fn find_metric(name: &str, env: &World) -> Result<String> {
    let own = evaluation_names(&env.spec);
    let names: Vec<_> = ["return", "length"].into_iter().chain(own.iter().map(String::as_str)).collect();
    let unknown = || {
        Error::new(format!("there is no metric `{name}`"))
            .key("eval.metric")
            .help(format!("there are: {}", names.join(", ")))
    };
    names.iter().find(|known| same_name(known, name)).map(ToString::to_string).ok_or_else(unknown)
}
