//! The runner: one component of Python and the SDK, which imports whatever source it is shown. It is made once, and cached.

use std::fs;
use std::process::Command;

use sandlot_contract::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{COMPILER, componentize, componentize_py};
use crate::authoring::language::Language;
use crate::authoring::listing::cannot_read;
use crate::authoring::project::{Messages, Project, lock};
use crate::authoring::sdk::embedded_under;
use crate::authoring::tools::Tools;

const ENTRY: &str = "from sandlot import runner\n\nrunner.prepare()";

/// The runner's component. `before_making` is called first if it is not in the cache, and may refuse the wait.
pub(super) fn component(tools: &Tools, before_making: impl FnOnce() -> Result<()>) -> Result<Vec<u8>> {
    let path = tools.cache.map(|cache| cache.join(format!("python/runner-{:016x}", key(tools))));
    // An entry is the component, and then a checksum.
    let cached = || {
        let mut wasm = fs::read(path.as_ref()?).ok()?;
        let sum = wasm.split_off(wasm.len().checked_sub(8)?);
        (sum == xxh3_64(&wasm).to_le_bytes()).then_some(wasm)
    };
    if let Some(wasm) = cached() {
        return Ok(wasm);
    }
    before_making()?;
    // A cache that cannot be written costs time, and nothing else.
    let held = path.as_ref().and_then(|path| Some((path, lock(&path.with_extension("lock")).ok()?)));
    if let Some(wasm) = cached() {
        return Ok(wasm);
    }
    let wasm = make(tools)?;
    let entry = [&wasm[..], &xxh3_64(&wasm).to_le_bytes()].concat();
    if let Some(Err(error)) = held.as_ref().map(|(path, _)| crate::files::replace(path, &entry)) {
        tracing::warn!("{error}, so the next run will wait again");
    }
    Ok(wasm)
}

/// A hash of all that the runner is made from.
fn key(tools: &Tools) -> u64 {
    let sdk = Language::Python.sdk();
    let files = ["wit", &sdk].into_iter().flat_map(|folder| embedded_under(tools.builtins, folder));
    let worlds = tools.builtins.sources.iter().copied().filter(|(path, _)| *path == "plugins/sdk/worlds.wit");
    let mut hasher = Xxh3::new();
    for (name, content) in files.chain(worlds).chain([(COMPILER, ENTRY.as_bytes())]) {
        hasher.update(name.as_bytes());
        hasher.update(content);
    }
    hasher.digest()
}

fn make(tools: &Tools) -> Result<Vec<u8>> {
    // Never the compiler in a plugin's own folder: source runs without being trusted, and every plugin shares the result.
    let mut compiler = Command::new(componentize_py(None)?);
    tracing::info!("preparing Python for plugins that run from their source; this takes a minute, and is done once");
    let cannot = |error| Error::new(format!("cannot make a temporary folder: {error}")).kind(ErrorKind::Storage);
    let folder = tempfile::tempdir().map_err(cannot)?;
    let project = Project::prepare(tools.builtins, folder.path(), Language::Python, Messages::InError)?;
    // An empty virtual environment keeps the user's packages out of it.
    fs::create_dir_all(project.dir.join("lib/site-packages")).map_err(cannot)?;
    let built =
        componentize(&project, compiler.env("VIRTUAL_ENV", &project.dir), [&project.sdk, &project.scratch], ENTRY)?;
    fs::read(&built).map_err(cannot_read(&built))
}
