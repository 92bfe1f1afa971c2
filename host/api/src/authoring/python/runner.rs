//! The runner: one component of Python and the SDK, which imports whatever source it is shown. It is made once, and cached.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandlot_contract::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{componentize, componentize_py};
use crate::authoring::language::Language;
use crate::authoring::listing::cannot_read;
use crate::authoring::project::{Messages, Project, lock};
use crate::authoring::sdk::embedded_under;
use crate::authoring::tools::Tools;

const ENTRY: &str = "from sandlot import runner\n\nrunner.prepare()";

/// The runner's component. `before_making` is called first if it is not in the cache, and may refuse the wait.
pub(super) fn component(tools: &Tools, before_making: impl FnOnce() -> Result<()>) -> Result<Vec<u8>> {
    let path = tools.cache.map(|cache| entry_in(&cache.join("python"), key(tools)));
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

/// The runner's file in the cache. Its name has a key and a hash of the installed compiler's version. Where no compiler is
/// installed, a runner that any version has made will do.
fn entry_in(folder: &Path, key: u64) -> PathBuf {
    let stem = format!("runner-{key:016x}-");
    let asked = componentize_py(None).ok().and_then(|compiler| Command::new(compiler).arg("--version").output().ok());
    let version = asked.filter(|done| done.status.success()).map(|done| done.stdout);
    let is_entry = |name: &String| name.starts_with(&stem) && !name.contains('.');
    let any = || folder.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).find(is_entry);
    let named = |version: &[u8]| format!("{stem}{:016x}", xxh3_64(version));
    folder.join(version.as_deref().map(named).or_else(any).unwrap_or_else(|| named(b"")))
}

/// A hash of all that the runner is made from, but for the compiler.
fn key(tools: &Tools) -> u64 {
    let sdk = Language::Python.sdk();
    let files = ["wit", &sdk].into_iter().flat_map(|folder| embedded_under(tools.builtins, folder));
    let worlds = tools.builtins.sources.iter().copied().filter(|(path, _)| *path == "plugins/sdk/worlds.wit");
    let mut hasher = Xxh3::new();
    for (name, content) in files.chain(worlds).chain([("entry", ENTRY.as_bytes())]) {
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
