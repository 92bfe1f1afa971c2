//! Turns files and flags into a job. Every key is either used or refused.

mod acting;
mod agents;
mod changes;
mod data;
mod defaults;
mod lists;
mod model;
mod naming;
mod options;
pub(crate) mod pickles;
mod programs;
mod resolve;
mod settings;
mod synonyms;
mod text;
mod tree;
mod write;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use sandlot_contract::{Error, Result, same_name, shell_path};
use sandlot_train::{Job, RunFolder, read_file};

pub(crate) use self::defaults::{HAS_DATA, InitDefaults};
pub(crate) use self::model::show_states;
pub use self::naming::python_plugin;
pub use self::options::describe_need;
pub use self::resolve::Resolver;
pub use self::synonyms::key_for;
pub use self::text::read_text;
pub(crate) use self::tree::is_plugin_list;
use self::tree::{Content, Origin, Table};
pub use self::write::{Resolved, Spelling};
use crate::authoring::Language;
use crate::registry::{Builtins, Registry, is_path};
use crate::wording::did_you_mean;

/// Among the keys given to [`Config::check_flags`], this stands for the opponent of any group.
pub const OPPONENTS: &str = "agents.GROUP.opponent";

/// A config as it was written, with its overrides. [`Config::job`] checks it.
#[derive(Debug, Default)]
pub struct Config {
    tables: Table,
    /// Whether the job runs on a cluster.
    pub clustered: bool,
    /// The folder of the run that the config has been read from.
    run: Option<PathBuf>,
    /// The name of the recipe, or the stem of the file, that the config has been read from.
    recipe: Option<String>,
    /// The keys of `[eval]`, of `env` and `wrappers`, that have taken the place of training's.
    adopted: Vec<&'static str>,
    /// The tables that [`Config::remove`] has left out.
    removed: Vec<String>,
    /// Whether the spaces that the run has stored take the place of an outside program, which is then never started.
    pub(crate) offline: bool,
    /// The defaults that the weights of `--init` need.
    pub(crate) init_defaults: Option<InitDefaults>,
    /// The data set's file, once it has been found.
    data_file: OnceCell<data::DataFile>,
}

impl Config {
    fn of(tables: Table) -> Self {
        Self { tables, ..Self::default() }
    }

    /// The config that a cluster's leader has sent. Its plugins are under `cache`, as in a run folder.
    pub(crate) fn of_leader(text: &str, cache: &Path) -> Result<Self> {
        Ok(Self {
            tables: Table::parse(text, "the leader's config", Origin::Run(cache.into()))?,
            clustered: true,
            ..Self::default()
        })
    }

    /// Whether the config names an outside program as an environment.
    pub fn runs_programs(&self, registry: &Registry) -> bool {
        let inner = |table: &Table, key| table.get(key)?.clone().into_table().ok();
        let envs = [inner(&self.tables, "env"), inner(&self.tables, "eval").and_then(|eval| inner(&eval, "env"))];
        envs.iter().flatten().filter_map(|env| env.get("plugin")).any(|node| {
            let is_program = |name| {
                registry.program(name).is_some() || python_plugin(name, node.origin.folder(), registry).is_some()
            };
            node.value(true).as_str().is_some_and(is_program)
        })
    }

    /// Overrides keys with some TOML that holds a command's own defaults. It does not count as written by the user.
    pub fn assume(&mut self, text: &str) -> Result<()> {
        Table::parse(text, "the command's defaults", Origin::Recipe).map(|table| self.tables.merge(table))
    }

    /// Leaves out a table.
    pub fn remove(&mut self, key: &str) -> Result<()> {
        self.removed.push(key.into());
        self.tables.take(key).map(drop)
    }

    /// Whether a key, or a table, has been written.
    pub fn has(&self, key: &str) -> bool {
        let within = |table: Table, name| table.get(name).map(|node| node.clone().into_table().unwrap_or_default());
        key.split('.').try_fold(self.tables.clone(), within).is_some()
    }

