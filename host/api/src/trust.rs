//! What a config from elsewhere may ask for. A run folder, or a log, may be a stranger's.

use std::path::{Path, PathBuf};

use sandlot_contract::{Error, ErrorKind, Result, printable, shell_path};
use sandlot_sandbox::Limits;
use serde_json::json;

/// The folders within which a stranger's config may let plugins read. `None` allows none, and an empty list allows any.
pub type Allowed = Option<Vec<PathBuf>>;

/// Which configs may start outside programs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Programs {
    /// Only the command line, for a command that is not expected to run anything from a file.
    Typed,
    /// The user's own files and flags, and the runs that they have made.
    #[default]
    Own,
    /// Any config, even a stranger's, as with `--allow-programs`.
    Any,
}

/// Says that a program is about to run, or why it may not.
pub fn admit_program(options: &serde_json::Map<String, serde_json::Value>, allowed: bool) -> Result<()> {
    let shown = |key| options.get(key).map(ToString::to_string);
    let what =
        shown("command").or_else(|| Some(format!("{} for {}", shown("python")?, shown("id")?))).unwrap_or_default();
    if !allowed {
        let help = "you have not started it with this program, folder and arguments before; read its `[env]`, and if you \
                    trust that, add `--allow-programs`";
        return Err(Error::new(printable(&format!("the environment would run {what} outside the sandbox"))).help(help));
    }
    tracing::info!("running {} outside the sandbox, with your rights", printable(&what));
    Ok(())
}

/// The limits to run with. One that `is_foreign` says a stranger has set may be below its default, but not above it.
pub fn granted_limits(asked: Limits, is_foreign: impl Fn(&str) -> bool) -> Limits {
    let mut limits = json!(asked);
    for (name, default) in json!(Limits::default()).as_object().into_iter().flatten() {
        if is_foreign(name) && limits[name].as_f64() > default.as_f64() {
            let value = std::mem::replace(&mut limits[name], default.clone());
            tracing::warn!(
                "a run folder or a leader cannot raise `limits.{name}`; to allow it, add `--set limits.{name}={value}`"
            );
        }
    }
    serde_json::from_value(limits).unwrap_or_default()
}

/// The whole path of a folder that the user has granted.
pub fn own_folder(path: &Path) -> Result<PathBuf> {
    let found = path
        .canonicalize()
        .map_err(|error| Error::new(format!("cannot open {}: {error}", path.display())).kind(ErrorKind::Storage))?;
    if found.is_dir() && found.to_str().is_some() {
        Ok(found)
    } else {
        Err(Error::new(format!("{} is no folder", path.display())))
    }
}

/// The whole path of a folder that a stranger's config names, if the user has allowed it.
pub fn foreign_folder(path: &Path, allowed: &Allowed) -> Result<PathBuf> {
    let refused = || {
        let help = format!("if it may, add `--allow-dir {}`", shell_path(path));
        Error::new(format!("a plugin would be able to read {}", path.display())).help(help)
    };
    let (allowed, found) = (allowed.as_ref().ok_or_else(refused)?, own_folder(path)?);
    let allowed = allowed.iter().map(|folder| own_folder(folder)).collect::<Result<Vec<_>>>()?;
    if allowed.is_empty() || allowed.iter().any(|folder| found.starts_with(folder)) {
        Ok(found)
    } else {
        Err(refused())
    }
}
