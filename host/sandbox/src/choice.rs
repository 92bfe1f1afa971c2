//! A plugin with its options, as a config has chosen it.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandlot_contract::{Moment, OptionSpec, Result, Schedule, printable};
use sandlot_tensor::random::Key;
use serde_json::{Map, Value};

use crate::bindings::guest;
use crate::instance::{Instance, exported};
use crate::plugin::Plugin;
use crate::sandbox::Sandbox;
use crate::wasi::Mounts;

/// A plugin, and the value of each of its options.
#[derive(Clone)]
pub struct Choice {
    /// The compiled plugin, or the stand-in for an outside program.
    pub plugin: Arc<Plugin>,
    /// The config table that chose it, such as `policy.encoder`.
    pub section: String,
    /// The checked value of each option. An option that does not apply, or that is a network, is left out.
    pub options: Map<String, Value>,
    /// The policy chosen for each option of the type `network`, by the option's name.
    pub networks: BTreeMap<String, Choice>,
    /// For a Python environment that has been pickled: the whole path at which the pickle can be read now.
    pub pickle: Option<std::path::PathBuf>,
}

impl Choice {
    /// A plugin with its defaults.
    pub fn new(plugin: Arc<Plugin>, section: &str) -> Self {
        Self { plugin, section: section.into(), options: Map::new(), networks: BTreeMap::new(), pickle: None }
    }

    /// Whether it is an environment that the bridge runs in the user's Python.
    pub fn is_python(&self) -> bool {
        self.plugin.is_program() && self.options.contains_key("python")
    }

    /// The file and the name in the id of a pickled Python environment, which has the form `FILE.pickle:Name`.
    pub fn pickled_id(&self) -> Option<(&str, &str)> {
        let id = self.options.get("id")?.as_str().filter(|_| self.is_python())?;
        id.rsplit_once(':').filter(|(file, _)| file.ends_with(".pickle") && self.plugin.description.name == "python")
    }

    /// What the user calls it: a Python environment's id, or else the plugin's name.
    pub fn name(&self) -> String {
        let id = self.options.get("id").and_then(Value::as_str).filter(|_| self.is_python());
        printable(self.pickled_id().map(|(_, name)| name).or(id).unwrap_or(&self.plugin.description.name))
    }

    /// [`Choice::name`] without any module or path, and fit to be part of a file's name.
    pub fn short_name(&self) -> String {
        let name = self.name();
        let (module, last) = name.rsplit_once(':').unwrap_or(("", &name));
        // A function such as `parallel_env` or `make` says less than its module does.
        let module = module.trim_end_matches(".py").rsplit(['.', '/']).next().filter(|module| !module.is_empty());
        let is_function = last.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let plain = |c: char| if c.is_alphanumeric() || c == '_' { c } else { '-' };
        module.filter(|_| is_function).unwrap_or(last).chars().take(64).map(plain).collect()
    }

    /// How messages name it, such as "environment `LunarLander-v3`".
    pub fn title(&self) -> String {
        format!("{} `{}`", self.plugin.description.kind, self.name())
    }

    /// The name and the schedule of each live option.
    pub fn schedules(&self) -> impl Iterator<Item = (&str, Schedule)> {
        let live = self.plugin.description.options.iter().filter(|option| option.live);
        live.map(|OptionSpec { name, default, .. }| {
            (&**name, Schedule::new(format!("{}.{name}", self.section), self.options.get(name).unwrap_or(default)))
        })
    }

    /// This choice, and the choices for its sub-networks at any depth.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.networks.values().flat_map(Self::all)).collect()
    }

    /// The JSON that the plugin is given: every option, and each live one at its first value.
    pub fn options_json(&self) -> String {
        let defaults =
            self.plugin.description.options.iter().map(|option| (option.name.clone(), option.default.clone()));
        let first = self.schedules().map(|(name, schedule)| (name.into(), schedule.at(0).into()));
        Value::Object(defaults.chain(self.options.clone()).chain(first).collect()).to_string()
    }

    /// Makes an instance of the plugin. `key` seeds the randomness that WASI gives it.
    pub(crate) fn instantiate(&self, sandbox: &Sandbox, key: Key) -> Result<Instance> {
        let plugin = &self.plugin;
        let mounts = Mounts { data: sandbox.folders.of(plugin.description.kind), plugin: plugin.unpacked_files()? };
        let instance =
            Instance::new(sandbox, plugin.component()?, &plugin.description.name, plugin.title(), key, mounts)?;
        Ok(Instance { section: self.section.clone(), ..instance })
    }
}

/// Keeps an instance's live options up to date.
pub(crate) struct LiveOptions {
    guest: Option<guest::live::Guest>,
    /// Each live option's name and schedule, and the value that the instance has now.
    options: Vec<(String, Schedule, f64)>,
}

impl LiveOptions {
    pub fn new(instance: &mut Instance, choice: &Choice) -> Result<Self> {
        let guest = choice.plugin.exports("live").then(|| exported!(instance, choice.plugin, live)).transpose()?;
        let options = choice.schedules().map(|(name, schedule)| (name.into(), schedule.clone(), schedule.at(0)));
        Ok(Self { guest, options: options.collect() })
    }

    /// The options whose values have changed since the last call, with their values at `moment`.
    pub fn changes(&mut self, moment: &Moment) -> Vec<(String, f64)> {
        let changed = |(name, schedule, known): &mut (String, Schedule, f64)| {
            (std::mem::replace(known, schedule.value(moment)) != *known).then(|| (name.clone(), *known))
        };
        self.options.iter_mut().filter_map(changed).collect()
    }

    /// Tells the instance of each option whose value has changed.
    pub fn advance(&mut self, instance: &mut Instance, moment: &Moment) -> Result<()> {
        self.changes(moment).into_iter().try_for_each(|(name, value)| self.set(instance, &name, value))
    }

    pub fn set(&self, instance: &mut Instance, name: &str, value: f64) -> Result<()> {
        self.guest.as_ref().map_or(Ok(()), |guest| instance.call(|store| guest.call_set(store, name, value)))
    }
}
