//! Builds a Python plugin with componentize-py.

use std::path::{Path, PathBuf};
use std::process::Command;

use sandlot_contract::Result;

use super::project::Project;
use super::sdk::{SDK, write};
use super::tools::{find, missing};

pub(super) fn build(project: &Project) -> Result<PathBuf> {
    let (mut tool, out) = (Command::new(componentize_py(&project.dir)?), project.scratch.join("component.wasm"));
    let entry = format!(
        "import plugin\nfrom sandlot import guest\nfrom sandlot.guest import *\n\nguest.adopt(plugin, {:?})\n",
        project.name
    );
    write(&project.scratch.join("sandlot_entry.py"), entry)?;
    tool.arg("--quiet").arg("-d").arg(project.dir.join(SDK).join("wit")).args([
        "-w",
        "any-plugin",
        "componentize",
        "sandlot_entry",
    ]);
    for folder in [&project.dir, &project.sdk, &project.scratch] {
        tool.arg("-p").arg(folder);
    }
    project.run(tool.arg("-o").arg(&out)).map(|_| out)
}

/// The Python compiler, from the virtual environment in the plugin's folder, from PATH, or from the virtual environment
/// that this binary is installed in.
fn componentize_py(dir: &Path) -> Result<PathBuf> {
    let beside = std::env::current_exe().map(|binary| binary.with_file_name("componentize-py"));
    let found = find([dir.join(".venv/bin/componentize-py"), "componentize-py".into()].into_iter().chain(beside));
    found.ok_or_else(|| missing("componentize-py", "python3 -m pip install 'componentize-py~=0.25.1'"))
}