    /// Whether a key has its value from the command line.
    fn is_flag(&self, key: &str) -> bool {
        let (tables, last) = key.rsplit_once('.').unwrap_or(("", key));
        self.table(tables).is_some_and(|table| table.get(last).is_some_and(tree::Node::is_flag))
    }

    /// Whether the command line sets any key of a table.
    pub(crate) fn has_flag_in(&self, table: &str) -> bool {
        self.table(table).is_some_and(|table| table.0.iter().any(tree::Node::is_flag))
    }

    /// Whether the user has given a key its value, in a file or on the command line.
    fn is_users(&self, key: &str) -> bool {
        let (tables, last) = key.rsplit_once('.').unwrap_or(("", key));
        self.table(tables).is_some_and(|table| table.get(last).is_some_and(|node| node.origin.is_user()))
    }

    /// The table with this dotted name, if it has been written.
    fn table(&self, name: &str) -> Option<Table> {
        let within = |table: Table, name| table.get(name)?.clone().into_table().ok();
        name.split('.').filter(|name| !name.is_empty()).try_fold(self.tables.clone(), within)
    }

    /// A built-in recipe by its name, or the user's own file by its path. Without either, the config is empty.
    pub fn recipe(builtins: &Builtins, name: Option<&str>) -> Result<Self> {
        let Some(name) = name else { return Ok(Self::default()) };
        let recipe = Path::new(name).file_stem().map(|stem| stem.display().to_string());
        let named = |tables| Self { recipe, ..Self::of(tables) };
        if let Some((name, text)) = builtins.recipe(name) {
            return Table::parse(text, name, Origin::Recipe).map(named);
        }
        let path = Path::new(name);
        if builtins.plugin(name).is_some() || name.ends_with(".wasm") || Language::of(path).is_ok() {
            let help = format!("to train in an environment with the defaults, use `--env {}`", shell_path(name));
            return Err(Error::new(format!("`{name}` is a plugin, not a recipe")).help(help));
        }
        if name.ends_with(".py") || !path.exists() && (name.contains(':') || naming::has_version(name)) {
            return Err(Error::new(format!("`{name}` is no recipe"))
                .help(format!("to train in it, use `--env {}`", shell_path(name))));
        }
        if !is_path(name) && !path.exists() {
            let hint = did_you_mean(name, builtins.recipes.iter().map(|(name, _)| *name));
            return Err(
                Error::new(format!("there is no recipe `{name}`")).help(format!("{hint}`sandlot list` shows them all"))
            );
        }
        Table::parse(&read_text(path)?, name, Origin::User(path.parent().unwrap_or(path).into())).map(named)
    }

    /// The config of a run, which may be a stranger's.
    pub fn of_run(run: &Path) -> Result<Self> {
        let path = run.join(RunFolder::CONFIG);
        if !path.exists() {
            return Err(Error::new(format!("{} holds no run: it has no {}", run.display(), RunFolder::CONFIG)));
        }
        Table::parse(&text::decode(&path, read_file(&path))?, &path.to_string_lossy(), Origin::Run(run.into()))
            .map(|tables| Self { run: Some(run.into()), ..Self::of(tables) })
    }

    /// Overrides keys, each given as `KEY=VALUE`, as `--set` takes it.
    pub fn set(&mut self, assignments: &[impl AsRef<str>]) -> Result<()> {
        assignments.iter().map(AsRef::as_ref).try_for_each(|assignment| {
            let place = format!("--set {assignment}");
            let malformed =
                || Error::new("`--set` takes KEY=VALUE").at(&place).help("for example, `--set algorithm.lr=1e-4`");
            let (key, value) = assignment.split_once('=').ok_or_else(malformed)?;
            self.tables.set(key, value, &place)
        })
    }

    /// Applies a flag that stands for a key, if it was given. The flag has the name of the key's last part, or of a
    /// plugin's table.
    pub fn flag(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let flag = key.trim_end_matches(".plugin").rsplit('.').next().unwrap_or(key);
        value.map_or(Ok(()), |value| self.tables.set(key, value, &format!("--{flag} {value}")))
    }

