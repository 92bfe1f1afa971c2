//! Declared options, and the check of a value against one. The host declares its own settings the same way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ensure;

/// Whole numbers up to this are exact as floats.
const MAX_EXACT: f64 = 9_007_199_254_740_992.0;

/// The type of an option.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptionType {
    /// True or false.
    Bool,
    /// A whole number.
    Int,
    /// A finite number.
    Float,
    /// Text.
    String,
    /// A list of whole numbers.
    Ints,
    /// A list of finite numbers.
    Floats,
    /// A list of texts.
    Strings,
    /// A table that names a policy and holds its options.
    Network,
    /// Any table, passed on as it is. Only the host's own options can be one.
    #[serde(skip_deserializing)]
    Table,
    /// A list of tables, each passed on as it is. Only the host's own options can be one.
    #[serde(skip_deserializing)]
    Tables,
    /// Any value, which the program that it is passed to checks. Only the host's own options can be one.
    #[serde(skip_deserializing)]
    Any,
}

/// The declaration of one option, with its name, its type, its default and the values that it allows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OptionSpec {
    /// The option's key in its table of the config.
    pub name: String,
    /// The type of the option's value.
    #[serde(rename = "type")]
    pub kind: OptionType,
    /// A sentence for the user on what the option means.
    #[serde(default)]
    pub help: String,
    /// The value that is used if the config gives none. It is null if the option has no default.
    #[serde(default)]
    pub default: Value,
    /// The least value allowed, for a number or for each number of a list.
    pub min: Option<f64>,
    /// The greatest value allowed, for a number or for each number of a list.
    pub max: Option<f64>,
    /// The texts that are allowed, or empty to allow any. For a whole number, the words that may stand in its place.
    #[serde(default)]
    pub choices: Vec<String>,
    /// Whether the value can change during a run, by a schedule or by a stage.
    #[serde(default)]
    pub live: bool,
    /// An ability. If there is one, the option is refused unless the environment or a policy needs that ability.
    pub only_if: Option<String>,
    /// Defaults that replace `default` where the job needs a certain ability, by the name of that ability.
    #[serde(default)]
    pub default_if: BTreeMap<String, Value>,
    /// Whether an algorithm's option changes how its agent acts and no variable's shape, so that a trained agent can be
    /// given another value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub acting: bool,
    /// For an `acting` option: the value with which the network alone chooses the action, as with no search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_alone: Option<Value>,
}

impl OptionSpec {
    /// An option with no bounds.
    pub fn new(name: &str, kind: OptionType, default: impl Into<Value>) -> Self {
        let (name, help, default) = (name.into(), String::new(), default.into());
        let (min, max, choices, live, only_if, default_if, acting, network_alone) = Default::default();
        Self { name, kind, help, default, min, max, choices, live, only_if, default_if, acting, network_alone }
    }

    /// Sets the inclusive bounds of the option's numbers. An infinite `max` is no bound.
    #[must_use]
    pub fn within(self, min: f64, max: f64) -> Self {
        Self { min: Some(min), max: max.is_finite().then_some(max), ..self }
    }

    /// The option's default in a job that needs these abilities.
    pub fn default_for(&self, needs: &[&str]) -> &Value {
        needs.iter().find_map(|&need| self.default_if.get(need)).unwrap_or(&self.default)
    }

    /// Describes the values that are allowed, for messages, as in "a whole number from 1 up".
    pub fn expects(&self) -> String {
        let noun = match self.kind {
            OptionType::Bool => "true or false",
            OptionType::Int => "a whole number",
            OptionType::Float => "a number",
            OptionType::String => "text",
            OptionType::Ints => "a list of whole numbers",
            OptionType::Floats => "a list of numbers",
            OptionType::Strings => "a list of texts",
            OptionType::Network => "a table with a `plugin`",
            OptionType::Table => "a table",
            OptionType::Tables => "a list of tables",
            OptionType::Any => "text or a list",
        };
        // A bound that is only its integer type's says nothing until it is passed.
        let told = |bound: Option<f64>| bound.filter(|bound| bound.abs() < f64::from(i32::MAX));
        let range = match (told(self.min), told(self.max)) {
            _ if !self.choices.is_empty() => {
                format!("{} {}", if self.kind == OptionType::Int { ", or" } else { ":" }, self.choices.join(" or "))
            }
            (Some(min), Some(max)) => format!(" from {min} to {max}"),
            (Some(min), None) => format!(" from {min} up"),
            (None, Some(max)) => format!(" up to {max}"),
            (None, None) => String::new(),
        };
        format!("{noun}{range}{}", if self.live { ", or a schedule" } else { "" })
    }

    /// Checks a value against this declaration. Returns its canonical form, such as `1000` for `"1k"`, or the end of a
    /// sentence that says what is wrong.
    pub fn check(&self, value: &Value) -> Result<Value, String> {
        let each = |items: &[Value], kind| items.iter().map(|item| self.check_one(kind, item)).collect();
        match (self.kind, value) {
            (OptionType::Ints, Value::Array(items)) => each(items, OptionType::Int),
            (OptionType::Floats, Value::Array(items)) => each(items, OptionType::Float),
            (OptionType::Strings, Value::Array(items)) => each(items, OptionType::String),
            (OptionType::Tables, Value::Array(items)) => each(items, OptionType::Table),
            (OptionType::Float, Value::Array(points)) if self.live => self.check_schedule(points),
            (kind, _) => self.check_one(kind, value),
        }
    }

