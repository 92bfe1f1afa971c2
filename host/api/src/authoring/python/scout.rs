//! Asks the user's own Python about a plugin, by the SDK's `precheck.py`. None of the plugin's code is run for that.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandlot_contract::{Result, printable};

use crate::authoring::project::failed;
use crate::authoring::sdk::embedded_text;
use crate::authoring::tools::{Tools, find};

/// The user's Python, as far as it concerns one plugin's folder. Where there is no Python, it finds nothing.
pub(super) struct Scout<'a> {
    tools: &'a Tools<'a>,
    dir: PathBuf,
    /// The `site-packages` of a virtual environment in the plugin's folder.
    pub own_packages: Vec<PathBuf>,
}

impl<'a> Scout<'a> {
    pub fn new(tools: &'a Tools, dir: &Path) -> Self {
        let dir = std::path::absolute(dir).unwrap_or(dir.into());
        let versions = dir.join(".venv/lib").read_dir().into_iter().flatten().flatten();
        let own_packages =
            versions.map(|entry| entry.path().join("site-packages")).filter(|own| own.is_dir()).collect();
        Self { tools, dir, own_packages }
    }

    /// Fails if one of the script's checks finds a syntax error, or an import of native code.
    pub fn check(&self, command: &str) -> Result<()> {
        let fault = self.ask(command, self.dir.as_os_str()).unwrap_or_default();
        if fault.is_empty() { Ok(()) } else { Err(failed(printable(String::from_utf8_lossy(&fault).trim_end()))) }
    }

    /// The file of an installed module, or the folders of an installed package.
    pub fn locate(&self, module: &str) -> Vec<PathBuf> {
        let lines = self.ask("locate", module.as_ref()).unwrap_or_default();
        let paths = lines.split(|&byte| byte == b'\n').map(|line| PathBuf::from(OsStr::from_bytes(line)));
        paths.filter(|path| path.is_absolute()).collect()
    }

    fn ask(&self, command: &str, subject: &OsStr) -> Option<Vec<u8>> {
        let Tools { builtins, interpreter, .. } = self.tools;
        let active = std::env::var_os("VIRTUAL_ENV").map(|folder| Path::new(&folder).join("bin/python"));
        let named = interpreter.map(|own| PathBuf::from(&own.python));
        let mut python = Command::new(find(named.into_iter().chain(active).chain(["python3".into()]))?);
        python.args(["-B", "-c", embedded_text(builtins, "plugins/sdk/python/sandlot/precheck.py")?, command]);
        let added = interpreter.iter().flat_map(|own| &own.path).map(OsString::from);
        python.arg(subject).args(&self.own_packages).args(added);
        // Python imports from its working folder, which may be the plugin's.
        let done = python.current_dir("/").stdin(Stdio::null()).output().ok()?;
        done.status.success().then_some(done.stdout)
    }
}
