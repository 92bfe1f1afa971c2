//! A sweep's file, and the trials that it calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sandlot_contract::{Error, Result, parse_count, same_name};
use sandlot_tensor::random::Key;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::authoring::Language;
use crate::config::{is_plugin_list, read_text};
use crate::registry::{Registry, is_path};
use crate::wording::did_you_mean;

const MAX_RUNS: usize = 100_000;
const KEYS: [&str; 9] = ["recipe", "seeds", "samples", "seed", "set", "grid", "random", "variants", "population"];
const RANKING: [&str; 3] = ["eval.metric", "eval.goal", "eval.every"];
const DRAWS: [&str; 3] = ["uniform", "log", "int"];

/// Values by their dotted keys.
pub type Settings = Map<String, Value>;

/// One combination of settings, which is run with each seed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub name: String,
    pub settings: Settings,
}

/// A sweep's `[population]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Population {
    pub every: u64,
    pub replace: f64,
    pub factors: Vec<f64>,
    /// Whether members are compared by their return in training, and not by their evaluation.
    pub by_training: bool,
}

/// All that a sweep's file says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SweepPlan {
    pub recipe: Option<String>,
    pub seeds: Vec<u64>,
    /// The seed of the sweep's own draws, of random settings and of a population's changes.
    pub seed: u64,
    /// The settings that all trials have.
    pub shared: Settings,
    pub trials: Vec<Trial>,
    pub population: Option<Population>,
}

/// Turns nested tables into dotted keys. A range to draw from, such as `{ log = [1, 9] }`, stays one value.
fn flatten(table: &Value, prefix: &str, into: &mut Settings) {
    for (key, value) in table.as_object().into_iter().flatten() {
        match value.as_object().filter(|own| {
            !own.is_empty() && !own.iter().all(|(key, range)| DRAWS.contains(&key.as_str()) && range.is_array())
        }) {
            Some(_) => flatten(value, &format!("{prefix}{key}."), into),
            None => drop(into.insert(format!("{prefix}{key}"), value.clone())),
        }
    }
}

fn settings(table: &Value, name: &str) -> Result<Settings> {
    let mut all = Settings::new();
    flatten(table, "", &mut all);
    (table.is_null() || table.is_object()).then_some(all).ok_or_else(|| Error::new(format!("`{name}` must be a table")))
}

fn lower_case(table: &Value) -> Value {
    let lower = |own: &Map<_, _>| {
        own.iter().map(|(key, value): (&String, &Value)| (key.to_lowercase(), value.clone())).collect()
    };
    table.as_object().map_or(table.clone(), |own| Value::Object(lower(own)))
}

fn check_keys(table: &Value, known: &[&str]) -> Result<()> {
    let unknown = table.as_object().into_iter().flatten().find(|(key, _)| !known.contains(&key.as_str()));
    unknown.map_or(Ok(()), |(key, _)| {
        Err(Error::new(format!("unknown key `{key}`")).help(format!(
            "{}the keys are {}",
            did_you_mean(key, known.iter().copied()),
            known.join(", ")
        )))
    })
}

fn count(value: &Value, name: &str, least: u64) -> Result<u64> {
    let count = parse_count(value.to_string().trim_matches('"')).and_then(|count| u64::try_from(count).ok());
    count
        .filter(|&count| count >= least)
        .ok_or_else(|| Error::new(format!("`{name}` takes a whole number from {least} up")))
}

/// A number to four significant digits, which is all that a setting needs.
pub fn rounded(value: f64) -> Value {
    format!("{value:.3e}").parse::<f64>().unwrap_or(value).into()
}

/// Makes the relative paths in the value of a key start at the folder of the sweep's file.
fn rebase(key: &str, value: &mut Value, folder: &Path, registry: &Registry) {
    let is_local = |name: &str| is_path(name) || !registry.has(name) && Language::of(&folder.join(name)).is_ok();
    let names_a_file = key.starts_with("folders.") || key == "data.path";
    match value {
        Value::Array(entries) if is_plugin_list(key) => {
            for entry in entries {
                let name = if entry.get("plugin").is_some() { &mut entry["plugin"] } else { entry };
                rebase(".plugin", name, folder, registry);
            }
        }
        Value::String(path) if key.ends_with(".plugin") && is_local(path) || names_a_file => {
            *path = folder.join(&*path).display().to_string();
        }
        _ => {}
    }
}

