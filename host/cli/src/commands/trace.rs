//! `trace`.

use std::path::Path;

use sandlot_sandbox::{Environments, Error, Part, Result, ScriptedPolicy, Space};
use sandlot_tensor::Dtype;
use sandlot_tensor::random::Key;
use serde_json::{Value, json};

use crate::args::Trace;
use crate::config::{Config, Resolver, read_text};
use crate::console::print;
use crate::registry::Registry;
use crate::{Exit, Outcome};

const DEFAULT_STEPS: u64 = 100;

/// One row of each part.
type Action = Vec<Vec<u8>>;

enum Actions {
    Random(Box<ScriptedPolicy>, Key),
    /// Each with its place in the file.
    Given(std::vec::IntoIter<(String, Action)>),
}

pub fn run(args: &Trace, registry: &Registry) -> Outcome {
    let mut config = Config::default();
    config.flag("env.plugin", Some(&args.env))?;
    config.set(&args.overrides.set)?;
    Config::check_flags(&args.overrides.set, "trace", &["env", "preprocess", "limits"])?;
    let mut resolver = Resolver::new(&config, registry)?;
    let (world, _) = resolver.worlds().map_err(|error| config.locate(error))?;
    // The episodes that the first environment of a run with this seed has.
    let (spec, key) = (&world.spec, Key::new(args.seed).named("train"));
    let (mut actions, steps) = match &args.actions {
        Some(path) => {
            let given = read_actions(path, &spec.action)?;
            let steps = args.steps.unwrap_or(given.len() as u64);
            if steps > given.len() as u64 {
                return Err(Error::new(format!(
                    "{} has {} actions, too few for {steps} steps",
                    path.display(),
                    given.len()
                ))
                .into());
            }
            (Actions::Given(given.into_iter()), steps)
        }
        None => {
            let random = resolver.scripted_policy()?;
            let policy = ScriptedPolicy::open(&resolver.sandbox, &random, spec, 1.0)?;
            (Actions::Random(Box::new(policy), key.named("actions")), args.steps.unwrap_or(DEFAULT_STEPS))
        }
    };
    let mut environments = Environments::open(&resolver.sandbox, &world.choice, spec, key.named("episodes"), 0..1)?;
    environments.reset(&[0]).map_err(Exit::Failed)?;

    let mut take_step = |step: u64| {
        environments.advance(step)?;
        let action = actions.next(&environments, &spec.action, step)?;
        let observation = to_json(&spec.observation, |part| environments.results().observation(part).to_vec());
        environments.step(|part| &action[part])?;
        let results = environments.results();
        let next = |part: usize| {
            let mut row = results.observation(part).to_vec();
            results.next_observation(part, &mut row);
            row
        };
        Result::Ok(json!({
            "obs": observation,
            "action": to_json(&spec.action, |part| action[part].clone()),
            "reward": results.rewards().map(|reward| short(reward.into())).next(),
            "next_obs": to_json(&spec.observation, next),
            "terminated": results.terminated() == [1],
            "truncated": results.truncated() == [1],
        }))
    };
    (0..steps).try_for_each(|step| {
        print(take_step(step).map_err(|error| Exit::Failed(error.during(format_args!("at step {}", step + 1))))?)
    })
}

impl Actions {
    fn next(&mut self, environments: &Environments, parts: &[Part], step: u64) -> Result<Action> {
        let (place, action) = match self {
            Self::Random(policy, key) => return policy.act(environments, key.at(step)),
            Self::Given(actions) => actions.next().expect("there is one for each step"),
        };
        for (index, (part, row)) in parts.iter().zip(&action).enumerate() {
            if environments.results().mask(index).is_some_and(|mask| part.first_forbidden(row, mask).is_some()) {
                return Err(Error::new(format!("the action `{}` is masked", part.name)).at(place));
            }
        }
        Ok(action)
    }
}

/// An `f32` with no more digits than it needs.
fn short(value: f64) -> Value {
    (value as f32).to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

/// One part stands alone, and several are an object. A discrete part is a number, and any other a flat array.
fn to_json(parts: &[Part], row: impl Fn(usize) -> Vec<u8>) -> Value {
    let value = |(index, part): (usize, &Part)| {
        let row = row(index);
        let mut numbers =
            part.numbers(&row).map(|x| if part.space.dtype() == Dtype::F32 { short(x) } else { (x as i64).into() });
        if matches!(part.space, Space::Discrete { .. }) {
            numbers.next().unwrap_or_default()
        } else {
            numbers.collect()
        }
    };
    match parts {
        [part] => value((0, part)),
        _ => parts.iter().enumerate().map(|entry| (entry.1.name.clone(), value(entry))).collect(),
    }
}

fn read_actions(path: &Path, parts: &[Part]) -> Result<Vec<(String, Action)>> {
    let text = read_text(path)?;
    let read = |(number, line): (usize, &str)| {
        let place = format!("{}:{number}", path.display());
        let value: Value = serde_json::from_str(line).map_err(|_| Error::new("this line is not JSON").at(&place))?;
        let part = |part: &Part| {
            let row = from_json(part, if parts.len() == 1 && !value.is_object() { &value } else { &value[&part.name] });
            row.map_err(|problem| {
                Error::new(format!("the action `{}` {problem}", part.name))
                    .at(&place)
                    .help(format!("it is {}", part.space))
            })
        };
        if let Some(key) =
            value.as_object().and_then(|given| given.keys().find(|key| parts.iter().all(|part| part.name != **key)))
        {
            return Err(Error::new(format!("the action has no part `{key}`")).at(place));
        }
        Ok((place.clone(), parts.iter().map(part).collect::<Result<_>>()?))
    };
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).map(read).collect()
}

/// A box is clamped to its bounds, as it is in training.
fn from_json(part: &Part, value: &Value) -> std::result::Result<Vec<u8>, String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let numbers: Option<Vec<_>> = items.iter().map(Value::as_f64).collect();
    let numbers =
        numbers.filter(|numbers| numbers.len() == part.width()).ok_or_else(|| format!("cannot be {value}"))?;
    let mut row = Vec::new();
    for (number, (low, high)) in numbers.into_iter().zip(part.space.bounds()) {
        let number = if matches!(part.space, Space::Box { .. }) { number.clamp(low, high) } else { number };
        match part.space.dtype() {
            Dtype::F32 => row.extend((number as f32).to_le_bytes()),
            _ if number.fract() != 0.0 => return Err(format!("takes whole numbers, not {number}")),
            Dtype::I32 => row.extend((number as i32).to_le_bytes()),
            Dtype::U8 => row.push(number as u8),
        }
    }
    part.first_fault(&row).map_or(Ok(row), |(_, problem)| Err(problem))
}
