//! The format of one of NumPy's arrays: a header that is a Python dict, and then the values. Nothing is ever unpickled.

use std::io::{self, Read, Write};

const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// The kind of an array's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Int,
    Uint,
    Float,
}

/// What an array's header says.
pub(super) struct Header {
    pub rows: usize,
    /// The shape of one row.
    pub dims: Vec<usize>,
    pub kind: Kind,
    /// The bytes of one number.
    pub size: usize,
    is_big_endian: bool,
    pub is_fortran: bool,
}

impl Header {
    /// Reads the header of the array with this key, and leaves `entry` at the first value.
    pub fn read(key: &str, entry: &mut impl Read) -> Result<Self, String> {
        let unreadable = || format!("`{key}` is no array of NumPy's");
        let text = read_text(entry).ok().flatten().ok_or_else(unreadable)?;
        let value_of = |name: &str| Some(text.split_once(&format!("'{name}':"))?.1.trim_start());
        let no_numbers = |what: &str| format!("`{key}` holds {what}, and not numbers");
        let code =
            value_of("descr").ok_or_else(unreadable)?.strip_prefix('\'').and_then(|rest| rest.split('\'').next());
        let code = code.ok_or_else(|| no_numbers("records"))?;
        let (kind, size) = match code.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
            b"b1" => (Kind::Bool, 1),
            &[b'i', size @ (b'1' | b'2' | b'4' | b'8')] => (Kind::Int, size - b'0'),
            &[b'u', size @ (b'1' | b'2' | b'4' | b'8')] => (Kind::Uint, size - b'0'),
            &[b'f', size @ (b'2' | b'4' | b'8')] => (Kind::Float, size - b'0'),
            [b'O', ..] => {
                let cure = "give each row the same shape, and each part of a dict an array of its own";
                return Err(format!("{}; {cure}", no_numbers("pickled Python objects")));
            }
            _ => return Err(no_numbers(&format!("values of the type `{code}`"))),
        };
        let sizes =
            value_of("shape").and_then(|rest| rest.strip_prefix('(')?.split(')').next()).ok_or_else(unreadable)?;
        let sizes = sizes
            .split(',')
            .map(str::trim)
            .filter(|size| !size.is_empty())
            .map(|size| size.trim_end_matches('L').parse());
        let shape: Vec<usize> = sizes.collect::<Result<_, _>>().map_err(|_| unreadable())?;
        let (&rows, dims) = shape.split_first().ok_or(format!("`{key}` is one number, and not a row for each step"))?;
        let is_fortran = value_of("fortran_order").ok_or_else(unreadable)?.starts_with("True");
        Ok(Self {
            rows,
            dims: dims.to_vec(),
            kind,
            size: size.into(),
            is_big_endian: code.starts_with('>'),
            is_fortran,
        })
    }

    /// The numbers in a row.
    pub fn width(&self) -> usize {
        self.dims.iter().fold(1, |width, &len| width.saturating_mul(len))
    }

    /// Replaces `numbers` with those that some bytes hold.
    pub fn decode(&self, bytes: &mut [u8], numbers: &mut Vec<f64>) {
        if self.is_big_endian {
            bytes.chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
        }
        macro_rules! decode {
            ($own:ty) => {
                numbers.extend(bytes.as_chunks().0.iter().map(|&bytes| <$own>::from_le_bytes(bytes) as f64))
            };
        }
        numbers.clear();
        match (self.kind, self.size) {
            (Kind::Float, 2) => {
                numbers.extend(bytes.as_chunks().0.iter().map(|&two| half::f16::from_le_bytes(two).to_f64()))
            }
            (Kind::Float, 4) => decode!(f32),
            (Kind::Float, _) => decode!(f64),
            (Kind::Int, 1) => decode!(i8),
            (Kind::Int, 2) => decode!(i16),
            (Kind::Int, 4) => decode!(i32),
            (Kind::Int, _) => decode!(i64),
            (_, 1) => decode!(u8),
            (_, 2) => decode!(u16),
            (_, 4) => decode!(u32),
            _ => decode!(u64),
        }
    }

    /// The entry, as C would number it, that comes at a position of a row in Fortran's order.
    pub fn fortran_entry(&self, mut position: usize) -> usize {
        self.dims.iter().fold(0, |entry, &len| {
            let index = position % len;
            position /= len;
            entry * len + index
        })
    }
}

/// The text of a header, unless the bytes are not an array's.
fn read_text(entry: &mut impl Read) -> io::Result<Option<String>> {
    let (mut start, mut len) = ([0; 8], [0; 4]);
    entry.read_exact(&mut start)?;
    entry.read_exact(&mut len[..if start[6] == 1 { 2 } else { 4 }])?;
    let len = u16::try_from(u32::from_le_bytes(len)).ok().filter(|_| start.starts_with(MAGIC));
    len.map(|len| io::read_to_string(entry.take(len.into()))).transpose()
}

/// Writes the header of an array whose type has a code such as `<f4`.
pub(super) fn write_header(file: &mut impl Write, code: &str, shape: &[usize]) -> io::Result<()> {
    let sizes = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
    let text = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({sizes},), }}");
    // The values start at a multiple of 64 bytes.
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    file.write_all(&[MAGIC, &[1, 0][..], &(len as u16).to_le_bytes()].concat())?;
    writeln!(file, "{text:width$}", width = len - 1)
}
