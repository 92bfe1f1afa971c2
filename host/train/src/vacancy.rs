//! Takes a folder for a new run, unless its checkpoints or its other files show that it holds one already.

use std::fs;
use std::path::Path;

use sandlot_contract::{Error, Result, shell_path};

use crate::checkpoint::Checkpoints;
use crate::folder::{RunFolder, cannot};

impl RunFolder {
    /// Makes the folder of a new run.
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(cannot("create", path))?;
        let folder = Self::open(path)?;
        Self::check_free(path)?;
        Ok(folder)
    }

    /// Refuses a path that a new run must not be written to.
    pub fn check_free(path: &Path) -> Result<()> {
        let trained = Checkpoints::of(path).steps().is_ok_and(|steps| steps.iter().any(|&step| step > 0));
        let logged = fs::metadata(path.join(Self::METRICS)).is_ok_and(|metrics| metrics.len() > 0);
        if path.join(Self::CONFIG).exists() || trained || logged {
            let help = format!("go on with `sandlot resume {}`, or choose another `--out`", shell_path(path));
            return Err(Error::new(format!("{} already holds a run", path.display())).help(help));
        }
        Ok(())
    }
}
