//! NumPy's `.npz` files, which are zip archives with an array in each entry. An array is streamed, and never held whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use sandlot_contract::{Error, Result, Spec, printable};
use sandlot_tensor::Dtype;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::DataSet;
use super::fields::{Field, Form, forms};
use super::npy::{Header, write_header};
use crate::folder::{cannot, check_regular};

/// The key of the array that holds the spaces, as the bytes of a spec's JSON.
pub(super) const SPACES: &str = "spaces";
/// The numbers that are decoded at a time.
const CHUNK: usize = 1 << 14;

/// A value, or what is wrong with an array.
type Outcome<T> = std::result::Result<T, String>;

/// An open `.npz` file.
pub struct Archive {
    zip: ZipArchive<BufReader<File>>,
    /// The name of each array's entry, by its key.
    entries: BTreeMap<String, String>,
    /// What errors call it.
    title: String,
}

impl Archive {
    /// Opens a file, which errors call by `title`.
    pub fn open(path: &Path, title: &str) -> Result<Self> {
        let file = check_regular(path).and_then(|()| File::open(path)).map_err(cannot("read", path))?;
        let help =
            "save the arrays with `numpy.savez` or `numpy.savez_compressed`, or make the file with `sandlot record`";
        let refuse = |error| {
            let problem = match path.extension().filter(|own| !own.eq_ignore_ascii_case("npz")) {
                Some(other) => format!("it is a .{} file, and a data set is an .npz file", other.display()),
                None => format!("it is no whole .npz file: {error}"),
            };
            Error::new(problem).during(title).help(help)
        };
        let zip = ZipArchive::new(BufReader::new(file)).map_err(refuse)?;
        let entry = |name: &str| Some((plain_key(name.strip_suffix(".npy")?), name.to_owned()));
        Ok(Self { entries: zip.file_names().filter_map(entry).collect(), zip, title: title.into() })
    }

    pub(super) fn refuse(&self, problem: impl AsRef<str>) -> Error {
        Error::new(printable(problem.as_ref())).during(&self.title)
    }

