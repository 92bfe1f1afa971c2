//! Finds plugins and recipes by name or by path.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandlot_sandbox::{Error, Limits, Plugin, Result, Runtime, Sandbox, same_name};
use sandlot_train::read_file;

use crate::console::did_you_mean;

/// What the binary embeds, by name.
#[derive(Debug, Clone, Copy)]
pub struct Builtins {
    /// Components.
    pub plugins: &'static [(&'static str, &'static [u8])],
    /// TOML files.
    pub recipes: &'static [(&'static str, &'static str)],
}

impl Builtins {
    pub(crate) fn recipe(&self, name: &str) -> Option<(&'static str, &'static str)> {
        self.recipes.iter().copied().find(|(known, _)| same_name(known, name))
    }

    pub(crate) fn plugin(&self, name: &str) -> Option<(&'static str, &'static [u8])> {
        self.plugins.iter().copied().find(|(known, _)| same_name(known, name))
    }
}

/// Whether the user means a file, rather than a built-in.
pub(crate) fn is_path(name: &str) -> bool {
    name.contains(['/', '\\', '.'])
}

/// Loads each plugin once.
pub struct Registry {
    pub(crate) builtins: Builtins,
    runtime: Arc<Runtime>,
    loaded: RefCell<HashMap<PathBuf, Arc<Plugin>>>,
}

impl Registry {
    /// Starts the WebAssembly engine, which keeps what it compiles under `cache`.
    pub fn new(builtins: &Builtins, cache: Option<PathBuf>) -> Result<Self> {
        let cache = cache.map(|folder| folder.join("compiled"));
        Ok(Self { builtins: *builtins, runtime: Runtime::new(cache)?, loaded: RefCell::default() })
    }

    pub(crate) fn sandbox(&self, limits: Limits) -> Sandbox {
        Sandbox { runtime: self.runtime.clone(), limits }
    }

    /// A built-in by its name, or a file by its path from `folder`.
    pub(crate) fn plugin(&self, sandbox: &Sandbox, name: &str, folder: &Path) -> Result<Arc<Plugin>> {
        let (builtin, path) = (self.builtins.plugin(name), folder.join(name));
        let source = builtin.map_or_else(|| Path::new(".").join(&path), |(name, _)| name.into());
        if let Some(plugin) = self.loaded.borrow().get(&source) {
            return Ok(plugin.clone());
        }
        let wasm = match builtin {
            Some((_, wasm)) => Cow::Borrowed(wasm),
            None if is_path(name) || path.is_file() => Cow::Owned(
                read_file(&path).map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?,
            ),
            None => {
                let hint = did_you_mean(name, self.builtins.plugins.iter().map(|(name, _)| *name));
                return Err(Error::new(format!("there is no plugin `{name}`"))
                    .help(format!("{hint}`sandlot list` shows them all")));
            }
        };
        let plugin = Plugin::load(sandbox, wasm, builtin.map_or(name, |(name, _)| name))?;
        self.loaded.borrow_mut().insert(source, plugin.clone());
        Ok(plugin)
    }
}
