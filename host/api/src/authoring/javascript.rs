//! Builds a JavaScript or TypeScript plugin with jco.

use std::path::{Path, PathBuf};
use std::process::Command;

use sandlot_contract::{Result, shell_path};

use super::project::Project;
use super::sdk::{SDK, write};
use super::tools::{find, missing};

/// The npm packages that build a JavaScript plugin, with their versions.
pub const NPM_PACKAGES: [(&str, &str); 2] =
    [("@bytecodealliance/componentize-js", "^0.23.0"), ("@bytecodealliance/jco", "^1.42.0")];

pub(super) fn build(project: &Project, source: &str) -> Result<PathBuf> {
    let (mut jco, out, entry) =
        (Command::new(jco(&project.dir)?), project.scratch.join("component.wasm"), project.scratch.join("entry.js"));
    let imports = format!("import Own from '../../{source}';\nimport {{ adopt }} from '../plugins/sdk/js/guest.js';\n");
    let exports = ["plugin", "environment", "environmentState", "live", "render"]
        .map(|name| format!("export const {name} = all.{name};\n"));
    write(&entry, format!("{imports}const all = adopt(Own, {:?});\n{}", project.name, exports.concat()))?;
    jco.arg("componentize")
        .arg(entry)
        .args(["--bundle", "-n", "stateful-environment", "-w"])
        .arg(project.dir.join(SDK).join("wit"));
    jco.arg("--bundle-config").arg(project.sdk.join("bundle.config.js"));
    project.run(jco.arg("-o").arg(&out).args(["--disable", "http", "fetch-event"])).map(|_| out)
}

/// The JavaScript compiler, from the plugin's `node_modules` or from PATH.
fn jco(dir: &Path) -> Result<PathBuf> {
    find(["node".into()]).ok_or_else(|| missing("Node.js", "sudo apt-get install nodejs npm"))?;
    let packages = NPM_PACKAGES.map(|(package, _)| package).join(" ");
    let cure = format!("npm install --prefix {} --save-dev {packages}", shell_path(dir));
    find([dir.join("node_modules/.bin/jco"), "jco".into()]).ok_or_else(|| missing("jco", &cure))
}
