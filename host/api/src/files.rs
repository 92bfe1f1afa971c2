//! Writes the files that users ask for, and makes the folders of new runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use sandlot_contract::{Error, ErrorKind, Result};

/// Writes a file wholly or not at all, and makes its folder if that is missing.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_with(path, |file| file.write_all(bytes))
}

/// Like [`replace`], for content that `fill` writes.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
    let write = || {
        // A link or a device, such as /dev/stdout, must be written to and not replaced.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return fill(&mut File::create(path)?);
        }
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        fill(file.as_file_mut()).and_then(|()| file.as_file().sync_all())?;
        file.persist(path).map(drop).map_err(|refused| refused.error)
    };
    write().map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())).kind(ErrorKind::Storage))
}

/// `--NAME=PATH` as one argument, so that a path that starts with a hyphen is not taken for another flag.
pub fn path_flag(name: &str, path: &Path) -> OsString {
    OsString::from_iter([format!("--{name}=").into(), path.as_os_str().to_owned()])
}

/// Makes `runs/NAME`, or another folder beside it if that is taken.
pub fn new_folder(name: &str) -> PathBuf {
    free_folder(&Path::new("runs").join(name))
}

/// Makes a folder at this path, or at the first of `PATH-2` and so on that nobody has taken.
pub(crate) fn free_folder(path: &Path) -> PathBuf {
    _ = path.parent().map(std::fs::create_dir_all);
    let numbered = |count| {
        let mut name = path.as_os_str().to_owned();
        name.push(format!("-{count}"));
        PathBuf::from(name)
    };
    let mut paths = [path.to_owned()].into_iter().chain((2..).map(numbered));
    paths
        .find(|path| !std::fs::create_dir(path).is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists))
        .unwrap_or_default()
}

/// What was at a new run's place before the run began, so that a run which has come to nothing can be taken back.
pub struct Vacancy {
    /// The folders that did not exist, innermost first.
    missing: Vec<PathBuf>,
    /// The state of the run's own folder.
    own: Found,
}

#[derive(PartialEq)]
enum Found {
    Nothing,
    Empty,
    Files,
}

impl Vacancy {
    /// Looks at the folder that has been chosen for a run. Without one, the run gets a [`new_folder`].
    pub fn at(out: Option<&Path>) -> Self {
        let is_missing = |folder: &&Path| *folder != "" && folder.symlink_metadata().is_err();
        let missing = out.unwrap_or(Path::new("runs")).ancestors().take_while(is_missing).map(Path::to_owned).collect();
        let own = match out.filter(|out| !is_missing(out)) {
            None => Found::Nothing,
            Some(out) if out.read_dir().is_ok_and(|mut entries| entries.next().is_none()) => Found::Empty,
            Some(_) => Found::Files,
        };
        Self { missing, own }
    }

    /// Removes the run in `folder`, with the folders that were made for it, and says whether it has. A folder that held
    /// other files before the run is left as it is.
    pub fn restore(self, folder: &Path) -> bool {
        if self.own == Found::Files {
            return false;
        }
        for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
        }
        let own = (self.own == Found::Nothing).then_some(folder);
        for made in own.into_iter().chain(self.missing.iter().map(PathBuf::as_path)) {
            _ = std::fs::remove_dir(made);
        }
        true
    }
}
