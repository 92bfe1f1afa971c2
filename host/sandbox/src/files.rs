//! The files that a component carries, such as the source that it interprets. An instance reads them under `/plugin`.
//!
//! They are in a custom section at the component's end. So the plugin is still one string of bytes, which a run stores and
//! a leader sends by its hash, while all that comes before the section is compiled only once.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sandlot_contract::{Error, ErrorKind, Result, ensure};
use tempfile::TempDir;
use wasm_encoder::{ComponentSection, CustomSection, Encode};
use wasmparser::{BinaryReader, BinaryReaderError};

const SECTION: &str = "sandlot:files";
/// The length of a component's magic number and version.
const PREAMBLE: usize = 8;

/// Each file's content, by its relative path, which has `/` between its parts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    /// The most files that a component may carry.
    pub const MAX_COUNT: usize = 10_000;

    /// A component with these files added.
    pub fn attach(&self, component: &[u8]) -> Vec<u8> {
        let (mut whole, mut data) = (component.to_vec(), Vec::new());
        for (path, content) in &self.0 {
            path.as_str().encode(&mut data);
            content.as_slice().encode(&mut data);
        }
        CustomSection { name: SECTION.into(), data: data.into() }.append_to_component(&mut whole);
        whole
    }

    /// Splits a component, which may be a stranger's, into its code and the files that it carries.
    pub(crate) fn detach(wasm: &[u8]) -> std::result::Result<(&[u8], Option<Self>), String> {
        // The compiler says what is wrong with a component whose sections cannot be read.
        let Some((start, mut data)) = last_section(wasm) else { return Ok((wasm, None)) };
        let mut files = Self::default();
        while !data.eof() {
            let mut entry = || Ok::<_, BinaryReaderError>((data.read_string()?, read_sized(&mut data)?));
            let (path, content) = entry().map_err(|error| format!("its files cannot be read: {}", error.message()))?;
            let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('\0');
            ensure!(path.len() <= 1024 && path.split('/').all(is_plain), "it carries a file with the path {path:?}");
            ensure!(files.0.len() < Self::MAX_COUNT, "it carries more than {} files", Self::MAX_COUNT);
            files.0.insert(path.into(), content.into());
        }
        Ok((&wasm[..start], Some(files)))
    }

    /// Writes each file that is missing or different under `folder`. Several processes may do so at once.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        for (path, content) in self.0.iter().map(|(path, content)| (folder.join(path), content)) {
            if !fs::read(&path).is_ok_and(|found| found == *content) {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                // Beside the folder, where no plugin can list it.
                let mut file = tempfile::Builder::new()
                    .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
                    .tempfile_in(folder.parent().unwrap_or(folder))?;
                file.write_all(content)?;
                file.persist(&path)?;
            }
        }
        Ok(())
    }
}

fn read_sized<'a>(reader: &mut BinaryReader<'a>) -> std::result::Result<&'a [u8], BinaryReaderError> {
    let length = reader.read_var_u32()?;
    reader.read_bytes(length as usize)
}

/// Where a component's last section starts, and that section's data, if it is the one with the files.
fn last_section(wasm: &[u8]) -> Option<(usize, BinaryReader<'_>)> {
    let mut reader = BinaryReader::new(wasm, 0);
    reader.read_bytes(PREAMBLE).ok()?;
    loop {
        let (start, id, data) = (reader.current_position(), reader.read_u8().ok()?, read_sized(&mut reader).ok()?);
        if reader.eof() {
            let mut data = BinaryReader::new(data, 0);
            return (id == 0 && data.read_string().ok()? == SECTION).then_some((start, data));
        }
    }
}

/// A component's files, and their place on disk, since WASI serves only real folders.
pub(crate) struct Unpacked {
    pub files: Files,
    path: PathBuf,
    /// What holds `path` where there is no cache.
    _temporary: Option<TempDir>,
}

impl Unpacked {
    /// Chooses a folder for the files of the component with this hash.
    pub fn new(files: Files, cache: Option<&Path>, hash: &str) -> Result<Self> {
        let temporary = cache.is_none().then(TempDir::new).transpose().map_err(cannot_unpack(&std::env::temp_dir()))?;
        let home = temporary.as_ref().map(TempDir::path).or(cache).unwrap_or(Path::new(""));
        Ok(Self { files, path: home.join("files").join(hash), _temporary: temporary })
    }

    /// The folder, with every file in it. The user may have emptied the cache since the last instance was made.
    pub fn folder(&self) -> Result<&Path> {
        self.files.write_to(&self.path).map(|()| &*self.path).map_err(cannot_unpack(&self.path))
    }
}

fn cannot_unpack(folder: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        Error::new(format!("cannot unpack a plugin's files into {}: {error}", folder.display()))
            .kind(ErrorKind::Storage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: &[u8] = b"\0asm\x0d\0\x01\0";

    fn one(path: &str) -> Files {
        Files([(path.into(), b"text".into())].into())
    }

    #[test]
    fn files_come_back_as_they_were_attached() {
        assert_eq!(Files::detach(&one("levels/é 1.txt").attach(EMPTY)), Ok((EMPTY, Some(one("levels/é 1.txt")))));
        assert_eq!(Files::detach(EMPTY), Ok((EMPTY, None)));
    }

    #[test]
    fn no_path_leads_out_of_the_folder() {
        for path in ["", "/a", "../a", "a/../../b", "a/", "./a", "a\0"] {
            assert!(Files::detach(&one(path).attach(EMPTY)).is_err(), "{path:?}");
        }
    }
}
