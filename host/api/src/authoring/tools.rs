//! Finds a compiler, or says how to install it.

use std::path::PathBuf;

use sandlot_contract::Error;

/// The error for a tool that the command `cure` would install.
pub(super) fn missing(what: &str, cure: &str) -> Error {
    Error::new(format!("{what} is not installed")).help(format!("run `{cure}`"))
}

/// The first of the candidates that is an executable file, or that is on PATH.
pub(super) fn find(candidates: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    candidates.into_iter().find_map(|program| which::which(program).ok())
}
