//! Remembers a folder's last build, and tells whether anything that it was made from has changed since.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sandlot_contract::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::list;
use super::project::Project;
use super::sdk::{SDK, write};

/// The variables that change what a compiler makes.
const FLAGS: [&str; 5] = ["CFLAGS", "CXXFLAGS", "GOFLAGS", "RUSTFLAGS", "WASI_SDK_PATH"];
/// The files that a compiler may update as it builds.
const LOCK_FILES: [&str; 2] = ["Cargo.lock", "go.sum"];
/// The files of the last build, in the project's scratch folder.
const RECORD: &str = "last-build.json";
const COMPONENT: &str = "last-build.wasm";

/// The state of all that a build reads.
#[derive(Serialize, Deserialize)]
pub(super) struct Stamp {
    /// Sandlot's version, the plugin's folder and the compilers' flags.
    setting: Vec<String>,
    /// The hash of each of the plugin's and the SDK's files.
    own: BTreeMap<String, Option<u64>>,
    /// The hash of each other file that the build has read, and of the component that it has made.
    others: BTreeMap<String, Option<u64>>,
}

fn entry(path: &Path) -> (String, Option<u64>) {
    (path.to_string_lossy().into(), sandlot_train::read_file(path).ok().map(|bytes| xxh3_64(&bytes)))
}

impl Stamp {
    /// Looks at a project. Call it before a build, so that an edit during the build counts as a change.
    pub fn of(project: &Project) -> Result<Self> {
        let flags = FLAGS.map(|name| std::env::var(name).unwrap_or_default());
        let setting = [env!("CARGO_PKG_VERSION").into(), project.name.clone()].into_iter().chain(flags).collect();
        let mut files = Vec::new();
        for folder in [&project.dir, &project.dir.join(SDK).join("plugins"), &project.dir.join(SDK).join("wit")] {
            files.extend(list(folder)?.into_iter().map(|file| file.path));
        }
        let outside = Vec::from_iter(files.iter().flat_map(|file| mentioned_files(file)));
        let own = files.iter().chain(&outside).map(|path| entry(path)).collect();
        Ok(Self { setting, own, others: BTreeMap::new() })
    }

    /// The component of the last build, if that had the same inputs.
    pub fn reuse(&self, project: &Project) -> Option<Vec<u8>> {
        let last: Self = serde_json::from_slice(&fs::read(project.scratch.join(RECORD)).ok()?).ok()?;
        let is_current = (&last.setting, &last.own) == (&self.setting, &self.own)
            && last.others.iter().all(|(path, hash)| entry(Path::new(path)).1 == *hash);
        is_current.then(|| fs::read(project.scratch.join(COMPONENT)).ok())?
    }

    /// Keeps a build's component. `built` is the compiler's own output, beside which it may have listed its inputs.
    pub fn record(mut self, project: &Project, built: &Path, component: &[u8]) -> Result<()> {
        let kept = project.scratch.join(COMPONENT);
        write(&kept, component)?;
        let locks = LOCK_FILES.iter().filter_map(|name| project.dir.join(name).canonicalize().ok());
        self.own.extend(locks.map(|path| entry(&path)));
        self.others = listed_inputs(built).iter().chain([&kept]).map(|path| entry(path)).collect();
        write(&project.scratch.join(RECORD), serde_json::to_vec(&self).unwrap_or_default())
    }
}

/// The inputs in the Makefile rule that a compiler writes beside its output. They include files outside the plugin's folder.
pub(super) fn listed_inputs(built: &Path) -> Vec<PathBuf> {
    let rule =
        fs::read_to_string(built.with_extension("d")).unwrap_or_default().replace("\\\n", "").replace("\\ ", "\0");
    rule.split_whitespace().skip(1).map(|word| word.replace('\0', " ").into()).collect()
}

/// The files that a source file names by a quoted path such as `"../shared/rules.h"`, and those that they name in turn.
fn mentioned_files(file: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![file.to_owned()], 0);
    while let Some(file) = found.get(next).cloned() {
        let text = fs::read_to_string(&file).unwrap_or_default();
        // The plugin's own files are listed already, but the neighbours of one outside its folder are not.
        let words = text.split(['"', '\'']).filter(|word| word.starts_with("../") || next > 0 && word.contains('.'));
        for path in words.filter_map(|word| file.parent()?.join(word).canonicalize().ok()) {
            if path.is_file() && !found.contains(&path) {
                found.push(path);
            }
        }
        next += 1;
    }
    found.split_off(1)
}
