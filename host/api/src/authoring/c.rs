//! Builds a C plugin with clang.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandlot_contract::{Error, Result};

use super::project::Project;
use super::sdk::write;
use super::tools::find;

/// Compiles every `.c` file in the plugin's folder together with the C SDK.
pub(super) fn build(project: &Project) -> Result<PathBuf> {
    let (mut clang, out) = (Command::new(clang(&project.scratch)?), project.scratch.join("module.wasm"));
    let paths =
        [&project.dir, &project.sdk].into_iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let mut sources: Vec<_> = paths
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == "c" || end == "o"))
        .collect();
    sources.sort();
    // Given a plain `-O2`, clang also runs any `wasm-opt` on PATH, which drops the names that a stack trace needs.
    clang.args(["--target=wasm32-wasi", "-mexec-model=reactor", "-Xclang", "-O2", "-Wall", "-Wextra"]);
    clang.args(std::env::var("CFLAGS").unwrap_or_default().split_whitespace());
    // With the stack first, its overflow traps rather than overwrite the globals.
    clang.args([
        "-Wl,--stack-first,-z,stack-size=1048576,--strip-debug,--keep-section=name",
        &format!("-DSANDLOT_NAME=\"{}\"", project.name),
    ]);
    project.run(clang.arg("-I").arg(&project.sdk).args(sources).arg("-o").arg(&out)).map(|_| out)
}

/// A clang that can link against WASI's C library. Each candidate is tried on a small program in `scratch`.
fn clang(scratch: &Path) -> Result<PathBuf> {
    let source = scratch.join("probe.c");
    write(&source, "#include <stdio.h>\nint main(void) { return puts(\"\"); }\n")?;
    let links = |clang: &PathBuf| {
        let mut probe = Command::new(clang);
        probe.arg("--target=wasm32-wasi").arg(&source).arg("-o").arg(scratch.join("probe.wasm"));
        probe.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    };
    let sdk = std::env::var_os("WASI_SDK_PATH").map(|folder| Path::new(&folder).join("bin/clang"));
    let names =
        sdk.into_iter().chain(["clang".into()]).chain((15..=23).rev().map(|version| format!("clang-{version}").into()));
    names.filter_map(|name| find([name])).find(links).ok_or_else(|| {
        let apt = "sudo apt-get install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32";
        Error::new("a clang that builds for WASI is not installed")
            .help(format!("run `{apt}`, or set WASI_SDK_PATH to a wasi-sdk"))
    })
}
