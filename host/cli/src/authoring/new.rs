//! `plugin new`: starts a plugin's folder from a template or from a built-in's source.

use std::path::PathBuf;

use sandlot_api::Builtins;
use sandlot_api::authoring::sdk::{SDK, embedded_text, embedded_under, unpack_sdk, write};
use sandlot_api::authoring::{Language, go, javascript, name_of};
use sandlot_api::wording::did_you_mean;
use sandlot_contract::{Error, Result};

use crate::args::{NewPlugin, PluginKind};

/// Each kind of plugin, with its word in `--kind` and the folder of its built-ins under `plugins/`.
const KINDS: [(PluginKind, &str, &str); 5] = [
    (PluginKind::Env, "env", "envs"),
    (PluginKind::Policy, "policy", "policies"),
    (PluginKind::Algorithm, "algorithm", "algorithms"),
    (PluginKind::Wrapper, "wrapper", "wrappers"),
    (PluginKind::Stage, "stage", "stages"),
];

/// Each file's path in the new folder, and its text.
type Files = Vec<(String, String)>;

/// Writes the new plugin's folder, and returns the path of its main source file.
pub fn new(args: &NewPlugin, builtins: &Builtins) -> Result<PathBuf> {
    let NewPlugin { dir, lang, .. } = args;
    if dir.exists() && !dir.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(
            Error::new(format!("{} exists, and is not an empty folder", dir.display())).help("choose another name")
        );
    }
    let mut files = match &args.from {
        Some(name) => from_builtin(name, args, builtins)?,
        None => from_template(args, builtins)?,
    };
    let name = name_of(dir);
    match lang {
        Language::Rust => {
            let manifest = files.iter_mut().find(|(path, _)| path == "Cargo.toml").expect("each crate has one");
            manifest.1 = cargo_manifest(&name, &manifest.1);
            // The versions that the SDK is tested with. Cargo drops those that are not needed.
            files.extend(embedded_text(builtins, "plugins/Cargo.lock").map(|lock| ("Cargo.lock".into(), lock.into())));
        }
        Language::Js | Language::Ts => files.push(("package.json".into(), package_json(&name))),
        Language::C => files.push(("compile_flags.txt".into(), format!("-I{SDK}/{}\n", lang.sdk()))),
        Language::Cpp => {
            let flags = format!("-xc++\n-std=gnu++20\n-I{SDK}/{}\n-I{SDK}/{}\n", lang.sdk(), Language::C.sdk());
            files.push(("compile_flags.txt".into(), flags));
        }
        Language::Go => files.push(("go.mod".into(), go::manifest(&name))),
        Language::Python => {}
    }
    files.push((".gitignore".into(), format!("/{SDK}/\n/*.wasm\n/node_modules/\n/runs/\n/target/\n__pycache__/\n")));
    files.iter().try_for_each(|(path, text)| write(&dir.join(path), text))?;
    unpack_sdk(builtins, dir, *lang)?;
    Ok(dir.join(if *lang == Language::Rust { "src/lib.rs" } else { lang.marker() }))
}

fn files_of(builtins: &Builtins, folder: &str) -> Files {
    embedded_under(builtins, folder).map(|(path, bytes)| (path.into(), String::from_utf8_lossy(bytes).into())).collect()
}

fn from_template(args: &NewPlugin, builtins: &Builtins) -> Result<Files> {
    let kind = KINDS.iter().find(|(kind, ..)| Some(*kind) == args.kind).map_or("env", |(_, name, _)| name);
    if args.tensor && (kind != "env" || ![Language::Rust, Language::Python].contains(&args.lang)) {
        let error = Error::new("`--tensor` is for an environment in Rust or Python");
        return Err(error.help("use `--kind env` with `--lang rust` or `--lang python`, or leave `--tensor` out"));
    }
    let prefix = if args.tensor { "tensor-" } else { "" };
    let files = files_of(builtins, &format!("plugins/templates/{prefix}{kind}-{}", args.lang.name()));
    if files.is_empty() {
        let message = format!("the SDK for `{}` has only environments", args.lang.name());
        return Err(Error::new(message).help(format!("`--kind {kind}` needs `--lang rust` or `--lang python`")));
    }
    Ok(files)
}

