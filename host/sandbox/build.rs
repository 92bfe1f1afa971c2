//! Writes the call that generates the bindings: for the WIT package, and for a later one that the tests make up.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

const VERSION: &str = "1.1.0";
const GROWN: &str = "1.2.0";

const WORLD: &str = "
    world everything {
        include algorithm-plugin;
        export algorithm-state;
        export environment;
        export environment-state;
        export network-policy;
        export scripted-policy;
        export live;
        export render;
        export wrapper;
        import control;
        export stage;
        export tensor-environment;
        import model;
        /* more */
    }";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../wit");
    let mut files =
        fs::read_dir("../../wit")?.map(|entry| fs::read_to_string(entry?.path())).collect::<Result<Vec<_>, _>>()?;
    files.sort_by_key(|text| (!text.contains("package sandlot:plugin@"), text.clone()));
    let current = files.concat() + WORLD;
    // A new function in an interface that plugins import, and a new interface that they may export.
    let since = format!("@since(version = {GROWN})");
    let grown = current
        .replace(&format!("sandlot:plugin@{VERSION}"), &format!("sandlot:plugin@{GROWN}"))
        .replace(
            "interface types {",
            &format!("{since} interface search {{ {since} expand: func(); }} interface types {{"),
        )
        .replace("    abort: func(", &format!("{since} warn: func(message: string); abort: func("))
        .replace("/* more */", &format!("{since} export search;"));
    for (name, version, package) in [("current", VERSION, current), ("grown", GROWN, grown)] {
        let options = r#"world: "everything", imports: { "sandlot:plugin/host.abort": trappable, "sandlot:plugin/control": trappable }"#;
        let code = format!(
            "pub const VERSION: &str = {version:?}; wasmtime::component::bindgen!({{ inline: {package:?}, {options} }});"
        );
        fs::write(Path::new(&env::var("OUT_DIR")?).join(format!("{name}.rs")), code)?;
    }
    Ok(())
}
