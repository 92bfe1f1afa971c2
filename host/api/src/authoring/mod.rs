//! Makes a component of a plugin's source folder. Each language's build has a file of its own.

mod c;
pub mod javascript;
mod language;
mod project;
mod python;
mod rust;
pub mod sdk;
mod tools;

use std::fs;
use std::path::Path;

use sandlot_contract::Result;
use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER;

pub use self::language::Language;
pub use self::project::{Messages, name_of};
use self::project::{Project, failed};
use crate::builtins::Builtins;

/// Runs the compiler for the plugin in `dir`, and returns the component. This runs the folder's build scripts with the
/// user's rights. An error in the plugin's source has the kind [`sandlot_contract::ErrorKind::Contract`].
pub fn build(builtins: &Builtins, dir: &Path, messages: Messages) -> Result<Vec<u8>> {
    let language = Language::of(dir)?;
    let project = Project::prepare(builtins, dir, language, messages)?;
    let built = match language {
        Language::Rust => rust::build(&project),
        Language::C => c::build(&project),
        Language::Python => python::build(&project),
        Language::Js | Language::Ts => javascript::build(&project, language.marker()),
    }?;
    component(fs::read(&built).map_err(|error| failed(format!("cannot read {}: {error}", built.display())))?)
}

/// Makes a component of a core module, which carries its WIT world in a custom section. A component is returned as it is.
fn component(wasm: Vec<u8>) -> Result<Vec<u8>> {
    if !wasm.starts_with(b"\0asm\x01\0\0\0") {
        return Ok(wasm);
    }
    let wrap = || {
        wit_component::ComponentEncoder::default()
            .validate(true)
            .module(&wasm)?
            .adapter("wasi_snapshot_preview1", ADAPTER)?
            .encode()
    };
    wrap().map_err(|error| failed(format!("cannot make a component of the module: {error:#}")))
}
