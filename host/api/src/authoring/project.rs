//! A plugin's source folder, made ready for its compiler.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sandlot_contract::{Error, ErrorKind, Result};

use super::language::Language;
use super::sdk::{SDK, unpack_sdk};
use crate::builtins::Builtins;

/// Where a compiler's messages go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Messages {
    /// To this process's stderr, as they come.
    Stderr,
    /// Into the error, if the build fails.
    InError,
}

/// A plugin's source folder. Its paths are absolute, since the compilers run inside it.
pub(super) struct Project {
    pub dir: PathBuf,
    pub name: String,
    /// The unpacked SDK of the plugin's language.
    pub sdk: PathBuf,
    /// The folder for the build's intermediate files.
    pub scratch: PathBuf,
    messages: Messages,
    /// The locked file that keeps other processes from building in the folder.
    _lock: File,
}

impl Project {
    /// Waits for any other build in the folder `dir`, and brings the SDK there up to date.
    pub fn prepare(builtins: &Builtins, dir: &Path, language: Language, messages: Messages) -> Result<Self> {
        let lock = lock(&dir.join(SDK).join("lock"))?;
        unpack_sdk(builtins, dir, language)?;
        let whole =
            std::path::absolute(dir).map_err(|error| Error::new(format!("cannot open {}: {error}", dir.display())))?;
        let (sdk, scratch) = (whole.join(SDK).join(language.sdk()), whole.join(SDK).join("build"));
        Ok(Self { name: name_of(dir), dir: whole, sdk, scratch, messages, _lock: lock })
    }

    /// Runs a compiler in the plugin's folder, and returns its stdout.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        self.run_with(command, self.messages)
    }

    /// Like [`Project::run`], for a compiler whose messages should go elsewhere than the others'.
    pub fn run_with(&self, command: &mut Command, messages: Messages) -> Result<String> {
        let stderr = if messages == Messages::Stderr { Stdio::inherit() } else { Stdio::piped() };
        let done = self.capture(command.stderr(stderr))?;
        if done.status.success() {
            return Ok(String::from_utf8_lossy(&done.stdout).into());
        }
        Err(could_not_build(&name_of_program(command), messages, &String::from_utf8_lossy(&done.stderr)))
    }

    /// Runs a tool in the plugin's folder, and returns its output whether or not it succeeds.
    pub fn capture(&self, command: &mut Command) -> Result<Output> {
        let done = command.current_dir(&self.dir).stdin(Stdio::null()).output();
        done.map_err(|error| Error::new(format!("cannot run `{}`: {error}", name_of_program(command))))
    }

    /// Shows the user a compiler's messages that [`Project::capture`] has held back, if messages are shown at all.
    pub fn pass_on(&self, text: &str) {
        if self.messages == Messages::Stderr {
            _ = std::io::stderr().write_all(text.as_bytes());
        }
    }

    /// The error for a compiler that has failed with these captured messages.
    pub fn failure(&self, program: &str, text: &str) -> Error {
        self.pass_on(text);
        could_not_build(program, self.messages, text)
    }
}

fn name_of_program(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string()
}

fn could_not_build(program: &str, messages: Messages, text: &str) -> Error {
    let messages = match messages {
        Messages::Stderr => "; its messages are above".into(),
        Messages::InError => format!(":\n{}", text.trim_end().replace('\t', "    ")),
    };
    failed(format!("`{program}` could not build the plugin{messages}"))
}

/// Locks a file for as long as the result lives. If another process has it, this waits until that one's build has ended.
pub(super) fn lock(path: &Path) -> Result<File> {
    let take = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                tracing::info!("waiting for the build that holds {}", path.display());
                file.lock()?;
            }
            locked => locked?,
        }
        Ok::<_, std::io::Error>(file)
    };
    take().map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
}

/// An error for a build that has started, and that the plugin's source has made fail.
pub(super) fn failed(message: impl Into<String>) -> Error {
    Error::new(message).kind(ErrorKind::Contract)
}

/// The name of the plugin whose source is in a folder.
pub fn name_of(dir: &Path) -> String {
    let whole = dir.canonicalize().unwrap_or_else(|_| dir.into());
    let own = whole.file_name().unwrap_or_default().to_string_lossy();
    let plain: String =
        own.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(56).collect();
    let name = plain.trim_matches('-');
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name.into() } else { format!("plugin{name}") }
}