fn from_builtin(name: &str, args: &NewPlugin, builtins: &Builtins) -> Result<Files> {
    let unknown = || {
        let hint = did_you_mean(name, builtins.plugins.iter().map(|(name, _)| *name));
        Error::new(format!("there is no built-in `{name}`")).help(format!("{hint}`sandlot list` shows them all"))
    };
    let (name, _) = builtins.plugin(name).ok_or_else(unknown)?;
    let homes = KINDS.map(|(kind, word, folder)| (kind, word, format!("plugins/{folder}/{name}")));
    let (kind, word, folder) =
        homes.into_iter().find(|(.., folder)| embedded_under(builtins, folder).next().is_some()).ok_or_else(unknown)?;
    if args.kind.is_some_and(|asked| asked != kind) {
        return Err(Error::new(format!("`{name}` is of the kind `{word}`")).help("leave `--kind` out"));
    }
    if args.lang == Language::Rust {
        return Ok(with_borrowed_modules(files_of(builtins, &folder), builtins));
    }
    let source = embedded_text(builtins, &format!("plugins/sdk/python/sandlot/{name}.py"))
        .filter(|_| args.lang == Language::Python && kind == PluginKind::Algorithm);
    let missing = || {
        Error::new(format!("`{name}` has no source in `{}`", args.lang.name()))
            .help("every built-in has one in Rust, and the algorithms in Python too")
    };
    Ok(vec![("plugin.py".into(), source.ok_or_else(missing)?.into())])
}

/// Copies in the modules that a built-in takes from another with `#[path]`.
fn with_borrowed_modules(mut files: Files, builtins: &Builtins) -> Files {
    let mut borrowed = Vec::new();
    for (_, text) in &mut files {
        while let Some(line) = text.lines().find(|line| line.starts_with("#[path = ")).map(String::from) {
            let tail = line.split('"').nth(1).unwrap_or_default().trim_start_matches("../");
            let found = builtins.sources.iter().find(|(path, _)| path.ends_with(&format!("/{tail}")));
            let file = format!("src/{}", tail.rsplit('/').next().unwrap_or(tail));
            borrowed.extend(found.map(|(_, bytes)| (file, String::from_utf8_lossy(bytes).into())));
            *text = text.replacen(&format!("{line}\n"), "", 1);
        }
    }
    [files, borrowed].concat()
}

/// Turns the `Cargo.toml` of a member of Sandlot's workspace into one that needs no workspace.
fn cargo_manifest(name: &str, original: &str) -> String {
    let description = original.lines().find(|line| line.starts_with("description")).unwrap_or_default();
    let serde = if original.contains("serde.workspace") {
        "serde = { version = \"1\", features = [\"derive\"] }\n"
    } else {
        ""
    };
    let dependencies = original.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let others = dependencies.take_while(|line| !line.is_empty()).filter(|line| !line.contains(".workspace"));
    let others = String::from_iter(others.map(|line| format!("{line}\n")));
    format!(
        r#"[package]
name = "{name}"
{description}
version = "0.1.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
sandlot-sdk = {{ path = "{SDK}/plugins/sdk/rust" }}
{serde}{others}
[profile.release]
lto = true
panic = "abort"
strip = "debuginfo"

[workspace]
"#
    )
}

fn package_json(name: &str) -> String {
    let tools =
        serde_json::Map::from_iter(javascript::NPM_PACKAGES.map(|(package, version)| (package.into(), version.into())));
    let imports = serde_json::json!({ "#sandlot": format!("./{SDK}/plugins/sdk/js/sandlot.js") });
    format!(
        "{:#}\n",
        serde_json::json!({ "name": name.to_lowercase(), "private": true, "type": "module", "imports": imports, "devDependencies": tools })
    )
}