fn draw(name: &str, from: &Value, key: Key) -> Result<Value> {
    let share = f64::from(key.uniform(0, 0));
    let range = from.as_object().filter(|own| own.len() == 1).and_then(|own| own.iter().next());
    let range = range.and_then(|(kind, ends)| {
        Some((kind.as_str(), <[f64; 2]>::deserialize(ends).ok().filter(|[low, high]| low <= high)?))
    });
    match (from.as_array().filter(|choices| !choices.is_empty()), range) {
        (Some(choices), _) => Ok(choices[(share * choices.len() as f64) as usize].clone()),
        (_, Some(("uniform", [low, high]))) => {
            Ok(rounded(low + share * (high - low)).as_f64().map(|value| value.clamp(low, high)).into())
        }
        (_, Some(("log", [low, high]))) if low > 0.0 => {
            Ok(rounded(low * (high / low).powf(share)).as_f64().map(|value| value.clamp(low, high)).into())
        }
        (_, Some(("int", [low, high]))) => {
            Ok(((low.ceil() + share * (high.floor() - low.ceil() + 1.0)).floor() as i64).into())
        }
        _ => Err(Error::new(format!("`random.{name}` cannot be {from}"))
            .help("give a list, or `{ uniform = [low, high] }`, `log` for positive ends, or `int`")),
    }
}

