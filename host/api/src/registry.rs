//! Finds plugins and recipes by name or by path.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandlot_contract::{Error, ErrorKind, Result, same_name};
use sandlot_envs::servers;
use sandlot_sandbox::{Limits, Plugin, Runtime, Sandbox};
use sandlot_train::read_file;

use crate::authoring::{self, Language, Tools};
pub use crate::builtins::Builtins;
pub use crate::interpreter::Interpreter;
use crate::trust::{Allowed, Programs};
use crate::wording::did_you_mean;

/// The built-in components that the first release had. A user's installed plugin wins over any other built-in.
const FIRST_BUILTINS: &str = "acrobot bricks cartpole connect-four mountain-car mountain-car-continuous pendulum shortlist \
    stateless-cartpole cnn connect-four-blocker gru linear-softmax lstm mlp mlp-scorer random appo dqn impala ppo reinforce sac";

/// Whether a plugin's or a recipe's name is a file's path, rather than a built-in's name.
pub fn is_path(name: &str) -> bool {
    name.contains(['/', '\\', '.'])
}

/// Finds plugins by name or by path, loads each once, and holds what the user has allowed configs to ask for.
pub struct Registry {
    /// What the binary embeds.
    pub builtins: Builtins,
    /// The folders that hold installed plugins, in the order in which they are searched.
    search_path: Vec<PathBuf>,
    /// The folders within which a stranger's config may let plugins read.
    pub allowed: Allowed,
    /// Which configs may start outside programs.
    pub programs: Programs,
    /// The Python for environments, in place of `python3`.
    pub interpreter: Option<Interpreter>,
    /// Whether graphs stop at the first value that is not finite.
    pub debug_numerics: bool,
    /// Whether errors repeat what a warning has shown, for a caller who gets them apart from the log.
    pub whole_faults: bool,
    /// The folder for what can be made again, such as compiled plugins.
    pub(crate) cache: Option<PathBuf>,
    /// The components that stand in for source folders, by the paths that [`Registry::source_folders`] gives.
    pub pins: HashMap<PathBuf, PathBuf>,
    runtime: Arc<Runtime>,
    loaded: RefCell<HashMap<PathBuf, Arc<Plugin>>>,
    /// The keys of `loaded` that are source folders.
    folders: RefCell<Vec<PathBuf>>,
    /// The installed files that another plugin of the same name hides, once a warning has named them.
    clashes: RefCell<HashSet<PathBuf>>,
}

impl Registry {
    /// Starts the WebAssembly engine, which keeps what it compiles under `cache`.
    pub fn new(builtins: &Builtins, cache: Option<PathBuf>) -> Result<Self> {
        let compiled = cache.as_ref().map(|folder| folder.join("compiled"));
        let (search_path, allowed, debug_numerics, pins, loaded, folders, clashes) = Default::default();
        Ok(Self {
            builtins: *builtins,
            search_path,
            allowed,
            programs: Programs::Own,
            interpreter: None,
            debug_numerics,
            whole_faults: false,
            runtime: Runtime::new(compiled)?,
            cache,
            pins,
            loaded,
            folders,
            clashes,
        })
    }

    /// Like [`Registry::new`], with the user's cache and the plugins that they have installed.
    pub fn for_user(builtins: &Builtins) -> Result<Self> {
        let listed = std::env::var_os("SANDLOT_PATH").unwrap_or_default();
        let listed = std::env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
        let search_path = listed.chain(dirs::data_dir().map(|folder| folder.join("sandlot/plugins"))).collect();
        Ok(Self { search_path, interpreter: Interpreter::from_variables(), ..Self::new(builtins, cache_folder())? })
    }

    /// A sandbox with these limits, in which plugins may read no folder.
    pub fn sandbox(&self, limits: Limits) -> Sandbox {
        let Self { debug_numerics, whole_faults, .. } = *self;
        Sandbox { debug_numerics, whole_faults, ..Sandbox::new(self.runtime.clone(), limits) }
    }

