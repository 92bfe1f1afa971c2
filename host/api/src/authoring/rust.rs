//! Builds a Rust plugin with cargo.

use std::path::{Path, PathBuf};
use std::process::Command;

use sandlot_contract::Result;
use serde_json::Value;

use super::project::{Project, failed};
use super::tools::{find, missing};

/// Rust's WebAssembly targets, best first. `wasm32-wasip2` gives components; the other gives modules, which must be wrapped.
const RUST_TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];

pub(super) fn build(project: &Project) -> Result<PathBuf> {
    let target = installed_target(&project.dir)?;
    let messages = project.run(Command::new("cargo").args([
        "build",
        "--release",
        "--message-format=json-render-diagnostics",
        "--target",
        target,
    ]))?;
    let files =
        messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?["filenames"].as_array().cloned());
    let wasm = files
        .flatten()
        .filter_map(|file| Some(PathBuf::from(file.as_str().filter(|file| file.ends_with(".wasm"))?)))
        .next_back();
    wasm.ok_or_else(|| failed("cargo made no .wasm file").help("set `crate-type = [\"cdylib\"]` under `[lib]`"))
}

/// The WebAssembly target that the Rust toolchain used in `dir` can build for.
fn installed_target(dir: &Path) -> Result<&'static str> {
    let rustup = "curl https://sh.rustup.rs -sSf | sh -s -- --target wasm32-wasip2";
    let rustc = find(["cargo".into()]).and(find(["rustc".into()])).ok_or_else(|| missing("Rust", rustup))?;
    let installed = |target: &&str| {
        let answer =
            Command::new(&rustc).current_dir(dir).args(["--print", "target-libdir", "--target", target]).output();
        answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
    };
    RUST_TARGETS
        .into_iter()
        .find(installed)
        .ok_or_else(|| missing("Rust's WebAssembly target", "rustup target add wasm32-wasip2"))
}
