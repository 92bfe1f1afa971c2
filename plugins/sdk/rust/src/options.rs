//! A plugin's options, declared once for the config checker, the help text and the code.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::{RangeFrom, RangeInclusive};
use std::rc::Rc;

use serde_json::{Value, json};

use crate::bindings::{self, variables};
use crate::network::{Network, Request};
use crate::plugin::{Error, Exported, Result, granted, parse};
use crate::tensor::Tensor;

/// Declares a struct of options. Each has a doc comment, a type, a default or [`REQUIRED`], and any [`Constraint`]s.
///
/// A last line such as `..model: ActorCriticOptions;` takes in all the options of another such struct, as a field.
/// It may add constraints to some of them, as in `..model: ActorCriticOptions, gamma: default_if("continuous", 0.9);`.
///
/// ```ignore
/// options! {
///     struct Options {
///         /// The discount of future rewards.
///         gamma: f64 = 0.99, 0.0..=1.0;
///         /// The function between layers.
///         activation: String = "tanh", ["tanh", "relu"];
///     }
/// }
/// ```
#[macro_export]
macro_rules! options {
    ($visibility:vis struct $options:ident {
        $($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:expr $(, $constraint:expr)*;)*
        $(..$included:ident: $others:ty $(, $amended:ident: $amendment:expr)*;)*
    }) => {
        /// The plugin's options.
        #[derive(Debug, Clone)]
        $visibility struct $options {
            $($(#[doc = $help])+ $visibility $name: $type,)*
            $(#[doc = "Options that it has in common with other plugins."] $visibility $included: $others,)*
        }

        impl $crate::Options for $options {
            fn declarations() -> Vec<$crate::export::Value> {
                let own = vec![$($crate::export::declare::<$type>(
                    stringify!($name),
                    concat!($($help),+),
                    $crate::export::json!($default),
                    &[$(&$constraint),*],
                )),*];
                [own $(, $crate::export::amend(
                    <$others as $crate::Options>::declarations(),
                    &[$((stringify!($amended), &$amendment)),*],
                ))*].concat()
            }

            fn from_values(values: &$crate::export::Value) -> $crate::Result<Self> {
                Ok(Self {
                    $($name: $crate::export::field(values, stringify!($name))?,)*
                    $($included: $crate::Options::from_values(values)?,)*
                })
            }
        }
    };
}

/// In [`options!`], takes the place of the default of an option that the config must give.
pub const REQUIRED: Value = Value::Null;

/// A struct made by [`options!`], or `()` for none.
pub trait Options: Sized {
    /// Each option's entry in the plugin's description.
    fn declarations() -> Vec<Value>;

    /// Reads values that the host has checked.
    fn from_values(values: &Value) -> Result<Self>;
}

impl Options for () {
    fn declarations() -> Vec<Value> {
        Vec::new()
    }

    fn from_values(_: &Value) -> Result<Self> {
        Ok(())
    }
}

pub(crate) fn read<O: Options>(json: &str) -> Result<O> {
    O::from_values(&parse(json)?)
}

/// A type that an option can have.
pub trait OptionType: Sized {
    /// The keys that the type adds to a declaration.
    fn declaration() -> Value;

    /// Reads the option `name`.
    fn read(name: &str, value: &Value) -> Option<Self>;
}

macro_rules! plain_types {
    ($($type:ty => $declaration:tt),* $(,)?) => {$(
        impl OptionType for $type {
            fn declaration() -> Value {
                json!($declaration)
            }

            fn read(_: &str, value: &Value) -> Option<Self> {
                serde::Deserialize::deserialize(value).ok()
            }
        }
    )*};
}

plain_types! {
    bool => { "type": "bool" },
    u32 => { "type": "int", "min": 0, "max": u32::MAX },
    u64 => { "type": "int", "min": 0 },
    i32 => { "type": "int", "min": i32::MIN, "max": i32::MAX },
    f64 => { "type": "float" },
    String => { "type": "string" },
    Vec<u32> => { "type": "ints", "min": 0, "max": u32::MAX },
    Vec<f64> => { "type": "floats" },
}

/// The current value of each live option, by its name.
pub(crate) type LiveValues = BTreeMap<String, Rc<Cell<f64>>>;

thread_local!(static LIVE: RefCell<LiveValues> = RefCell::default());

/// Takes away the values of the live options that have been read so far.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn take_live_values() -> LiveValues {
    LIVE.take()
}

/// A number that the user may put on a schedule, so that it changes during a run.
#[derive(Debug, Clone)]
pub struct Live {
    name: String,
    value: Rc<Cell<f64>>,
}

impl Live {
    /// The option's current value. In a recorded program use [`Live::tensor`], or the first value is fixed for good.
    pub fn get(&self) -> f64 {
        self.value.get()
    }

    /// A tensor that holds the option's current value each time that a program runs.
    #[track_caller]
    pub fn tensor(&self) -> Tensor {
        Tensor(granted(variables::live_option(&self.name)))
    }
}

impl OptionType for Live {
    fn declaration() -> Value {
        json!({ "type": "float", "live": true })
    }

    fn read(name: &str, value: &Value) -> Option<Self> {
        let cell = LIVE.with_borrow_mut(|live| live.entry(name.into()).or_default().clone());
        cell.set(value.as_f64()?);
        Some(Self { name: name.into(), value: cell })
    }
}

impl<T> bindings::live::Guest for Exported<T> {
    fn set(name: String, value: f64) {
        LIVE.with_borrow_mut(|live| live.entry(name).or_default().set(value));
    }
}

/// A network inside a policy's own. Its default is a policy's name, and the config gives it a table of its own.
#[derive(Debug, Clone)]
pub struct SubNetwork(String);

impl SubNetwork {
    /// Builds the network that the config names for this option.
    #[track_caller]
    pub fn create(&self, request: &Request) -> Network {
        Network::new(&self.0, request)
    }
}

impl OptionType for SubNetwork {
    fn declaration() -> Value {
        json!({ "type": "network" })
    }

    fn read(name: &str, _: &Value) -> Option<Self> {
        Some(Self(name.into()))
    }
}

/// Narrows an option: a range, an array of choices, [`only_if`], [`default_if`], [`acting`] or [`network_alone`].
pub trait Constraint {
    /// The keys that the constraint adds to an option's declaration.
    fn declaration(&self) -> Value;
}

impl<T: Copy + Into<f64>> Constraint for RangeFrom<T> {
    fn declaration(&self) -> Value {
        json!({ "min": self.start.into() })
    }
}

impl<T: Copy + Into<f64>> Constraint for RangeInclusive<T> {
    fn declaration(&self) -> Value {
        json!({ "min": (*self.start()).into(), "max": (*self.end()).into() })
    }
}

impl<const N: usize> Constraint for [&str; N] {
    fn declaration(&self) -> Value {
        json!({ "choices": self[..] })
    }
}

impl Constraint for Value {
    fn declaration(&self) -> Value {
        self.clone()
    }
}

/// The option is refused unless the environment or a policy needs this ability, such as `"continuous"`.
pub fn only_if(ability: &str) -> impl Constraint {
    json!({ "only_if": ability })
}

/// The option has another default where the environment or a policy needs this ability.
pub fn default_if(ability: &str, default: impl Into<Value>) -> impl Constraint {
    json!({ "default_if": { ability: default.into() } })
}

/// An algorithm's option changes how its agent acts, and no variable's shape. So `eval` and `export` can set it.
pub fn acting() -> impl Constraint {
    json!({ "acting": true })
}

/// Like [`acting`], for an option that has the network act alone at this value. An ONNX export takes that value.
pub fn network_alone(value: impl Into<Value>) -> impl Constraint {
    json!({ "acting": true, "network_alone": value.into() })
}

/// One option's entry in the description.
pub fn declare<T: OptionType>(name: &str, help: &str, default: Value, constraints: &[&dyn Constraint]) -> Value {
    let mut entry = json!({ "name": name, "help": help.trim() });
    if default != REQUIRED {
        entry["default"] = default;
    }
    for keys in [T::declaration()].into_iter().chain(constraints.iter().map(|constraint| constraint.declaration())) {
        add_keys(&mut entry, &keys);
    }
    entry
}

/// Adds a constraint to each of some options' entries, by their names.
pub fn amend(mut entries: Vec<Value>, amendments: &[(&str, &dyn Constraint)]) -> Vec<Value> {
    for (name, constraint) in amendments {
        let entry = entries.iter_mut().find(|entry| entry["name"] == *name);
        add_keys(entry.unwrap_or_else(|| panic!("there is no option `{name}` to amend")), &constraint.declaration());
    }
    entries
}

fn add_keys(entry: &mut Value, keys: &Value) {
    keys.as_object().into_iter().flatten().for_each(|(key, value)| entry[key] = value.clone());
}

/// One option's value.
pub fn field<T: OptionType>(values: &Value, name: &str) -> Result<T> {
    T::read(name, &values[name])
        .ok_or_else(|| Error::new(format!("`{name}` cannot be {}", values[name])).in_option(name))
}
