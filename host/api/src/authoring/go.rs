//! Builds a Go plugin with the standard Go toolchain.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sandlot_contract::{Error, Result};

use super::language::Language;
use super::listing::cannot_read;
use super::project::Project;
use super::sdk::{SDK, write};
use super::tools::find;

/// The oldest Go that builds the SDK is 1.26.
const MINOR_VERSION: u32 = 26;

/// The `go.mod` of a new plugin.
pub fn manifest(name: &str) -> String {
    let sdk = format!("./{SDK}/{}", Language::Go.sdk());
    format!("module plugins/{name}\n\ngo 1.{MINOR_VERSION}\n\nrequire sandlot v0.0.0\n\nreplace sandlot => {sdk}\n")
}

pub(super) fn build(project: &Project) -> Result<PathBuf> {
    let (mut go, out) = (Command::new(go(project)?), project.scratch.join("module.wasm"));
    if !project.dir.join("go.mod").exists() {
        return Err(Error::new(format!("{} has no go.mod", project.dir.display()))
            .help("copy that of a folder which `sandlot plugin new DIR --kind env --lang go` has made"));
    }
    go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("CGO_ENABLED", "0")]);
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false"]);
    // The SDK takes memory for the host from the runtime's private `sbrk`.
    go.arg(format!("-ldflags=-checklinkname=0 -X sandlot.name={}", project.name));
    let plain = project.scratch.join("go.wasm");
    project.run(go.arg("-o").arg(&plain).arg("."))?;
    // The section that names the module's WIT world, which Go's linker cannot add.
    let world = project.sdk.join("world.bin");
    let [module, section] = [&plain, &world].map(|path| fs::read(path).map_err(cannot_read(path)));
    write(&out, [module?, section?].concat()).map(|()| out)
}

/// A Go that is recent enough, from PATH or from `GOROOT`.
fn go(project: &Project) -> Result<PathBuf> {
    let is_recent = |go: &PathBuf| {
        let answer = project.capture(Command::new(go).arg("version"));
        let text = answer.map(|done| String::from_utf8_lossy(&done.stdout).into_owned()).unwrap_or_default();
        let minor = text.split_once("go1.").and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
        minor.and_then(|digits| digits.parse::<u32>().ok()).is_some_and(|minor| minor >= MINOR_VERSION)
    };
    let installed = std::env::var_os("GOROOT").map(|root| PathBuf::from(root).join("bin/go"));
    ["go".into()].into_iter().chain(installed).filter_map(|name| find([name])).find(is_recent).ok_or_else(|| {
        Error::new(format!("Go 1.{MINOR_VERSION} or later is not installed"))
            .help("get it from https://go.dev/dl, or run `conda install -c conda-forge go-nocgo`")
    })
}
