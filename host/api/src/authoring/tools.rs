//! Finds a compiler, or says how to install it.

use std::path::{Path, PathBuf};

use sandlot_contract::Error;

use crate::builtins::Builtins;
use crate::interpreter::Interpreter;

/// What a source folder is built or run with, besides its compiler.
pub struct Tools<'a> {
    /// What the binary embeds, which includes the SDKs.
    pub builtins: &'a Builtins,
    /// The folder in which the runner of Python source is kept.
    pub cache: Option<&'a Path>,
    /// The Python whose installed packages a plugin may import, in place of `python3`.
    pub interpreter: Option<&'a Interpreter>,
}

/// The error for a tool that the command `cure` would install.
pub(super) fn missing(what: &str, cure: &str) -> Error {
    Error::new(format!("{what} is not installed")).help(format!("run `{cure}`"))
}

/// The first of the candidates that is an executable file, or that is on PATH.
pub(super) fn find(candidates: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    candidates.into_iter().find_map(|program| which::which(program).ok())
}