impl SweepPlan {
    /// Reads a sweep's file. `overrides` are the `KEY=VALUE` that every trial gets beside the file's.
    pub fn read(path: &Path, overrides: &[String], registry: &Registry) -> Result<Self> {
        let text = read_text(path)?;
        let file: Value = toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
            Error::new(format!("this is not valid TOML: {}", error.message())).at(format!("{}:{line}", path.display()))
        })?;
        // However the path is spelled, it is the same sweep.
        let whole = path.canonicalize().unwrap_or(path.into());
        let plan = Self::of(&lower_case(&file), whole.parent().unwrap_or(path), registry);
        plan.and_then(|plan| plan.check_keys(overrides).map(|()| plan))
            .map_err(|error| error.at(path.display().to_string()))
    }

    /// Refuses a key that would have no effect, or that would make trials incomparable.
    fn check_keys(&self, overrides: &[String]) -> Result<()> {
        let given =
            Vec::from_iter(overrides.iter().map(|own| own.split_once('=').map_or(&**own, |(key, _)| key.trim())));
        for Trial { settings, .. } in &self.trials {
            let varied = Vec::from_iter(settings.keys().map(String::as_str));
            if given
                .iter()
                .chain(&varied)
                .copied()
                .chain(self.shared.keys().map(String::as_str))
                .any(|key| same_name(key, "run.seed"))
            {
                return Err(Error::new("`run.seed` is chosen by `seeds`"));
            }
            for (index, key) in varied.iter().enumerate() {
                let is_among = |keys: &[&str]| keys.iter().any(|other| same_name(key, other));
                let problem = match () {
                    () if is_among(&varied[..index]) => "is varied twice",
                    () if is_among(&given) => "is varied, so `--set` cannot give it",
                    () if is_among(&RANKING) => "cannot be varied: all trials are ranked alike",
                    () => continue,
                };
                return Err(Error::new(format!("`{key}` {problem}")));
            }
        }
        Ok(())
    }

    fn of(file: &Value, folder: &Path, registry: &Registry) -> Result<Self> {
        check_keys(file, &KEYS)?;
        let optional = |key: &str, least| file.get(key).map(|value| count(value, key, least)).transpose();
        let seeds: Vec<u64> = match &file["seeds"] {
            Value::Array(seeds) => seeds.iter().map(|seed| count(seed, "seeds", 0)).collect::<Result<_>>()?,
            _ => (1..=optional("seeds", 1)?.unwrap_or(1).min(MAX_RUNS as u64 + 1)).collect(),
        };
        if seeds.is_empty() || std::collections::BTreeSet::from_iter(&seeds).len() < seeds.len() {
            return Err(Error::new("`seeds` takes their number, or a list with none twice"));
        }
        let recipe = file
            .get("recipe")
            .map(|name| name.as_str().ok_or_else(|| Error::new("`recipe` takes a name or a path")))
            .transpose()?;
        let recipe =
            recipe.map(|name| if is_path(name) { folder.join(name).display().to_string() } else { name.into() });
        let (seed, shared) = (optional("seed", 0)?.unwrap_or(1), settings(&file["set"], "set")?);
        let trials = Self::trials(file, optional("samples", 1)?, Key::new(seed), MAX_RUNS / seeds.len())?;
        let mut plan = Self { recipe, seeds, seed, shared, trials, population: None };
        plan.population = file.get("population").map(|table| plan.population(&lower_case(table))).transpose()?;
        let all = plan.trials.iter_mut().map(|trial| &mut trial.settings).chain([&mut plan.shared]).flatten();
        all.for_each(|(key, value)| rebase(key, value, folder, registry));
        Ok(plan)
    }

    /// A trial for each combination of a variant, a point of the grid and a random sample.
    fn trials(file: &Value, samples: Option<u64>, key: Key, most: usize) -> Result<Vec<Trial>> {
        settings(&file["variants"], "variants")?;
        let variants = file["variants"].as_object().into_iter().flatten();
        let mut all = variants
            .map(|(name, table)| Ok(Trial { name: name.clone(), settings: settings(table, name)? }))
            .collect::<Result<Vec<_>>>()?;
        all.extend(all.is_empty().then(|| Trial { name: String::new(), settings: Settings::new() }));
        let (grid, random) = (settings(&file["grid"], "grid")?, settings(&file["random"], "random")?);
        if samples.is_some() == random.is_empty() {
            return Err(Error::new("`samples` and `[random]` go together"));
        }
        if let Some(key) = grid.keys().chain(random.keys()).find(|key| {
            grid.contains_key(*key) && random.contains_key(*key)
                || all.iter().any(|own| own.settings.contains_key(*key))
        }) {
            return Err(Error::new(format!("`{key}` is varied twice")));
        }
        let mut multiply = |count: usize, vary: &dyn Fn(&mut Settings, usize) -> Result<()>| {
            if all.len().saturating_mul(count) > most {
                return Err(Error::new(format!("it has more than {MAX_RUNS} runs")));
            }
            all = all.iter().flat_map(|trial| std::iter::repeat_n(trial.clone(), count)).collect();
            all.iter_mut().zip((0..count).cycle()).try_for_each(|(trial, index)| vary(&mut trial.settings, index))
        };
        for (name, values) in &grid {
            let values = values
                .as_array()
                .filter(|all| !all.is_empty())
                .ok_or_else(|| Error::new(format!("`grid.{name}` takes a list of values")))?;
            multiply(values.len(), &|settings, index| {
                settings.insert(name.clone(), values[index].clone());
                Ok(())
            })?;
        }
        multiply(samples.unwrap_or(1) as usize, &|settings, index| {
            random.iter().try_for_each(|(name, from)| {
                draw(name, from, key.named(name).at(index as u64))
                    .map(|value| drop(settings.insert(name.clone(), value)))
            })
        })?;
        // A name is also a folder's.
        let (mut seen, variants) = (BTreeMap::<String, usize>::new(), file["variants"].as_object().map_or(0, Map::len));
        let (numbered, digits) = (all.len() > variants, (all.len() / variants.max(1)).to_string().len());
        for trial in &mut all {
            let plain =
                trial.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-").trim_matches('-').to_owned();
            let count = *seen.entry(plain.to_lowercase()).and_modify(|count| *count += 1).or_insert(1);
            let name = if plain.is_empty() { "trial".into() } else { plain };
            trial.name = if numbered || count > 1 { format!("{name}-{count:0digits$}") } else { name };
        }
        // A number that tells two names apart may give a third's.
        let mut taken = BTreeSet::from_iter(all.iter().map(|trial| trial.name.to_lowercase()));
        let mut given = BTreeSet::new();
        for trial in all.iter_mut().filter(|trial| !given.insert(trial.name.to_lowercase())) {
            let mut names = (2..).map(|count| format!("{}-{count}", trial.name));
            trial.name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        }
        Ok(all)
    }

    fn population(&self, table: &Value) -> Result<Population> {
        check_keys(table, &["every", "replace", "factors", "rank"])?;
        let replace =
            table.get("replace").map_or(Some(0.25), Value::as_f64).filter(|share| *share > 0.0 && *share <= 0.5);
        let factors = table.get("factors").map_or(Some(vec![0.8, 1.25]), |list| Vec::<f64>::deserialize(list).ok());
        let fixed = |key: &&String| {
            let key = key.to_lowercase();
            !["algorithm.", "env."].iter().any(|table| key.starts_with(table)) || key.ends_with(".plugin")
        };
        if let Some(key) = self.trials.iter().flat_map(|trial| trial.settings.keys()).find(fixed) {
            return Err(Error::new(format!("a population cannot vary `{key}`")).help(
                "its members swap weights, so they differ only in the algorithm's and the environment's options",
            ));
        }
        if self.trials.len() < 2 {
            return Err(Error::new("a population needs at least two members")
                .help("each trial is one: add `[grid]` or `[random]`"));
        }
        Ok(Population {
            by_training: match table.get("rank").map_or(Some("eval"), Value::as_str) {
                Some("eval") => false,
                Some("training") => true,
                _ => return Err(Error::new("`population.rank` takes `eval` or `training`")),
            },
            every: count(&table["every"], "population.every", 1)?,
            replace: replace.ok_or_else(|| Error::new("`population.replace` takes a share above 0, and up to 0.5"))?,
            factors: factors
                .filter(|all| !all.is_empty() && all.iter().all(|factor| *factor > 0.0))
                .ok_or_else(|| Error::new("`population.factors` takes a list of positive numbers"))?,
        })
    }
}
