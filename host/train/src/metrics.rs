//! `metrics.jsonl`: one flat JSON object a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sandlot_sandbox::Result;
use serde_json::{Map, Value};

use crate::events::Events;
use crate::folder::{RunFolder, cannot};

/// One line. A number that is not finite becomes null.
pub(crate) struct Row(Map<String, Value>);

impl Row {
    pub fn new(kind: &str, step: u64, seconds: f64) -> Self {
        Self(Map::new()).with("kind", kind).with("step", step).with("seconds", seconds)
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// Adds numbers that a plugin has named. A name that is taken gets the plugin's section in front.
    #[must_use]
    pub fn with_all(self, section: &str, values: impl IntoIterator<Item = (String, f64)>) -> Self {
        values.into_iter().fold(self, |row, (name, value)| {
            let name = if row.0.contains_key(&name) { format!("{section}.{name}") } else { name };
            row.with(&name, value)
        })
    }
}

/// The rows of a run, which may be in progress. A line that is not whole is passed over.
pub fn read_metrics(run: &Path) -> impl Iterator<Item = Map<String, Value>> + use<> {
    let file = Some(run.join(RunFolder::METRICS)).filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(io::Result::ok));
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

pub(crate) struct Log {
    path: PathBuf,
    file: File,
    len: u64,
    events: Events,
}

impl Log {
    /// Opens the log, and cuts it back to the whole lines in its first `keep` bytes, which took so many seconds.
    pub fn open(folder: &RunFolder, keep: u64, seconds: f64) -> Result<Self> {
        let path = folder.path().join(RunFolder::METRICS);
        let open = || {
            let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            let (mut lines, mut line, mut len) = (BufReader::new((&file).take(keep)), Vec::new(), 0);
            while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                len += line.len() as u64;
                line.clear();
            }
            file.set_len(len)?;
            file.seek(SeekFrom::End(0))?;
            io::Result::Ok((file, len))
        };
        let (file, len) = open().map_err(cannot("write", &path))?;
        let events = Events::start(folder.path(), read_metrics(folder.path()), seconds)
            .map_err(cannot("write the events in", folder.path()))?;
        Ok(Self { path, file, len, events })
    }

    /// Appends a line in one write, so that a reader seldom sees half of it.
    pub fn write(&mut self, Row(row): Row) -> Result<()> {
        let line = serde_json::to_string(&row).unwrap_or_default() + "\n";
        self.file.write_all(line.as_bytes()).map_err(cannot("write", &self.path))?;
        self.len += line.len() as u64;
        self.events.write(&row).map_err(cannot("write the events beside", &self.path))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// A handle for another thread to sync.
    pub fn share(&self) -> Result<File> {
        self.file.try_clone().map_err(cannot("open", &self.path))
    }
}
