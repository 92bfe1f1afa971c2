//! Compiled components on disk. They are native code, so they are read only from a folder that is the user's alone.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// The components that [`Cache::compile_shared`] has given, by their hashes.
    shared: Mutex<HashMap<String, Component>>,
}

impl Cache {
    pub fn open(folder: Option<PathBuf>) -> Self {
        let folder = folder.filter(|folder| {
            let opened = make_private(folder);
            opened
                .inspect_err(|error| tracing::debug!("the compile cache {} is not used: {error}", folder.display()))
                .is_ok()
        });
        Self { folder, shared: Mutex::default() }
    }

    /// The cache's folder, if it is the user's alone.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Like [`Cache::compile`], for a component that several plugins have in common, which is then in memory only once.
    pub fn compile_shared(&self, engine: &Engine, wasm: &[u8], hash: &str) -> wasmtime::Result<Component> {
        let mut shared = self.shared.lock();
        if !shared.contains_key(hash) {
            shared.insert(hash.into(), self.compile(engine, wasm, hash)?);
        }
        Ok(shared[hash].clone())
    }

    /// Compiles the component `wasm`, whose SHA-256 is `hash`, unless the cache has an intact entry for it.
    pub fn compile(&self, engine: &Engine, wasm: &[u8], hash: &str) -> wasmtime::Result<Component> {
        let Some(folder) = &self.folder else { return Component::from_binary(engine, wasm) };
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        let path = folder.join(format!("{hash}-{:016x}", compiler.finish()));
        if let Some(component) = read(engine, &path, hash) {
            return Ok(component);
        }
        let component = Component::from_binary(engine, wasm)?;
        if let Err(error) = write(folder, &path, hash, &component.serialize()?) {
            tracing::debug!("cannot write {}: {error}", path.display());
        }
        Ok(component)
    }
}

/// The checksum that ends a cache entry. It covers the component's hash too, so that an entry stored under the wrong
/// name is not used.
fn checksum(hash: &str, code: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(hash).chain_update(code).finalize().into()
}

fn read(engine: &Engine, path: &Path, hash: &str) -> Option<Component> {
    let entry = fs::read(path).ok()?;
    let (code, _) = entry.split_last_chunk().filter(|(code, sum)| checksum(hash, code) == **sum)?;
    // SAFETY: only this user can write to the folder, and the checksum shows that these bytes are what `write` stored.
    unsafe { Component::deserialize(engine, code) }.ok()
}

fn write(folder: &Path, path: &Path, hash: &str, code: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(code)?;
    file.write_all(&checksum(hash, code))?;
    file.persist(path)?;
    Ok(())
}

#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::metadata(folder)?;
    let private = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
    if private { Ok(()) } else { Err(io::Error::other("others can write to it")) }
}

#[cfg(not(unix))]
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}
