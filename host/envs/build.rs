//! Lists the files of the Python bridge, which the crate embeds.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=bridge");
    let mut names = vec!["__main__.py".to_owned()];
    for entry in fs::read_dir("bridge/sandlot_bridge")? {
        names.push(format!("sandlot_bridge/{}", entry?.file_name().display()));
    }
    names.retain(|name| name.ends_with(".py"));
    names.sort();
    // The list names no absolute path, so checkouts that share a target folder can share it.
    let entry =
        |name| format!(r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/bridge/", {name:?}))),"#);
    let entries = String::from_iter(names.iter().map(entry));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("bridge.rs"), format!("[{entries}]"))?)
}
