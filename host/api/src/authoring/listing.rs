//! Lists the files that belong to a plugin's source.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sandlot_contract::{Error, ErrorKind, Result};
use sandlot_sandbox::Files;
use sandlot_train::RunFolder;

/// The folders that tools fill.
const GENERATED: [&str; 2] = ["__pycache__", "node_modules"];

/// A file of a plugin's source.
pub(super) struct SourceFile {
    /// Its path from the listed folder.
    pub name: PathBuf,
    /// Its whole path, with every link resolved.
    pub path: PathBuf,
    pub size: u64,
}

/// The files under `dir`, in order. Hidden entries, components, caches, virtual environments and runs are left out.
pub(super) fn list(dir: &Path) -> Result<Vec<SourceFile>> {
    list_where(dir, &|_| true)
}

/// Like [`list`], but only the files whose paths pass a test.
pub(super) fn list_where(dir: &Path, keep: &dyn Fn(&Path) -> bool) -> Result<Vec<SourceFile>> {
    let mut found = Vec::new();
    visit(dir, Path::new(""), keep, &mut Vec::new(), &mut found).map(|()| found)
}

/// Adds the files under `folder`, whose names start with `prefix`. A link to one of its `ancestors` is not followed.
fn visit(
    folder: &Path,
    prefix: &Path,
    keep: &dyn Fn(&Path) -> bool,
    ancestors: &mut Vec<PathBuf>,
    found: &mut Vec<SourceFile>,
) -> Result<()> {
    let whole = folder.canonicalize().map_err(cannot_read(folder))?;
    if ancestors.iter().any(|ancestor| ancestor.starts_with(&whole)) {
        return Ok(());
    }
    let names = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.map_err(cannot_read(folder))?;
    names.sort();
    ancestors.push(whole);
    for name in names {
        let (text, path) = (name.to_string_lossy(), folder.join(&name));
        if text.starts_with('.') || text.ends_with(".wasm") || text.ends_with('~') || GENERATED.contains(&&*text) {
            continue;
        }
        match path.metadata() {
            Ok(about) if about.is_dir() && !is_output(&path) => {
                visit(&path, &prefix.join(&name), keep, ancestors, found)?
            }
            Ok(about) if about.is_file() && keep(&path) => {
                let path = path.canonicalize().map_err(cannot_read(&path))?;
                found.push(SourceFile { name: prefix.join(&name), path, size: about.len() });
            }
            // A file that is not wanted, a pipe, or a broken link such as an editor's lock.
            _ => {}
        }
        if found.len() > Files::MAX_COUNT {
            let message = format!("{} holds more than {} files", ancestors[0].display(), Files::MAX_COUNT);
            return Err(
                Error::new(message).help("give the plugin a folder of its own, and grant data with `[folders]`")
            );
        }
    }
    ancestors.pop();
    Ok(())
}

/// Whether a folder is a cache such as cargo's `target`, a virtual environment, a sweep or a run.
fn is_output(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).exists();
    ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "sweep.json"].into_iter().any(has)
        || has("plugins") && (has("lock") || has(RunFolder::CONFIG))
        || has(RunFolder::CONFIG) && has(RunFolder::METRICS)
}

/// Turns an I/O error into "cannot read PATH: ...".
pub(super) fn cannot_read(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::new(format!("cannot read {}: {error}", path.display())).kind(ErrorKind::Storage)
}
