//! Makes a plugin of Python source with no build, by attaching the source's files to the runner.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandlot_contract::{Error, Result};
use sandlot_sandbox::{Files, Plugin, Sandbox};

use super::runner;
use super::scout::Scout;
use crate::authoring::listing::{SourceFile, cannot_read, list};
use crate::authoring::project::name_of;
use crate::authoring::tools::Tools;

/// The most that a plugin's files may hold together. Every run stores them, and a leader sends them to every node.
const MAX_MB: u64 = 64;
/// The file from which the runner reads the plugin's name.
const NAME: &str = ".name";
/// The folder from which the runner imports installed packages.
const PACKAGES: &str = ".packages";

/// Loads the Python plugin in `dir`, which messages call `source`, with the installed packages that its import needs.
pub(in crate::authoring) fn load(tools: &Tools, sandbox: &Sandbox, dir: &Path, source: &str) -> Result<Arc<Plugin>> {
    let (scout, mut files) = (Scout::new(tools, dir), Files([(NAME.into(), name_of(dir).into())].into()));
    add(&mut files, confined(list(dir)?, dir, dir)?).map_err(|error| error.during(format!("plugin `{source}`")))?;
    let check = || scout.check("check").map_err(|error| error.during(format!("plugin `{source}`")));
    let (runner, mut tried) = (runner::component(tools, check)?, HashSet::new());
    loop {
        let error = match Plugin::load(sandbox, files.attach(&runner).into(), source) {
            Ok(plugin) => return Ok(plugin),
            Err(error) => error,
        };
        let missing = missing_module(&error).filter(|&module| tried.insert(module.to_owned()));
        let Some((module, paths)) = missing.map(|own| (own, scout.locate(own))).filter(|(_, paths)| !paths.is_empty())
        else {
            return Err(error);
        };
        let added = package_files(module, &paths, &scout, dir).and_then(|listed| add(&mut files, listed));
        added.map_err(|error| error.during(format!("plugin `{source}` imports `{module}`")))?;
    }
}

/// Takes the files that have been listed in `folder`, within the plugin's folder `dir`. That may be a stranger's, so a
/// link that leads out of it brings in only Python, and the names of native extensions.
fn confined(mut listed: Vec<SourceFile>, folder: &Path, dir: &Path) -> Result<Vec<SourceFile>> {
    let whole = dir.canonicalize().map_err(cannot_read(dir))?;
    let is_foreign = |file: &mut SourceFile| {
        !file.path.starts_with(&whole) && !has_ending(&file.path, "py") && !has_ending(&file.name, "so")
    };
    if let Some(file) = Vec::from_iter(listed.extract_if(.., is_foreign)).first() {
        let name = folder.join(&file.name);
        tracing::warn!(
            "the plugin will not see {}, which a link leads to; grant data with `[folders]`",
            name.display()
        );
    }
    Ok(listed)
}

/// The files of an installed module or package, each with its name among the files of the plugin in `dir`.
fn package_files(module: &str, paths: &[PathBuf], scout: &Scout, dir: &Path) -> Result<Vec<SourceFile>> {
    let mut all = Vec::new();
    for path in paths {
        let (folder, home, mut listed) = if path.is_dir() {
            (path.as_path(), Path::new(PACKAGES).join(module), list(path)?)
        } else {
            let file = SourceFile {
                name: path.file_name().unwrap_or_default().into(),
                path: path.canonicalize().map_err(cannot_read(path))?,
                size: path.metadata().map_err(cannot_read(path))?.len(),
            };
            (path.parent().unwrap_or(path), PathBuf::from(PACKAGES), vec![file])
        };
        if scout.own_packages.iter().any(|own| path.starts_with(own)) {
            listed = confined(listed, folder, dir)?;
        }
        all.extend(listed.into_iter().map(|file| SourceFile { name: home.join(&file.name), ..file }));
    }
    Ok(all)
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|end| end == ending)
}

/// Reads files. A native extension is left empty: it cannot be loaded, but its name lets the runner say why an import fails.
fn add(files: &mut Files, listed: Vec<SourceFile>) -> Result<()> {
    let (native, listed): (Vec<_>, Vec<_>) = listed.into_iter().partition(|file| has_ending(&file.name, "so"));
    let sizes = files.0.values().map(|content| content.len() as u64).chain(listed.iter().map(|file| file.size));
    let is_too_much =
        sizes.sum::<u64>() > MAX_MB << 20 || files.0.len() + native.len() + listed.len() > Files::MAX_COUNT;
    if let Some(largest) = listed.iter().max_by_key(|file| file.size).filter(|_| is_too_much) {
        let (count, largest) = (Files::MAX_COUNT, largest.path.display());
        let message = format!("its files are over {MAX_MB} MB, or more than {count}; the largest is {largest}");
        return Err(
            Error::new(message).help("every run stores them; keep data elsewhere, and grant it with `[folders]`")
        );
    }
    files.0.extend(native.into_iter().map(|file| (file.name.to_string_lossy().into(), Vec::new())));
    for file in listed {
        files.0.insert(file.name.to_string_lossy().into(), fs::read(&file.path).map_err(cannot_read(&file.path))?);
    }
    Ok(())
}

/// The top-level module whose absence has kept a plugin from being imported. The message comes from the sandbox.
fn missing_module(error: &Error) -> Option<&str> {
    let (_, rest) = error.message.lines().next()?.split_once("ModuleNotFoundError: No module named '")?;
    let (name, _) = rest.split_once('\'')?;
    name.chars().all(|c| c.is_alphanumeric() || c == '_').then_some(name)
}
