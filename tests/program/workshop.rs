//! Builds plugins as their authors do, each once for all the tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::rig::{Desk, Output};

/// Runs `sandlot plugin build`, with warnings as errors.
pub fn build(desk: &Desk, line: &str) -> Output {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins");
    let mut command = desk.wrapped(&[], &format!("plugin build {line}"));
    command
        .env("CARGO_TARGET_DIR", target)
        .envs([("CFLAGS", "-Werror"), ("CXXFLAGS", "-Werror")])
        .env_remove("CARGO_PROFILE_RELEASE_INCREMENTAL");
    Output::of(command.spawn().unwrap())
}

/// The component of a plugin that `prepare` puts into a folder of this name. For Python, which needs no build, it is a
/// copy of that folder.
fn built(name: &str, prepare: impl FnOnce(&Desk)) -> String {
    // One at a time: a compiler takes all the cores.
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut all = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let path = all.entry(name.into()).or_insert_with(|| {
        let (desk, out) = (Desk::new(), Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("built/{name}.wasm")));
        prepare(&desk);
        let Ok(source) = std::fs::read(desk.path(name).join("plugin.py")) else {
            build(&desk, &format!("{name} --out {}", out.display())).ends(0, &[]);
            return out;
        };
        let folder = out.with_extension("");
        desk.write(&format!("{}/plugin.py", folder.display()), source);
        // The first Python plugin makes and compiles the runner, which the tests that wait here then share.
        desk.run(&format!("show {}", folder.display())).ends(0, &[]);
        folder
    });
    path.display().to_string()
}

/// What `plugin new` makes with these flags.
pub fn generated(flags: &str) -> String {
    let name = Vec::from_iter(flags.split_whitespace().skip(1).step_by(2)).join("-");
    built(&name, |desk| drop(desk.run(&format!("plugin new {name} {flags}")).ends(0, &[])))
}

/// A plugin whose one source is a file of the repository.
pub fn written(name: &str, file: &str) -> String {
    built(name, |desk| {
        let (source, end) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(file), file.rsplit('.').next().unwrap());
        let (language, main) = if end == "rs" { ("rust", "src/lib.rs".into()) } else { (end, format!("plugin.{end}")) };
        desk.run(&format!("plugin new {name} --kind env --lang {language}")).ends(0, &[]);
        desk.write(&format!("{name}/{main}"), std::fs::read(source).unwrap());
    })
}

/// The environment that uses all of an SDK.
pub fn gauge(language: &str) -> String {
    written(&format!("gauge-{language}"), &format!("tests/plugins/gauge.{language}"))
}
