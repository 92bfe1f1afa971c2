//! The weights that `--init` starts a run from, and the settings to change if they do not fit it.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandlot_contract::{Error, ErrorKind, Result, Spec, printable};
use sandlot_sandbox::{Choice, Policies};
use sandlot_tensor::Role;
use sandlot_train::{Checkpoint, Checkpoints, Job, RunFolder, Trainee, Trainer, read_file};
use serde_json::{Map, Value};

use crate::agent::checkpoint_of;
use crate::config::{HAS_DATA, InitDefaults, read_text};
use crate::registry::Registry;
use crate::spaces;

/// Values by their dotted keys, such as `policy.hidden`.
type Settings = Map<String, Value>;

/// The tables of a config that choose and set up the policies.
const POLICY_TABLES: [&str; 3] = ["policy", "networks", "agents"];
/// The keys of a Python environment that decide how its spaces are converted.
const CONVERSIONS: [&str; 3] = ["rules", "channels", "ignore"];

/// The weights of an earlier run, with what is known of how that was set up.
pub(crate) struct Init {
    checkpoint: Checkpoint,
    source: Source,
}

enum Source {
    /// The run in this folder.
    Run(PathBuf),
    /// A safetensors export, with its metadata.
    Export(Settings),
}

impl Init {
    /// Reads `DIR`, `DIR@best`, `DIR@STEP`, or the path of a safetensors export.
    pub fn load(text: &str) -> Result<Self> {
        let path = Path::new(text);
        if path.is_file() || !path.exists() && text.ends_with(".safetensors") {
            let unreadable = |error| Error::new(format!("cannot read {text}: {error}")).kind(ErrorKind::Storage);
            let (mut checkpoint, metadata) = Checkpoint::import(&read_file(path).map_err(unreadable)?)?;
            checkpoint.progress.settings = exported_settings(&metadata).into_iter().collect();
            return Ok(Self { checkpoint, source: Source::Export(metadata) });
        }
        let (folder, which) = checkpoint_of(text)?;
        Ok(Self { checkpoint: Checkpoints::of(&folder).load(which)?, source: Source::Run(folder) })
    }

    /// The defaults that make a new run's networks fit these weights.
    pub fn defaults(&self) -> InitDefaults {
        InitDefaults::of(&self.checkpoint)
    }

    /// Gives the weights to a job's trainer. If they do not fit, the error's help names the settings to change.
    pub fn apply(&self, job: &Job, trainer: &mut Trainer, registry: &Registry) -> Result<()> {
        if matches!(self.source, Source::Export(_)) && job.trainees.len() > 1 {
            return Err(Error::new(format!("an export holds one policy, and this run trains {}", job.trainees.len()))
                .help("start from the folder of a run that has them all"));
        }
        if let Some(earlier) = self.spaces() {
            spaces::check_order(&earlier, self.spaces_of(job))?;
        }
        let loaded = if self.is_clone_for(job, registry) {
            self.take_over(job, trainer)
        } else {
            trainer.fine_tune(&self.checkpoint)
        };
        match loaded {
            Err(error) if error.kind == ErrorKind::Input && error.key.as_deref() != Some("algorithm.normalize_obs") => {
                match self.advice(job, registry) {
                    Some(advice) => Err(error.help(printable(&advice))),
                    None => Err(error),
                }
            }
            outcome => outcome.inspect(|()| self.warn_of_other_policies(job, registry)),
        }
    }

    /// Whether the weights were learned from a data set, by another algorithm than the job's.
    fn is_clone_for(&self, job: &Job, registry: &Registry) -> bool {
        let earlier = self.settings(job, registry);
        let is_other = earlier.get("algorithm.plugin").is_some_and(|name| *name != job.algorithm.name());
        is_other && earlier.contains_key(HAS_DATA) && job.trainees.len() == 1
    }

    /// Loads the networks that the job's algorithm has too. The policy must then act as it did.
    fn take_over(&self, job: &Job, trainer: &mut Trainer) -> Result<()> {
        let standardizes = |name: &str| name.starts_with("obs.");
        let is_standardized = self.checkpoint.weight_names().any(standardizes);
        if weight_shapes(job).is_some_and(|own| own.iter().any(|(name, _)| standardizes(name)) != is_standardized) {
            return Err(Error::new(format!("the policy needs `algorithm.normalize_obs={is_standardized}`"))
                .key("algorithm.normalize_obs"));
        }
        let fresh = Vec::from_iter(trainer.take_over(&self.checkpoint)?.iter().map(|name| format!("`{name}`")));
        if !fresh.is_empty() {
            tracing::info!("`--init` has no weights for {}, which start afresh", fresh.join(", "));
        }
        Ok(())
    }

