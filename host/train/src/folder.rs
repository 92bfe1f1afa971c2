//! A run's folder, and writes that survive a crash.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandlot_contract::{Error, ErrorKind, Result, path_through, shown_path};
use sandlot_sandbox::Plugin;

/// The seconds to wait before each further try at a write. A disk is often full for only a moment.
const PAUSES: [f64; 6] = [0.2, 0.4, 0.8, 1.6, 3.0, 4.0];

/// A run folder, locked for writing until its last clone is dropped or the process ends.
///
/// It is the folder that is held, and not its name. If the user renames it, writes follow it; and if they delete it, no
/// write reaches another that takes its name.
#[derive(Clone)]
pub struct RunFolder {
    /// The path that it was opened by.
    named: PathBuf,
    /// The path that all writes go through.
    path: PathBuf,
    /// The open folder, which keeps `path` valid, and the locked file.
    handles: Arc<[File; 2]>,
}

impl RunFolder {
    /// The resolved config. It is written last, so a folder that has it holds a whole run.
    pub const CONFIG: &str = "config.toml";
    /// A row of JSON for each update that is logged, and each evaluation.
    pub const METRICS: &str = "metrics.jsonl";
    /// The file with the environment's spaces, and with what Sandlot decided for the user.
    pub const SPACES: &str = "spaces.json";
    pub(crate) const PARAMETERS: &str = "parameters.csv";
    /// The file with the live status of the run's servers.
    pub const SERVERS: &str = "servers.json";
    pub(crate) const CHECKPOINTS: &str = "checkpoints";
    pub(crate) const CALLS: &str = "calls";
    const PLUGINS: &str = "plugins";
    const LOCK: &str = "lock";

    /// Locks a folder that exists.
    pub fn open(path: &Path) -> Result<Self> {
        // The folder may be a stranger's, whose links must not lead writes out of it.
        for name in [Self::METRICS, Self::PARAMETERS, Self::CHECKPOINTS, Self::CALLS, Self::PLUGINS, Self::LOCK] {
            if fs::symlink_metadata(path.join(name)).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
                return Err(Error::new(format!("{} is a link or a special file", path.join(name).display())));
            }
        }
        let folder = File::open(path).map_err(cannot("open", path))?;
        let (named, through) = (path.into(), path_through(&folder).unwrap_or(path.into()));
        let lock_path = through.join(Self::LOCK);
        let lock = File::options().create(true).append(true).open(&lock_path).map_err(cannot("write", &lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { named, path: through, handles: Arc::new([folder, lock]) }),
            Err(TryLockError::WouldBlock) => {
                Err(Error::new(format!("another process is writing to {}", path.display())))
            }
            Err(TryLockError::Error(error)) => Err(cannot("lock", &lock_path)(error)),
        }
    }

    /// The path to read and write the folder by, which is valid only in this process. Messages use
    /// [`RunFolder::shown`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder's path for messages: where it is now, or where it was if it has been deleted.
    pub fn shown(&self) -> PathBuf {
        if self.holds_lock(&self.named) || self.check_held().is_err() {
            self.named.clone()
        } else {
            shown_path(&self.path)
        }
    }

    fn holds_lock(&self, folder: &Path) -> bool {
        let identity = |found: io::Result<fs::Metadata>| found.map(|found| (found.dev(), found.ino())).ok();
        identity(folder.join(Self::LOCK).metadata())
            .is_some_and(|found| Some(found) == identity(self.handles[1].metadata()))
    }

    /// Fails if the folder has been deleted or emptied, after which another run may have taken it.
    pub fn check_held(&self) -> Result<()> {
        let deleted = || {
            Error::new(format!("{} has been deleted while the run was writing to it", self.named.display()))
                .kind(ErrorKind::Storage)
        };
        if self.holds_lock(&self.path) { Ok(()) } else { Err(deleted()) }
    }

    /// The path of a plugin's stored copy, relative to the run folder. For an outside program it is only the plugin's
    /// name.
    pub fn plugin_path(plugin: &Plugin) -> String {
        if plugin.wasm.is_empty() { plugin.source.clone() } else { format!("{}/{}.wasm", Self::PLUGINS, plugin.hash) }
    }

    /// Keeps a copy of a plugin, unless there is one. The files that it carries are also written to a folder beside it,
    /// for people to read.
    pub fn store_plugin(&self, plugin: &Plugin) -> Result<()> {
        let name = Self::plugin_path(plugin);
        if plugin.wasm.is_empty() || read_file(&self.path.join(&name)).is_ok_and(|stored| stored == *plugin.wasm) {
            return Ok(());
        }
        let readable = self.path.join(&name).with_extension("");
        if let Some(files) = plugin.files().filter(|_| readable.symlink_metadata().is_err()) {
            self.check_held()?;
            files.write_to(&readable).map_err(cannot("write", &readable))?;
        }
        self.write(&name, &plugin.wasm)
    }

    /// Calls `write`, which writes into this folder, until it succeeds or has failed for ten seconds. It is never called
    /// once the folder has been deleted.
    pub fn retry(&self, write: impl Fn() -> Result<()>) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            self.check_held()?;
            let Err(error) = write() else { return Ok(()) };
            if pauses.len() == PAUSES.len() && self.check_held().is_ok() {
                tracing::warn!("{error}; it is tried again for {:.0} s", PAUSES.iter().sum::<f64>());
            }
            std::thread::sleep(Duration::from_secs_f64(pauses.next().ok_or(error)?));
        }
    }

    /// Replaces a file, wholly or not at all.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.check_held()?;
        let path = self.path.join(name);
        let (parent, partial) = (path.parent().unwrap_or(&self.path), path.with_added_extension("partial"));
        let replace = || {
            fs::create_dir_all(parent)?;
            _ = fs::remove_file(&partial);
            write_new(&partial, bytes)?;
            fs::rename(&partial, &path)?;
            sync_folder(parent)
        };
        replace().inspect_err(|_| _ = fs::remove_file(&partial)).map_err(cannot("write", &path))
    }
}

/// Reads a regular file. A pipe or a device in its place would never end.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    check_regular(path).and_then(|()| fs::read(path))
}

pub(crate) fn check_regular(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_file() { Ok(()) } else { Err(io::Error::other("it is not a file")) }
}

pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Flushes a folder to disk, so that a rename in it survives a crash. Windows can neither open a folder nor needs to.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

/// Turns an I/O error into "cannot VERB PATH: ...", of the kind [`ErrorKind::Storage`].
pub(crate) fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::new(format!("cannot {verb} {}: {error}", shown_path(path).display())).kind(ErrorKind::Storage)
}
