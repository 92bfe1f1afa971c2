//! Remembers the outside programs that this user has started and the data sets that they have read, so that their own
//! runs need no `--allow-programs` and no `--allow-dir`.
//!
//! Each is an empty file in the user's data folder, named by a digest of all that decides which code runs. A run folder
//! holds none of this, so nothing in a stranger's run can vouch for it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sandlot_envs::servers;
use sandlot_train::RunFolder;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// The options that decide which code runs, beside the program and the folder.
const DECISIVE: [&str; 6] = ["command", "options", "python", "id", "kwargs", "wrappers"];

fn is_own(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
}

/// All that tells one program from another. There is none if its folder is gone, since it would then run in another.
fn identity(plugin: &str, options: &Map<String, Value>) -> Option<Value> {
    let folder = Some(Path::new(options.get("folder")?.as_str()?)).filter(|folder| folder.is_absolute())?;
    let program = which::which_in(servers::program(options)?, std::env::var_os("PATH"), folder).ok()?;
    let paths = [folder.canonicalize().ok().filter(|folder| folder.is_dir())?, program];
    let mut identity =
        json!([plugin, paths.map(|path| path.display().to_string()), DECISIVE.map(|key| options.get(key))]);
    // The records of programs without the option `path` keep the names that they had before it existed.
    if let Some(path) = options.get("path") {
        identity = json!([identity, path]);
    }
    identity.sort_all_objects();
    Some(identity)
}

/// The file that records a program or a data set.
fn record(identity: &Value) -> Option<PathBuf> {
    Some(dirs::data_dir()?.join("sandlot/started").join(hex::encode(Sha256::digest(identity.to_string()))))
}

/// Notes that the user's own command or config has asked for this program.
pub(crate) fn remember(plugin: &str, options: &Map<String, Value>) {
    identity(plugin, options).iter().for_each(remember_identity);
}

/// Notes that the user's own command or config has asked for what some JSON describes.
pub(crate) fn remember_identity(identity: &Value) {
    let Some(path) = record(identity) else { return };
    let folder = DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path));
    if let Err(error) = folder.and_then(|()| fs::write(&path, "")) {
        tracing::debug!("cannot write {}: {error}", path.display());
    }
}

/// Whether a run is this user's, and they have started this very program before.
pub fn is_known(run: &Path, plugin: &str, options: &Map<String, Value>) -> bool {
    identity(plugin, options).is_some_and(|identity| is_remembered(run, &identity))
}

/// Whether a run is this user's, and they have asked before for what some JSON describes.
pub(crate) fn is_remembered(run: &Path, identity: &Value) -> bool {
    let is_private =
        |folder: &Path| is_own(folder) && fs::metadata(folder).is_ok_and(|found| found.mode() & 0o022 == 0);
    let remembered = record(identity).is_some_and(|path| is_own(&path) && path.parent().is_some_and(is_private));
    remembered && is_own(&run.join(RunFolder::CONFIG))
}