    /// Refuses a `KEY=VALUE` that is in none of the tables and keys that a command has `used`.
    pub fn check_flags(assignments: &[String], command: &str, used: &[&str]) -> Result<()> {
        let mut flags = Self::default();
        flags.set(assignments)?;
        let refuse = |key: &str, place: String| {
            let error = Error::new(format!("`{key}` does not apply to `{command}`")).at(place);
            if used.is_empty() { error } else { error.help(format!("it takes {}", used.join(", "))) }
        };
        for section in flags.tables.0 {
            let name = section.key.clone();
            // A list may be empty, and its entries have no names of their own.
            if is_plugin_list(&name) {
                if used.iter().any(|used| same_name(used, &name)) {
                    continue;
                }
                return Err(refuse(&name, section.place));
            }
            for node in section.into_table()?.0 {
                let key = format!("{name}.{}", node.key);
                let only_opponent = || {
                    node.clone().into_table().is_ok_and(|own| own.0.iter().all(|own| same_name(&own.key, "opponent")))
                };
                let opponents = same_name(&name, "agents") && used.contains(&OPPONENTS) && only_opponent();
                if !opponents && !used.iter().any(|used| same_name(used, &name) || same_name(used, &key)) {
                    return Err(refuse(&key, node.place));
                }
            }
        }
        Ok(())
    }

    /// Moves `[eval.env]` over `[env]` and `eval.wrappers` over `wrappers`, so that later overrides of those change what
    /// an evaluation plays.
    pub fn adopt_eval_env(&mut self) -> Result<()> {
        self.adopt("env").and_then(|()| self.adopt_eval_wrappers())
    }

    /// Moves `eval.wrappers`, if it is given, over `wrappers`.
    pub fn adopt_eval_wrappers(&mut self) -> Result<()> {
        self.adopt("wrappers")
    }

    fn adopt(&mut self, key: &'static str) -> Result<()> {
        let eval = self.tables.0.iter_mut().find(|node| same_name(&node.key, "eval"));
        let Some(Content::Table(eval)) = eval.map(|node| &mut node.content) else { return Ok(()) };
        let Some(node) = eval.take(key)? else { return Ok(()) };
        if key == "wrappers" || node.clone().into_table()?.get("plugin").is_some() {
            self.tables.take(key)?;
        }
        self.tables.merge(Table(vec![node]));
        self.adopted.push(key);
        Ok(())
    }

    /// Checks every key, and loads the plugins.
    pub fn job(&self, registry: &Registry) -> Result<Job> {
        Resolver::new(self, registry).and_then(Resolver::job).map_err(|error| self.locate(error))
    }

    /// The name for the folder of a new run. It includes a Python environment that the command line has chosen.
    pub fn run_name(&self, job: &Job) -> String {
        let source = job.settings.data.as_ref().and_then(|data| data.path.as_ref().or(data.minari.as_ref()));
        let data =
            source.filter(|_| job.env.choice.plugin.is_absent()).and_then(|source| Path::new(source).file_stem());
        let env = data.map_or_else(|| job.env.choice.short_name().to_string(), |stem| stem.display().to_string());
        let is_chosen =
            self.is_flag("env.id") || self.tables.place("env.plugin").is_some_and(|at| at.starts_with("--env "));
        match &self.recipe {
            None => format!("{env}-{}", job.algorithm.name()),
            Some(recipe) if is_chosen && job.env.choice.is_python() => format!("{recipe}-{env}"),
            Some(recipe) => recipe.clone(),
        }
    }

    /// Adds the file and line, or the flag, to an error that blames a key.
    pub fn locate(&self, error: Error) -> Error {
        let written = || Some(self.tables.place(error.key.as_ref()?)?.to_owned());
        Error { place: error.place.clone().or_else(written), ..error }
    }
}