    /// The key of each array.
    pub(super) fn keys(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// A checksum of all the arrays, from those that the archive keeps of each.
    pub(super) fn digest(&mut self) -> u64 {
        let sums = (0..self.zip.len()).map(|index| self.zip.by_index_raw(index).map_or(0, |entry| entry.crc32()));
        sums.fold(0, |digest: u64, sum| digest.wrapping_add(sum.into()))
    }

    /// Calls `work` with an array's header, and a reader of the values that follow it.
    fn with_array<T>(&mut self, key: &str, work: impl FnOnce(Header, &mut dyn Read) -> Outcome<T>) -> Result<T> {
        let name = self.entries.get(key).map_or(key, String::as_str);
        let outcome = self.zip.by_name(name).map_err(|error| damaged(key, error)).and_then(|mut entry| {
            let header = Header::read(key, &mut entry)?;
            if header.width().saturating_mul(header.rows).saturating_mul(header.size) as u64 > entry.size() {
                return Err(damaged(key, "it has fewer values than its header says"));
            }
            work(header, &mut entry)
        });
        outcome.map_err(|problem| self.refuse(problem))
    }

    pub(super) fn header(&mut self, key: &str) -> Result<Header> {
        self.with_array(key, |header, _| Ok(header))
    }

    /// Calls `visit` with the row, the entry and the value of each number of an array, until it gives a problem.
    pub(super) fn visit(&mut self, key: &str, mut visit: impl FnMut(usize, usize, f64) -> Outcome<()>) -> Result<()> {
        self.with_array(key, |header, values| {
            let (width, mut bytes, mut numbers) = (header.width(), Vec::new(), Vec::new());
            // In Fortran's order the rows change fastest.
            let (fast_len, mut fast, mut slow) = (if header.is_fortran { header.rows } else { width }, 0, 0);
            for first in (0..header.rows * width).step_by(CHUNK) {
                bytes.resize(CHUNK.min(header.rows * width - first) * header.size, 0);
                values.read_exact(&mut bytes).map_err(|error| damaged(key, error))?;
                header.decode(&mut bytes, &mut numbers);
                for &number in &numbers {
                    let (row, entry) =
                        if header.is_fortran { (fast, header.fortran_entry(slow)) } else { (slow, fast) };
                    visit(row, entry, number)?;
                    (fast, slow) = if fast + 1 == fast_len { (0, slow + 1) } else { (fast + 1, slow) };
                }
            }
            // The entry's checksum is compared at its end.
            values.read(&mut [0]).map(drop).map_err(|error| damaged(key, error))
        })
    }
}

/// An array's key, with the name of a part in it spelled as it is for a Python environment's: `Stock Level` as `Stock_Level`.
fn plain_key(key: &str) -> String {
    let (column, part) = key.split_at(key.find(['/', '.']).map_or(key.len(), |joint| joint + 1));
    let plain = |letter: char| match letter {
        '/' => '-',
        _ if letter.is_ascii_alphanumeric() || letter == '-' => letter,
        _ => '_',
    };
    column.chars().chain(part.chars().map(plain)).collect()
}

fn damaged(key: &str, error: impl std::fmt::Display) -> String {
    format!("`{key}` is damaged: {error}")
}

impl DataSet {
    /// Writes the data set as an `.npz` file, with the spaces that it was recorded in.
    pub fn write(&self, spec: &Spec, file: impl Write + Seek) -> io::Result<()> {
        let mut zip = ZipWriter::new(BufWriter::new(file));
        for form in forms(spec) {
            let Form { field, keys, dims, places, offsets, dtype, .. } = &form;
            let (shape, width) = ([&[self.len], &dims[..]].concat(), places.len());
            let places = (0..self.len).flat_map(|row| places.iter().map(move |place| row * width + place));
            let bytes = &self.columns[field];
            let word = |place: usize| bytes.as_chunks().0[place];
            match (dtype, field) {
                (Dtype::F32, _) => write_array(&mut zip, &keys[0], "<f4", &shape, places.map(word)),
                (Dtype::I32, _) => {
                    let number = |(place, offset): (usize, &f64)| {
                        (i64::from(i32::from_le_bytes(word(place))) + *offset as i64).to_le_bytes()
                    };
                    write_array(&mut zip, &keys[0], "<i8", &shape, places.zip(offsets.iter().cycle()).map(number))
                }
                (Dtype::U8, Field::Observation(_) | Field::Next(_)) => {
                    write_array(&mut zip, &keys[0], "|u1", &shape, places.map(|place| [bytes[place]]))
                }
                (Dtype::U8, _) => write_array(&mut zip, &keys[0], "|b1", &shape, places.map(|place| [bytes[place]])),
            }?;
        }
        let spaces =
            serde_json::json!({ "format": 1, "observation": spec.json["observation"], "action": spec.json["action"] });
        let spaces = spaces.to_string().into_bytes();
        write_array(&mut zip, SPACES, "|u1", &[spaces.len()], spaces.iter().map(|&byte| [byte]))?;
        zip.finish()?.flush()
    }
}

fn write_array<const SIZE: usize>(
    zip: &mut ZipWriter<impl Write + Seek>,
    key: &str,
    code: &str,
    shape: &[usize],
    mut values: impl Iterator<Item = [u8; SIZE]>,
) -> io::Result<()> {
    // Images and flags shrink many times over, and other numbers hardly do.
    let method = if SIZE == 1 { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    zip.start_file(format!("{key}.npy"), SimpleFileOptions::default().compression_method(method).large_file(true))?;
    let mut buffered = BufWriter::new(zip);
    write_header(&mut buffered, code, shape)?;
    values.try_for_each(|bytes| buffered.write_all(&bytes))?;
    buffered.flush()
}
