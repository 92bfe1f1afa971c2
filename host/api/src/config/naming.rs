//! The short ways to name a Python environment: `LunarLander-v3`, `shop.py:Shop` and the like.

use std::path::Path;

use sandlot_contract::{Error, Result};
use serde_json::Value;

use super::tree::{Content, Node, Origin, Table};
use crate::authoring::Language;
use crate::registry::Registry;

/// Whether a name ends as Gymnasium's ids do, in `-v3` or the like.
pub fn has_version(name: &str) -> bool {
    name.rsplit_once("-v").is_some_and(|(_, version)| version.parse::<u32>().is_ok())
}

/// The built-in that runs the Python environment with this name. There is none if a plugin, a file or a source
/// folder has the name.
pub fn python_plugin(name: &str, folder: &Path, registry: &Registry) -> Option<&'static str> {
    let path = folder.join(name);
    if name.ends_with(".wasm") || registry.has(name) || path.is_file() || Language::of(&path).is_ok() {
        return None;
    }
    let is_identifier = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    match name.rsplit_once(':') {
        Some((_, last)) if last.split('.').all(is_identifier) => Some("python"),
        Some(_) => Some("gymnasium"),
        None => has_version(name).then_some("gymnasium"),
    }
}

/// The precedence of a value: a flag overrides a file, and a file overrides a recipe or a run.
fn layer(node: &Node) -> u8 {
    u8::from(node.origin.is_user()) + u8::from(node.is_flag())
}

/// Replaces a Python environment's short name in a table by a `plugin` and an `id`.
pub fn expand(table: &mut Table, registry: &Registry) -> Result<()> {
    let Some(node) = table.get("plugin").filter(|node| !matches!(*node.origin, Origin::Run(_))).cloned() else {
        return Ok(());
    };
    let Value::String(mut name) = node.value(true) else { return Ok(()) };
    if name.ends_with(".py") && !Path::new(&name).ends_with(Language::Python.marker()) {
        let help = format!("name the class or the function in it too, as in `{name}:MyEnv`");
        return Err(Error::new(format!("`{name}` is a Python file")).at(node.place).help(help));
    }
    let Some(plugin) = python_plugin(&name, node.origin.folder(), registry) else { return Ok(()) };
    // A path on the command line starts where the user is, wherever the servers run.
    if node.is_flag()
        && name.contains(".py:")
        && table.get("folder").is_some()
        && Path::new(name.split(':').next().unwrap_or_default()).is_file()
    {
        name = std::path::absolute(&name).map_or(name, |path| path.to_string_lossy().into());
    }
    let written =
        |key: &str, text: &str| Node { key: key.into(), content: Content::Value(text.into()), ..node.clone() };
    let mut spelled = vec![written("plugin", plugin), written("id", &name)];
    match table.get("id") {
        Some(id) if layer(id) > layer(&node) => drop(spelled.pop()),
        Some(id) if layer(id) == layer(&node) => {
            let error = Error::new(format!("the environment is named twice: as `{name}`, and by `id`"));
            return Err(error.at(&id.place).help("remove one of them"));
        }
        _ => {}
    }
    table.merge(Table(spelled));
    Ok(())
}
