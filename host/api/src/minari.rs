//! Reads a data set of Minari's through the user's Python, which has the packages for its formats.

use std::process::{Command, Stdio};

use sandlot_contract::{Error, Result, printable};
use sandlot_envs::servers::Bridge;
use tempfile::{NamedTempFile, TempPath};

use crate::registry::Registry;

/// Takes the bridge's folder from its arguments, and leaves the working folder out of the modules' path.
const SCRIPT: &str = "import sys; sys.path[0] = sys.argv.pop(1); from sandlot_bridge.data_sets import main; main()";

/// Writes the data set with an id as a temporary `.npz` file.
pub(crate) fn convert(id: &str, python: &str, registry: &Registry) -> Result<TempPath> {
    let convert = || {
        let (bridge, file) = (Bridge::install(registry.tools().cache)?, NamedTempFile::new()?.into_temp_path());
        let mut command = Command::new(python);
        let done = command.args(["-c", SCRIPT]).arg(&bridge.folder).arg(id).arg(&file).stdin(Stdio::null()).output()?;
        std::io::Result::Ok((file, done))
    };
    let not_started =
        |error| Error::new(format!("cannot run {python}: {error}")).help("name another with `data.python`");
    let (file, done) = convert().map_err(not_started)?;
    let said = String::from_utf8_lossy(&done.stderr);
    let failure = || {
        Error::new(printable(&format!(
            "Minari cannot give `{id}`: {}",
            said.trim_end().lines().last().unwrap_or_default()
        )))
    };
    done.status.success().then_some(file).ok_or_else(failure)
}
