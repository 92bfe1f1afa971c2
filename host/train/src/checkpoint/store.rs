//! The `checkpoints` folder. A checkpoint appears and disappears by one rename, so readers need no lock.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sandlot_contract::{Error, ErrorKind, Result, shown_path};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::attachment::{self, Attached};
use super::{Arrays, Checkpoint};
use crate::folder::{RunFolder, cannot, read_file, sync_folder, write_new};
use crate::progress::Progress;

/// The version of a checkpoint's files.
pub const FORMAT: u64 = 1;
const FILES: [&str; 3] = ["weights.safetensors", "state.safetensors", "checkpoint.json"];
/// The file of a checkpoint's checksums, in the form that `sha256sum --check` reads.
const SUMS: &str = "SHA256SUMS";
/// The name of a checkpoint's folder while it is being written or removed.
const PARTIAL: &str = ".partial";
/// The extension of a checkpoint that is being replaced by another of the same step. It is read until the new one is in
/// place.
const REPLACED: &str = "replaced";

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    format: u64,
    #[serde(flatten)]
    rest: T,
}

/// Chooses one of a run's checkpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Which {
    /// The newest checkpoint that is not damaged.
    Last,
    /// The checkpoint with the best evaluation.
    Best,
    /// The checkpoint at this step.
    Step(u64),
}

/// Why a checkpoint cannot be read.
enum Unreadable {
    /// The checkpoint does not exist, perhaps because it has just been pruned.
    Gone,
    Damaged(String),
    /// The checkpoint has this format, which only a later release can read.
    Later(u64),
}

/// The checkpoints of one run.
#[derive(Debug, Clone)]
pub struct Checkpoints(PathBuf);

impl Checkpoints {
    /// The checkpoints of the run in this folder.
    pub fn of(run: &Path) -> Self {
        Self(run.join(RunFolder::CHECKPOINTS))
    }

    fn path(&self, step: u64) -> PathBuf {
        self.0.join(format!("step-{step:012}"))
    }

    /// Where the checkpoint of a step is, even if a writer was killed while replacing it.
    fn place(&self, step: u64) -> PathBuf {
        let (path, replaced) = (self.path(step), self.path(step).with_extension(REPLACED));
        if !path.exists() && replaced.exists() { replaced } else { path }
    }

