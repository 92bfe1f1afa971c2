//! A plugin's options in a test: its defaults, with checked changes.

use serde_json::{Map, Value};

use crate::options::{LiveValues, Options, take_live_values};
use crate::plugin::{Error, Result};

/// The options of one harness.
pub(super) struct Configured<O> {
    pub values: O,
    live: LiveValues,
}

impl<O: Options> Configured<O> {
    pub fn new(given: &Value) -> Result<Self> {
        let wanted = || Error::new(format!("options are an object, such as `json!({{}})`, so they cannot be {given}"));
        let (given, declarations) = (given.as_object().ok_or_else(wanted)?, O::declarations());
        let names = Vec::from_iter(declarations.iter().filter_map(|declared| declared["name"].as_str()));
        if let Some(name) = given.keys().find(|name| !names.contains(&name.as_str())) {
            return Err(Error::new(format!("there is no option `{name}`; the plugin has {names:?}")).in_option(name));
        }
        let mut values = Map::new();
        for (name, declared) in names.into_iter().zip(&declarations) {
            let missing = || Error::new(format!("the option `{name}` has no default, so it must be given"));
            let value = given.get(name).or(declared.get("default")).ok_or_else(missing)?;
            // A live option's default may be a schedule, whose first pair holds its value at step 0.
            let value = if declared["live"] == true && value.is_array() { &value[0][1] } else { value };
            check(name, declared, value)?;
            values.insert(name.into(), value.clone());
        }
        let values = O::from_values(&values.into());
        // Each harness takes its live values away, so that the next one on this thread gets its own.
        let live = take_live_values();
        Ok(Self { values: values?, live })
    }

    #[track_caller]
    pub fn set_live(&self, name: &str, value: f64) {
        let declared = O::declarations().into_iter().find(|declared| declared["name"] == name);
        let Some((declared, cell)) = declared.zip(self.live.get(name)) else { panic!("`{name}` is no live option") };
        if let Err(error) = check(name, &declared, &value.into()) {
            panic!("{error}");
        }
        cell.set(value);
    }
}

/// Checks a value's bounds and choices. Its type is checked when it is read.
fn check(name: &str, declared: &Value, value: &Value) -> Result<()> {
    let is_allowed = |item: &Value| {
        let is_within = |number: f64| {
            declared["min"].as_f64().is_none_or(|min| min <= number)
                && declared["max"].as_f64().is_none_or(|max| number <= max)
        };
        item.as_f64().is_none_or(is_within) && declared["choices"].as_array().is_none_or(|own| own.contains(item))
    };
    if value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().all(is_allowed) {
        return Ok(());
    }
    let limit = |key| Some(format!("{key} = {}", declared.get(key)?));
    let limits = Vec::from_iter(["min", "max", "choices"].into_iter().filter_map(limit)).join(", ");
    Err(Error::new(format!("the option `{name}` cannot be {value}: it has {limits}")).in_option(name))
}
