//! Builds `plugins/` for WebAssembly, and writes the list of components, recipes and sources that the binary embeds.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use wit_bindgen_core::wit_parser::Resolve;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The first gives components. The second, for toolchains without it, gives modules that must be wrapped.
const TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];
const EMBEDDED: [&str; 5] = ["envs", "policies", "algorithms", "wrappers", "stages"];

fn main() {
    if let Err(error) = build() {
        println!("cargo::error={error}");
    }
}

fn build() -> Result<()> {
    for input in ["Cargo.toml", "Cargo.lock", "sdk", "templates", "recipes", "probes", "player", "../wit"] {
        println!("cargo::rerun-if-changed=plugins/{input}");
    }
    let plugins = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("plugins");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let built = compile(&plugins, &out)?;

    let mut components = String::new();
    for folder in EMBEDDED.into_iter().chain(["probes"]) {
        println!("cargo::rerun-if-changed=plugins/{folder}");
        for (name, _) in entries(&plugins.join(folder))? {
            let path = out.join(format!("{name}.wasm"));
            fs::write(&path, component(fs::read(built.join(format!("{}.wasm", name.replace('-', "_"))))?)?)?;
            if EMBEDDED.contains(&folder) {
                components += &format!("({name:?}, include_bytes!({path:?})),");
            }
        }
    }
    let player = out.join("player.wasm");
    fs::write(&player, component(fs::read(built.join("player.wasm"))?)?)?;
    let mut recipes = String::new();
    for (name, path) in entries(&plugins.join("recipes"))? {
        recipes += &format!("({name:?}, include_str!({path:?})),");
    }
    let mut sources = bindings(&plugins, &out)?;
    for folder in ["../wit", "sdk", "templates", "Cargo.lock"].into_iter().chain(EMBEDDED) {
        let name = folder.strip_prefix("../").map_or_else(|| format!("plugins/{folder}"), String::from);
        list_files(&plugins.join(folder), &name, &mut sources)?;
    }
    let sources: String = sources.iter().map(|(name, path)| format!("({name:?}, include_bytes!({path:?})),")).collect();
    let builtins = format!(
        "Builtins {{ plugins: &[{components}], recipes: &[{recipes}], sources: &[{sources}], player: include_bytes!({player:?}) }}"
    );
    fs::write(out.join("builtins.rs"), builtins)?;
    println!("cargo::rustc-env=SANDLOT_COMPONENTS={}", out.display());
    Ok(())
}

/// Generates the C SDK's bindings, and the section that names a Go module's world. Returns each file's name among the
/// sources, and its path.
fn bindings(plugins: &Path, out: &Path) -> Result<Vec<(String, PathBuf)>> {
    let (wit, mut resolve, mut files) = (out.join("wit"), Resolve::default(), wit_bindgen_core::Files::default());
    fs::create_dir_all(&wit)?;
    for (name, path) in
        entries(&plugins.join("../wit"))?.into_iter().chain([("sdk".into(), plugins.join("sdk/worlds.wit"))])
    {
        fs::copy(path, wit.join(name).with_extension("wit"))?;
    }
    let (package, _) = resolve.push_dir(&wit)?;
    let world = resolve.select_world(&[package], Some("stateful-environment"))?;
    let mut section = Vec::new();
    wit_component::embed_component_metadata(&mut section, &resolve, world, wit_component::StringEncoding::UTF8)?;
    wit_bindgen_c::Opts::default().build().generate(&mut resolve, world, &mut files)?;
    let write = |(sdk, (name, bytes)): (&str, (&str, &[u8]))| {
        Ok((format!("plugins/sdk/{sdk}/{name}"), fs::write(out.join(name), bytes).map(|()| out.join(name))?))
    };
    files.iter().map(|file| ("c", file)).chain([("go", ("world.bin", &*section))]).map(write).collect()
}

/// Adds a file, or all that a folder holds.
fn list_files(path: &Path, name: &str, files: &mut Vec<(String, PathBuf)>) -> Result<()> {
    if path.is_file() {
        files.push((name.into(), path.into()));
        return Ok(());
    }
    for (_, entry) in entries(path)?
        .into_iter()
        .filter(|(stem, _)| !["__pycache__", "node_modules", "target", "gymnasium"].contains(&&**stem))
    {
        list_files(&entry, &format!("{name}/{}", entry.file_name().unwrap_or_default().display()), files)?;
    }
    Ok(())
}

/// Returns the folder that holds the results.
fn compile(plugins: &Path, out: &Path) -> Result<PathBuf> {
    let target = TARGETS.into_iter().find(|target| installed(target));
    let target = target.ok_or("Rust's WebAssembly target is missing: run `rustup target add wasm32-wasip2`")?;
    // Beside the profile's `build` folder, so that `cargo build` and `cargo clippy` share the work.
    let target_dir = out.ancestors().nth(3).unwrap_or(out).join("plugins");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(plugins)
        .args(["build", "--release", "--locked", "--target", target, "--target-dir"])
        .arg(&target_dir);
    for (name, _) in env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value))) {
        if name.starts_with("CARGO_PROFILE_") || name.ends_with("RUSTFLAGS") || name == "RUSTC_WORKSPACE_WRAPPER" {
            cargo.env_remove(name);
        }
    }
    // An empty list also overrides the rustflags of any config file.
    if !cargo.env("CARGO_ENCODED_RUSTFLAGS", plain_paths()).status()?.success() {
        return Err("the built-in plugins did not build; `cargo build -vv` shows why".into());
    }
    Ok(target_dir.join(target).join("release"))
}

fn installed(target: &str) -> bool {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    let answer = rustc.args(["--print", "target-libdir", "--target", target]).output();
    answer.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
}

fn component(wasm: Vec<u8>) -> Result<Vec<u8>> {
    if !wasm.starts_with(b"\0asm\x01\0\0\0") {
        return Ok(wasm);
    }
    Ok(wit_component::ComponentEncoder::default().validate(true).module(&wasm)?.encode()?)
}

/// The names, without extensions, and the paths of what a folder holds, in order.
fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_stem().and_then(|name| name.to_str()).filter(|name| !name.starts_with('.'));
        entries.extend(name.map(|name| (name.to_owned(), path.clone())));
    }
    entries.sort();
    Ok(entries)
}

/// Flags that keep the builder's home folder out of the plugins' panic messages, and so out of every run folder.
fn plain_paths() -> String {
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let registries = home.and_then(|home| home.join("registry/src").read_dir().ok()).into_iter().flatten().flatten();
    Vec::from_iter(registries.map(|registry| format!("--remap-path-prefix={}=crates", registry.path().display())))
        .join("\x1f")
}
