//! What every kind of plugin shares: its description, and its errors.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde_json::json;

use crate::bindings::{self, types::Failure};
use crate::options::Options;

/// The result of a plugin's method.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a plugin cannot do what was asked.
#[derive(Debug, Clone)]
pub struct Error {
    pub(crate) message: String,
    option: Option<String>,
}

impl Error {
    /// An error that says what is wrong, and what to do about it.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), option: None }
    }

    /// Blames an option, so that the user is shown its line in the config.
    #[must_use]
    pub fn in_option(self, name: &str) -> Self {
        Self { option: Some(name.into()), ..self }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(Error { message, option }: Error) -> Self {
        Self { message, option }
    }
}

pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_json::from_str(json)?)
}

/// Unwraps the host's answer to a recording call. A refusal is a bug in the plugin, at the caller's line.
#[track_caller]
pub(crate) fn granted<T>(answer: std::result::Result<T, String>) -> T {
    match answer {
        Ok(value) => value,
        Err(problem) => panic!("{problem}"),
    }
}

/// Makes a panic reach the user with its message and its line.
pub(crate) fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|at| format!(" at {}:{}", at.file(), at.line())).unwrap_or_default();
        bindings::host::abort(&format!("{}{place}", panic.payload_as_str().unwrap_or("a panic")));
    }));
}

/// Implements the WIT exports for the plugin `T`.
pub struct Exported<T>(PhantomData<T>);

/// A type that has been passed to one of the macros.
pub trait Described {
    /// The plugin's description, as JSON.
    fn description() -> String;
}

impl<T: Described> bindings::plugin::Guest for Exported<T> {
    fn describe() -> String {
        T::description()
    }
}

/// The description of a plugin with the options `O`.
pub fn describe<O: Options>([name, version, summary]: [&str; 3], kind: &str, abilities: &[&str]) -> String {
    let options = O::declarations();
    json!({
        "format": 1, "name": name, "version": version, "summary": summary,
        "kind": kind, "abilities": abilities, "options": options,
    })
    .to_string()
}

/// Exports a plugin's description, and gives the plugin a place to live between calls.
#[doc(hidden)]
#[macro_export]
macro_rules! plugin {
    ($plugin:ty, $kind:literal, $trait:ident, $home:ident, $held:ty $(, $more:item)?) => {
        type SandlotExports = $crate::export::Exported<$plugin>;

        impl $crate::export::Described for $plugin {
            fn description() -> String {
                $crate::export::describe::<<$plugin as $crate::$trait>::Options>(
                    [env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION")],
                    $kind,
                    <$plugin as $crate::$trait>::ABILITIES,
                )
            }
        }

        impl $crate::export::$home for $plugin {
            $($more)?

            fn home<R>(work: impl FnOnce(&mut Option<$held>) -> R) -> R {
                thread_local!(static HOME: std::cell::RefCell<Option<$held>> = const { std::cell::RefCell::new(None) });
                HOME.with_borrow_mut(work)
            }
        }

        $crate::bindings::plugin::export_plugin!(SandlotExports with_types_in $crate::bindings::plugin);
    };
}

/// The plugin that this instance holds, or an error if the host has not opened it yet.
pub(crate) fn opened<T>(home: &mut Option<T>) -> Result<&mut T> {
    home.as_mut().ok_or_else(|| Error::new("called before it was opened"))
}