    /// The spaces that the weights were trained on. A run stores those before its wrappers, and an export those after.
    fn spaces(&self) -> Option<Arc<Spec>> {
        match &self.source {
            Source::Run(folder) => spaces::stored_spec(folder),
            Source::Export(metadata) => Spec::parse(&metadata.get("spec")?.to_string()).ok().map(Arc::new),
        }
    }

    /// A job's spaces at the same point as [`Init::spaces`].
    fn spaces_of<'a>(&self, job: &'a Job) -> &'a Spec {
        if matches!(self.source, Source::Run(_)) { job.env.bare.raw() } else { job.trainees[0].spec.raw() }
    }

    /// Warns of policies' options that leave the weights' shapes as they were, such as an activation function.
    fn warn_of_other_policies(&self, job: &Job, registry: &Registry) {
        let mut earlier = self.settings(job, registry);
        earlier.retain(|key, _| key.split('.').next().is_some_and(|table| POLICY_TABLES.contains(&table)));
        let changes = printable(&changes(&earlier, job).join(" and "));
        if !changes.is_empty() {
            tracing::warn!(
                "the weights of `--init` fit, but may act otherwise, since they were trained with {changes}"
            );
        }
    }

    fn settings(&self, job: &Job, registry: &Registry) -> Settings {
        match &self.source {
            Source::Run(folder) => stored_settings(folder, job, registry),
            Source::Export(metadata) => exported_settings(metadata),
        }
    }

    /// What to change so that the weights fit a job, if the earlier settings or spaces show that.
    fn advice(&self, job: &Job, registry: &Registry) -> Option<String> {
        let earlier = self.settings(job, registry);
        let mut changes = changes(&earlier, job);
        if self.is_clone_for(job, registry) {
            changes.retain(|change| !change.starts_with("`algorithm."));
        }
        let mut advice = Vec::new();
        if !changes.is_empty() {
            advice.push(format!("set {}, as in the run that trained the weights", changes.join(" and ")));
        }
        if matches!(&self.source, Source::Run(folder) if spaces::are_from_data(folder)) && advice.is_empty() {
            advice.push(spaces::TRAIN_WITH_ENV.into());
        } else if let Some(spaces) = self.spaces().filter(|spaces| !spaces.has_spaces_of(self.spaces_of(job))) {
            let parts = spaces::describe(&spaces).join("; ");
            advice.push(format!("choose an `env` with the spaces that the weights were trained on ({parts})"));
        }
        if advice.is_empty() && (earlier.contains_key("wrappers") || !job.env.wrappers.is_empty()) {
            advice.push("set the same `wrappers` as the run that trained the weights had".into());
        }
        (!advice.is_empty()).then(|| advice.join("; and "))
    }
}

/// The settings that an export of one policy records, under the keys of a run that trains only that policy.
pub(crate) fn settings_to_export(job: &Job, trainee: &Trainee) -> Settings {
    let without_group = |(key, value): (String, Value)| {
        (inherited_from(&key).filter(|_| key.starts_with("agents.")).unwrap_or(key), value)
    };
    network_settings(job, std::slice::from_ref(trainee)).into_iter().map(without_group).collect()
}

/// The settings that some trainees' networks may depend on. Plugins are given by name, and live options are left out.
fn network_settings(job: &Job, trainees: &[Trainee]) -> Settings {
    let mut settings = Settings::new();
    let policies = trainees.iter().map(|trainee| &trainee.policies).flat_map(Policies::all);
    for Choice { plugin, section, options, .. } in policies.chain([&job.algorithm]) {
        settings.insert(format!("{section}.plugin"), plugin.description.name.clone().into());
        for option in plugin.description.options.iter().filter(|option| !option.live) {
            settings.extend(options.get(&option.name).map(|own| (format!("{section}.{}", option.name), own.clone())));
        }
    }
    settings.extend(job.settings.data.as_ref().map(|_| (HAS_DATA.into(), false.into())));
    settings.insert("preprocess.frame_stack".into(), job.settings.preprocess.frame_stack.into());
    for key in CONVERSIONS.into_iter().filter(|_| job.env.choice.is_python()) {
        // A run from before `env.rules` existed has the first rules.
        let value = job.env.choice.options.get(key).cloned().or((key == "rules").then(|| 1.into()));
        settings.extend(value.map(|value| (format!("env.{key}"), value)));
    }
    settings
}

