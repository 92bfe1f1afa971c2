//! The templates and SDKs that the binary embeds, and how they are written into a plugin's folder.

use std::fs;
use std::path::Path;

use sandlot_contract::{Error, Result};

use super::language::Language;
use crate::builtins::Builtins;

/// The subfolder of a plugin's folder that holds the SDK. Each build brings it up to date.
pub const SDK: &str = ".sandlot";

/// The embedded files under a folder, by their paths within that folder.
pub fn embedded_under(builtins: &Builtins, folder: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    builtins
        .sources
        .iter()
        .filter_map(move |&(path, bytes)| Some((path.strip_prefix(folder)?.strip_prefix('/')?, bytes)))
}

/// The text of the embedded file with this path in Sandlot's repository.
pub fn embedded_text(builtins: &Builtins, path: &str) -> Option<&'static str> {
    builtins.sources.iter().find(|(known, _)| *known == path).and_then(|(_, bytes)| str::from_utf8(bytes).ok())
}

/// Writes a file, and makes its folders. A file that already has these bytes is left alone, so that compilers see no change.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    if fs::read(path).is_ok_and(|found| found == bytes.as_ref()) {
        return Ok(());
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
}

/// Writes the WIT package and a language's SDK into the plugin's folder `dir`.
pub fn unpack_sdk(builtins: &Builtins, dir: &Path, language: Language) -> Result<()> {
    let beneath = (language == Language::Cpp).then(|| Language::C.sdk());
    for folder in ["wit".into(), language.sdk()].into_iter().chain(beneath) {
        let target = dir.join(SDK).join(&folder);
        embedded_under(builtins, &folder).try_for_each(|(path, bytes)| write(&target.join(path), bytes))?;
    }
    write(&dir.join(SDK).join("wit/sdk.wit"), embedded_text(builtins, "plugins/sdk/worlds.wit").unwrap_or_default())
}