    /// The steps of all the checkpoints, newest first.
    pub fn steps(&self) -> Result<Vec<u64>> {
        let entries = fs::read_dir(&self.0).map_err(cannot("read", &self.0))?.flatten();
        let step = |entry: fs::DirEntry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix("step-")?
                .split('.')
                .next()?
                .parse()
                .ok()
                .filter(|&step| self.place(step) == entry.path())
        };
        let mut steps: Vec<u64> = entries.filter_map(step).collect();
        steps.sort_unstable_by(|a, b| b.cmp(a));
        Ok(steps)
    }

    /// Reads a checkpoint, and checks its files. [`Which::Last`] passes over damaged ones, with a warning for each.
    pub fn load(&self, which: Which) -> Result<Checkpoint> {
        let step = match which {
            Which::Last => return self.last(),
            Which::Step(step) => step,
            Which::Best => {
                let none = || {
                    Error::new("this run has no best checkpoint, since it has not been evaluated")
                        .help("leave out `@best`")
                };
                self.last()?.progress.best.ok_or_else(none)?.step
            }
        };
        self.read(step).map_err(|problem| self.explain(step, &problem))
    }

    fn last(&self) -> Result<Checkpoint> {
        for step in self.steps()? {
            match self.read(step) {
                Ok(checkpoint) => return Ok(checkpoint),
                Err(Unreadable::Gone) if !self.steps()?.contains(&step) => return self.last(),
                Err(later @ Unreadable::Later(_)) => return Err(self.explain(step, &later)),
                Err(problem) => tracing::warn!("{}; trying the one before", self.explain(step, &problem)),
            }
        }
        Err(Error::new(format!("{} holds no whole checkpoint", shown_path(&self.0).display())).kind(ErrorKind::Storage))
    }

    fn explain(&self, step: u64, problem: &Unreadable) -> Error {
        let path = shown_path(&self.place(step));
        match problem {
            Unreadable::Gone => {
                let steps: Vec<_> = self.steps().unwrap_or_default().iter().rev().map(u64::to_string).collect();
                Error::new(format!("there is no checkpoint at step {step}"))
                    .help(format!("there are: {}", steps.join(", ")))
            }
            Unreadable::Damaged(why) => {
                Error::new(format!("the checkpoint {} is damaged: {why}", path.display())).kind(ErrorKind::Storage)
            }
            Unreadable::Later(format) => {
                Error::new(format!("{} has format {format}, which needs a later version of Sandlot", path.display()))
            }
        }
    }

    /// The contents of [`FILES`], checked against their sums.
    fn read_files(&self, step: u64) -> std::result::Result<[Vec<u8>; 3], Unreadable> {
        let path = self.place(step);
        let read = |name: &str| {
            let missing =
                |error| if path.exists() { Unreadable::Damaged(format!("{name}: {error}")) } else { Unreadable::Gone };
            read_file(&path.join(name)).map_err(missing)
        };
        let sums = String::from_utf8_lossy(&read(SUMS)?).into_owned();
        let checked = |name: &str| {
            let bytes = read(name)?;
            let expected = sum_line(name, &bytes);
            let whole = sums.lines().any(|line| line == expected);
            if whole { Ok(bytes) } else { Err(Unreadable::Damaged(format!("{name} does not match its checksum"))) }
        };
        let manifest = checked(FILES[2])?;
        match serde_json::from_slice::<Manifest<()>>(&manifest) {
            Ok(Manifest { format, .. }) if format > FORMAT => Err(Unreadable::Later(format)),
            _ => Ok([checked(FILES[0])?, checked(FILES[1])?, manifest]),
        }
    }

    fn read(&self, step: u64) -> std::result::Result<Checkpoint, Unreadable> {
        let ([weights, state, manifest], path) = (self.read_files(step)?, self.place(step));
        let arrays = |bytes: &[u8]| Arrays::decode(bytes).map_err(|error| Unreadable::Damaged(error.to_string()));
        Ok(Checkpoint {
            progress: parse_progress(&manifest, step)?,
            weights: arrays(&weights)?,
            state: arrays(&state)?,
            attachments: Vec::new(),
            attached: Attached::listed(
                &path,
                &String::from_utf8_lossy(&read_file(&path.join(SUMS)).unwrap_or_default()),
            ),
        })
    }

    /// Writes a checkpoint, weights first, and syncs it to disk. It replaces any checkpoint at the same step.
    pub(crate) fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        let (partial, path) = (self.0.join(PARTIAL), self.path(checkpoint.progress.step));
        let write = || {
            fs::create_dir_all(&self.0)?;
            unless_missing(fs::remove_dir_all(&partial))?;
            fs::create_dir(&partial)?;
            let manifest = serde_json::to_vec_pretty(&Manifest { format: FORMAT, rest: &checkpoint.progress })?;
            let mut sums = String::new();
            for (name, bytes) in
                FILES.into_iter().zip([checkpoint.weights.encode(), checkpoint.state.encode(), manifest])
            {
                write_new(&partial.join(name), &bytes)?;
                sums += &(sum_line(name, &bytes) + "\n");
            }
            let earlier = self.steps().unwrap_or_default().first().map(|&step| self.place(step));
            for attachment in &checkpoint.attachments {
                sums += &attachment::write(&**attachment, &partial, earlier.as_deref())?;
            }
            write_new(&partial.join(SUMS), sums.as_bytes())?;
            sync_folder(&partial)?;
            let replaced = path.with_extension(REPLACED);
            if path.exists() {
                unless_missing(fs::remove_dir_all(&replaced))?;
                fs::rename(&path, &replaced)?;
            }
            fs::rename(&partial, &path)?;
            sync_folder(&self.0)?;
            self.discard(&replaced)
        };
        write().inspect_err(|_| _ = fs::remove_dir_all(&partial)).map_err(cannot("write the checkpoint", &path))
    }

    /// Replaces the checkpoints of `other` by this run's newest one, with hard links where possible. Returns its step.
    pub fn lend(&self, other: &Self) -> Result<u64> {
        let step = self.load(Which::Last)?.progress.step;
        let link = || {
            _ = fs::remove_dir_all(&other.0);
            fs::create_dir_all(other.path(step))?;
            self.place(step).read_dir()?.try_for_each(|entry| {
                let (from, to) = entry.map(|entry| (entry.path(), other.path(step).join(entry.file_name())))?;
                fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))
            })
        };
        link().map(|()| step).map_err(cannot("write", &other.0))
    }

    /// Removes every checkpoint except the newest `keep` undamaged ones, those that they name as the best, and the one
    /// at the step `spared`.
    pub(crate) fn prune(&self, keep: usize, spared: Option<u64>) -> Result<()> {
        let (mut whole, mut best, steps) = (0, Vec::from_iter(spared), self.steps()?);
        // Checking for damage reads every file, so it is skipped while there are too few checkpoints to remove any.
        if steps.len() <= keep {
            return Ok(());
        }
        for step in steps {
            if whole < keep {
                if let Ok(progress) = self.read_files(step).and_then(|[.., manifest]| parse_progress(&manifest, step)) {
                    whole += 1;
                    best.extend(progress.best.map(|best| best.step));
                }
            } else if !best.contains(&step) {
                self.discard(&self.place(step)).map_err(cannot("remove", &self.path(step)))?;
            }
        }
        Ok(())
    }

    /// Renames the checkpoints after a step, damaged or not wanted, out of the way of new ones.
    pub(crate) fn set_aside_after(&self, step: u64) -> Result<()> {
        for path in self.steps()?.into_iter().filter(|&later| later > step).map(|later| self.place(later)) {
            let mut names = (1..).map(|attempt| path.with_extension(format!("set-aside-{attempt}")));
            let free = names.find(|name| !name.exists()).unwrap_or_default();
            fs::rename(&path, free).map_err(cannot("rename", &path))?;
        }
        Ok(())
    }

    /// Removes a checkpoint, if it exists, and whatever an interrupted writer left.
    fn discard(&self, path: &Path) -> io::Result<()> {
        let partial = self.0.join(PARTIAL);
        unless_missing(fs::remove_dir_all(&partial))?;
        unless_missing(fs::rename(path, &partial))?;
        unless_missing(fs::remove_dir_all(&partial))
    }
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn sum_line(name: &str, bytes: &[u8]) -> String {
    format!("{}  {name}", hex::encode(Sha256::digest(bytes)))
}

fn parse_progress(manifest: &[u8], step: u64) -> std::result::Result<Progress, Unreadable> {
    match serde_json::from_slice::<Manifest<Progress>>(manifest) {
        Ok(Manifest { rest, .. })
            if rest.step == step
                && [step, rest.updates, rest.episodes, rest.restarts].iter().all(|count| count >> 62 == 0) =>
        {
            Ok(rest)
        }
        Ok(_) => Err(Unreadable::Damaged("its counters do not match its name".into())),
        Err(error) => Err(Unreadable::Damaged(error.to_string())),
    }
}