    /// The name and the path of each `.wasm` file on the search path, in order.
    pub fn installed(&self) -> Vec<(String, PathBuf)> {
        let mut found = Vec::<(String, PathBuf)>::new();
        for folder in &self.search_path {
            let mut paths: Vec<_> =
                folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
            paths.sort();
            for path in
                paths.into_iter().filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("wasm")))
            {
                if found.iter().all(|(_, known)| *known != path) {
                    found.push((path.file_stem().unwrap_or_default().to_string_lossy().into(), path));
                }
            }
        }
        found
    }

    /// The installed plugin that a name means, unless a built-in wins over it. Warns of the files that are hidden.
    pub fn find_installed(&self, name: &str) -> Option<PathBuf> {
        let mut paths = self.installed().into_iter().filter(|(known, _)| same_name(known, name)).map(|(_, path)| path);
        let is_reserved = FIRST_BUILTINS.split(' ').chain(servers::FIRST_NAMES).any(|own| same_name(own, name));
        let first = if is_reserved { None } else { paths.next() };
        let winner = first.as_ref().map_or("the built-in".into(), |path| path.display().to_string());
        for hidden in paths.filter(|hidden| self.clashes.borrow_mut().insert(hidden.clone())) {
            tracing::warn!("two plugins are named `{name}`: {winner} is used, and not {}", hidden.display());
        }
        first
    }

    /// The built-in for outside programs with this name, unless the user has installed a plugin that wins over it.
    pub(crate) fn program(&self, name: &str) -> Option<Arc<Plugin>> {
        servers::plugin(name).filter(|_| self.find_installed(name).is_none())
    }

    /// Whether a built-in or an installed plugin has this name.
    pub fn has(&self, name: &str) -> bool {
        self.names().iter().any(|known| same_name(known, name))
    }

    /// Every name that a plugin can be asked for by.
    pub fn names(&self) -> Vec<String> {
        self.builtins
            .plugins
            .iter()
            .map(|(name, _)| (*name).into())
            .chain(servers::NAMES.map(String::from))
            .chain(self.installed().into_iter().map(|(name, _)| name))
            .collect()
    }

    /// What source folders are built with.
    pub fn tools(&self) -> Tools<'_> {
        Tools { builtins: &self.builtins, cache: self.cache.as_deref(), interpreter: self.interpreter.as_ref() }
    }

    /// Each source folder that has been loaded, with the plugin that it gave.
    pub(crate) fn source_folders(&self) -> Vec<(PathBuf, Arc<Plugin>)> {
        self.folders.borrow().iter().map(|path| (path.clone(), self.loaded.borrow()[path].clone())).collect()
    }

    /// A built-in or an installed plugin by its name, or a file or a source folder by its path from `folder`.
    ///
    /// A source folder that has changed is built, unless it holds Python, so its name must come from the user.
    pub fn plugin(&self, sandbox: &Sandbox, name: &str, folder: &Path) -> Result<Arc<Plugin>> {
        if let Some(program) = self.program(name) {
            return Ok(program);
        }
        let installed = self.find_installed(name);
        let builtin = self.builtins.plugin(name).filter(|_| installed.is_none());
        let path = installed.unwrap_or_else(|| folder.join(name));
        let source = builtin.map_or_else(|| Path::new(".").join(&path), |(name, _)| name.into());
        if let Some(plugin) = self.loaded.borrow().get(&source) {
            return Ok(plugin.clone());
        }
        let path = self.pins.get(&source).unwrap_or(&path);
        // Every plugin that a run folder or a leader names ends in `.wasm`, so none of those is ever built.
        // `Path::extension` would find none in `plugins/.wasm`.
        let is_component = path.to_string_lossy().to_ascii_lowercase().ends_with(".wasm");
        if builtin.is_none() && !is_component && !name.is_empty() && path.is_dir() {
            let as_path = if is_path(name) { name.into() } else { format!("{name}/") };
            let plugin = authoring::load(&self.tools(), sandbox, path, &as_path)?;
            self.folders.borrow_mut().push(source.clone());
            self.loaded.borrow_mut().insert(source, plugin.clone());
            return Ok(plugin);
        }
        let wasm = match builtin {
            Some((_, wasm)) => Cow::Borrowed(wasm),
            None if Language::ALL.iter().any(|language| path.ends_with(language.marker())) => {
                let parent = Path::new(name).with_file_name("");
                let help = format!(
                    "name its folder, `{}`",
                    if parent == Path::new("") { Path::new(".") } else { &parent }.display()
                );
                return Err(Error::new(format!("`{name}` is one file of a plugin")).help(help));
            }
            None if is_path(name) || path.is_file() => Cow::Owned(read_file(path).map_err(|error| {
                Error::new(format!("cannot read {}: {error}", path.display())).kind(ErrorKind::Storage)
            })?),
            None => {
                let hint = did_you_mean(name, self.names().iter().map(String::as_str));
                return Err(Error::new(format!("there is no plugin `{name}`"))
                    .help(format!("{hint}`sandlot list` shows them all. Python environments are named as in `LunarLander-v3` or `shop.py:Shop`")));
            }
        };
        let plugin = Plugin::load(sandbox, wasm, builtin.map_or(name, |(name, _)| name))?;
        self.loaded.borrow_mut().insert(source, plugin.clone());
        Ok(plugin)
    }
}

/// The user's folder for what can be made again, such as compiled plugins.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let named = std::env::var_os("SANDLOT_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(dirs::cache_dir()?.join("sandlot")))
}
