//! Python plugins, which either run from their source in the [runner], or are built into a component of their own.

mod bundle;
mod runner;
mod scout;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandlot_contract::{Result, printable};

pub(super) use self::bundle::load;
use self::scout::Scout;
use super::project::{Messages, Project, failed};
use super::sdk::{SDK, write};
use super::tools::{Tools, find, missing};

/// What pip installs the Python compiler by.
const COMPILER: &str = "componentize-py~=0.25.1";

/// Makes a component of the interpreter as it is once it has imported `plugin.py`.
pub(super) fn build(tools: &Tools, project: &Project) -> Result<PathBuf> {
    let mut compiler = Command::new(componentize_py(Some(&project.dir))?);
    let scout = Scout::new(tools, &project.dir);
    scout.check("check-installed").map_err(|error| error.during(format!("plugin `{}`", project.name)))?;
    // The entry module can write to its own folder, so the plugin's fault comes back without the compiler's own stack.
    let report = project.scratch.join("fault.txt");
    _ = fs::remove_file(&report);
    let call = format!("guest.build({:?}, __file__.replace('sandlot_entry.py', 'fault.txt'))", project.name);
    let path = [&project.dir, &project.sdk, &project.scratch].into_iter().chain(&scout.own_packages);
    componentize(project, &mut compiler, path, &call).map_err(|error| match fs::read_to_string(&report) {
        Ok(fault) => failed(format!("plugin `{}`: {}", project.name, printable(&fault))),
        Err(_) => error,
    })
}

/// Runs the compiler on an entry module that ends with `code`. `path` has the folders that Python imports from.
fn componentize<'a>(
    project: &Project,
    compiler: &mut Command,
    path: impl IntoIterator<Item = &'a PathBuf>,
    code: &str,
) -> Result<PathBuf> {
    let (entry, out) = (project.scratch.join("sandlot_entry.py"), project.scratch.join("component.wasm"));
    write(&entry, format!("from sandlot import guest\nfrom sandlot.guest import *\n\n{code}\n"))?;
    compiler.arg("--quiet").arg("-d").arg(project.dir.join(SDK).join("wit"));
    compiler.args(["-w", "any-plugin", "componentize", "sandlot_entry", "-o"]).arg(&out);
    for folder in path {
        compiler.arg("-p").arg(folder);
    }
    project.run_with(compiler, Messages::InError).map(|_| out)
}

/// The Python compiler: from the virtual environment in a plugin's folder, from PATH, or from the virtual environment that
/// this binary is installed in.
fn componentize_py(dir: Option<&Path>) -> Result<PathBuf> {
    let own = dir.map(|dir| dir.join(".venv/bin/componentize-py"));
    let beside = std::env::current_exe().map(|binary| binary.with_file_name("componentize-py"));
    let found = find(own.into_iter().chain(["componentize-py".into()]).chain(beside));
    found.ok_or_else(|| missing("componentize-py", &format!("python3 -m pip install '{COMPILER}'")))
}
