//! Keeps what has been found out about each adapter in the cache, so that it is checked and timed only once.

use std::path::PathBuf;

use sandlot_tensor::{AdapterInfo, Costs, Verdict, instruction_set};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// What is known of one adapter, with one driver, one precision and one release of Sandlot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct AdapterRecord {
    /// The adapter's name, for a person who reads the file.
    name: String,
    pub verdict: Option<Verdict>,
    pub costs: Option<Costs>,
    /// The record's file, if there is a cache.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

impl AdapterRecord {
    /// Reads an adapter's record. One that is missing or damaged is empty, which costs only the time to fill it again.
    pub fn load(adapter: &AdapterInfo, half: bool) -> Self {
        // The costs include the CPU's, and a home folder may be shared by several kinds of machine.
        let identity = [&adapter.name, &adapter.driver, instruction_set(), env!("CARGO_PKG_VERSION")].join("\n");
        let file = format!("{:016x}-{}.json", xxh3_64(identity.as_bytes()), if half { "f16" } else { "f32" });
        let path = crate::registry::cache_folder().map(|cache| cache.join("adapters").join(file));
        let stored = path.as_ref().and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok());
        let Self { verdict, costs, .. } = stored.unwrap_or_default();
        Self { name: adapter.name.clone(), verdict, costs: costs.filter(Costs::are_valid), path }
    }

    /// Replaces the record's file, wholly or not at all.
    pub fn save(&self) {
        let Some(path) = &self.path else { return };
        if let Err(error) = crate::files::replace_with(path, |file| Ok(serde_json::to_writer_pretty(file, self)?)) {
            tracing::debug!("{error}");
        }
    }
}