    fn check_one(&self, kind: OptionType, value: &Value) -> Result<Value, String> {
        let wrong = || format!("takes {}, not {value}", self.expects());
        let plain = match (kind, value) {
            (OptionType::Bool, Value::Bool(_)) | (OptionType::Table, Value::Object(_)) | (OptionType::Any, _) => {
                value.clone()
            }
            (OptionType::Float, Value::Number(number)) => json!(number.as_f64()),
            (OptionType::Int, Value::String(text)) if self.choices.iter().any(|word| same_name(word, text)) => {
                json!(text.to_ascii_lowercase())
            }
            (OptionType::Int, _) => json!(whole(value).ok_or_else(wrong)?),
            (OptionType::String | OptionType::Network, Value::String(_)) if self.choices.is_empty() => value.clone(),
            (OptionType::String, Value::String(text)) => {
                json!(self.choices.iter().find(|choice| same_name(choice, text)).ok_or_else(wrong)?)
            }
            _ => return Err(wrong()),
        };
        if let Some(number) = plain.as_f64() {
            let (min, max) = (self.min.unwrap_or(f32::MIN.into()), self.max.unwrap_or(f32::MAX.into()));
            ensure!(number <= max || max < i32::MAX.into(), "is too large at {value}");
            ensure!((min..=max).contains(&number), "{}", wrong());
        }
        Ok(plain)
    }

    fn check_schedule(&self, points: &[Value]) -> Result<Value, String> {
        const FORM: &str = "takes a schedule as [[step, value], ...], with rising steps";
        ensure!(!points.is_empty(), "{FORM}");
        let mut last = -1;
        let point = |point: &Value| {
            let Some([step, value]) = point.as_array().map(Vec::as_slice) else { return Err(FORM.into()) };
            last = whole(step).filter(|&step| step > last).ok_or(FORM)?;
            Ok(json!([last, self.check_one(OptionType::Float, value)?]))
        };
        points.iter().map(point).collect()
    }
}

fn whole(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) => parse_count(text),
        _ => value.as_i64().or_else(|| exact(value.as_f64()?)),
    }
}

fn exact(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() <= MAX_EXACT).then_some(number as i64)
}

/// Reads a whole number as people write it: `1_000_000`, `1e6`, `1M`, `2.5k`.
pub fn parse_count(text: &str) -> Option<i64> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let scaled = [('k', 3), ('m', 6), ('g', 9), ('b', 9)]
        .into_iter()
        .find_map(|(suffix, power)| Some(format!("{}e{power}", text.strip_suffix(suffix)?)));
    text.parse().ok().or_else(|| exact(scaled.unwrap_or(text).parse().ok()?))
}

/// Whether two names differ at most in letter case, and in `-` for `_`.
pub fn same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    a.bytes().map(plain).eq(b.bytes().map(plain))
}

/// Checks that a plugin may give this name to an option, a part, a metric or a network. `what` says which it is.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    ensure!(
        plain && (1..=64).contains(&name.len()),
        "the {what} name {name:?} is not 1 to 64 letters, digits, `_` or `-`"
    );
    Ok(())
}

/// Checks each name as [`check_name`] does, and also that there are not too many and that no two are the same.
pub(crate) fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    const MAX_NAMES: usize = 256;
    let mut seen: Vec<&str> = Vec::new();
    for name in names {
        check_name(what, name)?;
        ensure!(!seen.iter().any(|other| same_name(other, name)), "the {what} name `{name}` is used twice");
        ensure!(seen.len() < MAX_NAMES, "there are more than {MAX_NAMES} {what} names");
        seen.push(name);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_people_write_them() {
        for (text, count) in [("1M", 1_000_000), ("20K", 20_000), ("1.1k", 1100), ("1_000", 1000), ("1e6", 1_000_000)] {
            assert_eq!(parse_count(text), Some(count), "{text}");
        }
        for text in ["", "k", "1.5", "1.0001k", "nan", "inf", "1e30", "ten"] {
            assert_eq!(parse_count(text), None, "{text}");
        }
    }

    #[test]
    fn a_schedule_needs_a_live_option_rising_steps_and_values_in_range() {
        let fixed = OptionSpec::new("lr", OptionType::Float, 0.1).within(0.0, 1.0);
        let live = OptionSpec { live: true, ..fixed.clone() };
        let schedule = json!([[0, 1], ["1k", 0]]);
        assert_eq!(live.check(&schedule), Ok(json!([[0, 1.0], [1000, 0.0]])));
        assert!(fixed.check(&schedule).is_err());
        for bad in [json!([]), json!([0, 1]), json!([[5, 1], [5, 0]]), json!([[-1, 1]]), json!([[0, 2]])] {
            assert!(live.check(&bad).is_err(), "{bad}");
        }
    }
}
