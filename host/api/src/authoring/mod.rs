//! Makes a component of a plugin's source folder. Each language's build has a file of its own.

mod c;
pub mod go;
pub mod javascript;
mod language;
mod listing;
mod project;
mod python;
mod rust;
pub mod sdk;
mod stamp;
mod tools;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use sandlot_contract::Result;
use sandlot_sandbox::{Plugin, Sandbox};
use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER;

pub use self::language::Language;
use self::listing::cannot_read;
pub use self::project::{Messages, name_of};
use self::project::{Project, failed};
use self::stamp::Stamp;
pub use self::tools::Tools;

/// Runs the compiler for the plugin in `dir`, and returns the component. This runs the folder's build scripts with the
/// user's rights. An error in the plugin's source has the kind [`sandlot_contract::ErrorKind::Contract`].
pub fn build(tools: &Tools, dir: &Path, messages: Messages) -> Result<Vec<u8>> {
    let language = Language::of(dir)?;
    let project = Project::prepare(tools.builtins, dir, language, messages)?;
    // Python is never built on demand, and a folder that is too large for a stamp can still be built by hand.
    let stamp = if language == Language::Python { None } else { Stamp::of(&project).ok() };
    compile(tools, &project, language, stamp)
}

/// Loads the plugin in `dir`, which messages call `source`. Python runs from its source. Any other language is first built
/// as by [`build`], if it has changed.
pub(crate) fn load(tools: &Tools, sandbox: &Sandbox, dir: &Path, source: &str) -> Result<Arc<Plugin>> {
    let language = Language::of(dir)?;
    if language == Language::Python {
        return python::load(tools, sandbox, dir, source);
    }
    let project = Project::prepare(tools.builtins, dir, language, Messages::InError)?;
    let stamp = Stamp::of(&project)?;
    let wasm = match stamp.reuse(&project) {
        Some(wasm) => wasm,
        None => {
            tracing::info!("building {}, whose source is new or has changed", dir.display());
            compile(tools, &project, language, Some(stamp))
                .map_err(|error| error.during(format!("plugin `{source}`")))?
        }
    };
    Plugin::load(sandbox, wasm.into(), source)
}

fn compile(tools: &Tools, project: &Project, language: Language, stamp: Option<Stamp>) -> Result<Vec<u8>> {
    let built = match language {
        Language::Rust => rust::build(project),
        Language::C | Language::Cpp => c::build(project, language),
        Language::Go => go::build(project),
        Language::Python => python::build(tools, project),
        Language::Js | Language::Ts => javascript::build(project, language.marker()),
    }?;
    let wasm = component(fs::read(&built).map_err(cannot_read(&built))?)?;
    stamp.map_or(Ok(()), |stamp| stamp.record(project, &built, &wasm)).map(|()| wasm)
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
