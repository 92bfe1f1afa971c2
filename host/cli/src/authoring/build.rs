//! `plugin build`: builds a plugin's component, checks that it loads, and writes it to a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandlot_api::Registry;
use sandlot_api::authoring::{self, Messages, name_of, sdk};
use sandlot_contract::ErrorKind;
use sandlot_sandbox::{Limits, Plugin};

use crate::exit::Exit;

/// Builds the plugin in `dir`, and returns the component's path and the loaded plugin.
///
/// The file of an earlier build is replaced only by a component that loads.
pub fn build(dir: &Path, out: Option<&Path>, registry: &Registry) -> Result<(PathBuf, Arc<Plugin>), Exit> {
    let built = authoring::build(&registry.tools(), dir, Messages::Stderr);
    let wasm = built
        .map_err(|error| if error.kind == ErrorKind::Input { Exit::Refused(error) } else { Exit::Failed(error) })?;
    let name = name_of(dir);
    let out = out.map_or_else(|| dir.join(format!("{name}.wasm")), Path::to_owned);
    let plugin = Plugin::load(&registry.sandbox(Limits::default()), wasm.into(), &name).map_err(Exit::Failed)?;
    sdk::write(&out, &plugin.wasm).map_err(Exit::Failed)?;
    Ok((out, plugin))
}