/// The settings in an export's metadata. An export of the first release has only its policy's and its preprocessing.
fn exported_settings(metadata: &Settings) -> Settings {
    if let Some(Value::Object(settings)) = metadata.get("settings") {
        return settings.clone();
    }
    let (mut settings, entry) = (Settings::new(), |key| metadata.get(key).unwrap_or(&Value::Null));
    flatten("policy.plugin", &entry("policy")["plugin"], &mut settings);
    flatten("policy", &entry("policy")["options"], &mut settings);
    flatten("preprocess", entry("preprocess"), &mut settings);
    settings.insert("env.rules".into(), 1.into());
    settings
}

/// The settings in a run's config, with each stored plugin under its own name. What cannot be read is left out.
fn stored_settings(run: &Path, job: &Job, registry: &Registry) -> Settings {
    let config = read_text(&run.join(RunFolder::CONFIG)).ok().and_then(|text| toml::from_str::<Value>(&text).ok());
    let mut settings = Settings::new();
    for (section, table) in config.iter().filter_map(Value::as_object).flatten() {
        flatten(section, table, &mut settings);
    }
    let is_hash = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
    for (_, value) in settings.iter_mut().filter(|(key, _)| key.ends_with(".plugin") && !key.starts_with("env.")) {
        let stored = value.as_str().filter(|path| {
            path.strip_prefix("plugins/").and_then(|file| file.strip_suffix(".wasm")).is_some_and(is_hash)
        });
        let plugin = stored.and_then(|path| registry.plugin(&job.sandbox, path, run).ok());
        *value = plugin.map(|plugin| plugin.description.name.clone()).into();
    }
    settings.retain(|_, value| !value.is_null());
    settings
}

fn flatten(key: &str, value: &Value, settings: &mut Settings) {
    match value {
        Value::Object(table) => table.iter().for_each(|(name, own)| flatten(&format!("{key}.{name}"), own, settings)),
        Value::Null => {}
        _ => _ = settings.insert(key.into(), value.clone()),
    }
}

/// The earlier settings that a job must take over to have the same networks, each as `KEY=VALUE` in backticks.
fn changes(earlier: &Settings, job: &Job) -> Vec<String> {
    let now = network_settings(job, &job.trainees);
    let has_other_algorithm = earlier.get("algorithm.plugin").is_some_and(|name| *name != now["algorithm.plugin"]);
    let shapes = LazyCell::new(|| weight_shapes(job));
    let matters = |key: &str, value: &Value| match key.split_once('.') {
        // Most of an algorithm's options have no say in its networks, and only recording it again tells which do.
        Some(("algorithm", option)) if option != "plugin" => {
            let mut other = job.clone();
            other.algorithm.options.insert(option.into(), value.clone());
            let is_comparable = !has_other_algorithm && now.contains_key(key);
            is_comparable && weight_shapes(&other).is_some_and(|own| Some(own) != *shapes)
        }
        Some(("data", _)) => false,
        Some((table, rest)) if POLICY_TABLES.contains(&table) => !rest.split('.').any(|inner| inner == "opponent"),
        _ => now.contains_key(key),
    };
    let mut changes = Vec::new();
    for key in earlier.keys().chain(now.keys().filter(|&key| !earlier.contains_key(key))) {
        if let Some(value) = in_force(earlier, key).filter(|&own| in_force(&now, key) != Some(own) && matters(key, own))
        {
            changes.push(format!("`{key}={}`", value.as_str().map_or_else(|| value.to_string(), Into::into)));
        }
    }
    changes
}

/// The value that a key has or, if it is not set, inherits.
fn in_force<'a>(settings: &'a Settings, key: &str) -> Option<&'a Value> {
    settings.get(key).or_else(|| in_force(settings, &inherited_from(key)?))
}

/// The key that a key of one group or of one network overrides, as `networks.value.hidden` does `policy.hidden`.
fn inherited_from(key: &str) -> Option<String> {
    let (_, rest) = key.strip_prefix("agents.").or(key.strip_prefix("networks."))?.split_once('.')?;
    Some(if rest.starts_with("networks.") { rest.into() } else { format!("policy.{rest}") })
}

/// The name and the shape of each weight that a job's policies have, unless its algorithm refuses the job.
fn weight_shapes(job: &Job) -> Option<Vec<(String, Vec<usize>)>> {
    let mut shapes = Vec::new();
    for trainee in 0..job.trainees.len() {
        let (_, recording) = job.record(trainee).ok()?;
        let variables = recording.graph.variables().iter();
        let weights = variables.filter(|variable| matches!(variable.role, Role::Parameter | Role::Statistic));
        shapes.extend(weights.map(|weight| (weight.name.clone(), weight.dims.to_vec())));
    }
    Some(shapes)
}
