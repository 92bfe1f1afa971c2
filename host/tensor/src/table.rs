//! Named columns of experience: what programs read and write.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytemuck::Pod;

use crate::shape::width;

/// How a column's values are stored. Programs see them all as `f32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// A 32-bit float.
    F32,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned byte. Programs can read columns of bytes, but not write them.
    U8,
}

impl Dtype {
    /// The bytes in one value.
    pub fn bytes(self) -> usize {
        if self == Self::U8 { 1 } else { 4 }
    }
}

/// Names a column of a graph, in any table made for that graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column(pub(crate) usize);

/// What each row of a column holds.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnSpec {
    /// The column's name, which is unique within a graph.
    pub name: String,
    /// The type of each value.
    pub dtype: Dtype,
    /// The shape of a row.
    pub dims: Vec<usize>,
}

impl ColumnSpec {
    /// The number of values in one row.
    pub fn width(&self) -> usize {
        width(&self.dims)
    }

    /// The bytes in one row.
    pub fn row_bytes(&self) -> usize {
        self.width().saturating_mul(self.dtype.bytes())
    }
}

/// Memory that tables can be read from in place, such as a message that has been received.
pub type SharedWords = Arc<dyn AsRef<[u32]> + Send + Sync>;

/// A column's memory, as words rather than bytes so that it is aligned. Shared memory is copied on the first write.
#[derive(Clone)]
enum Words {
    Own(Vec<u32>),
    Shared(SharedWords, Range<usize>),
}

impl Deref for Words {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        match self {
            Self::Own(words) => words,
            Self::Shared(all, range) => &(**all).as_ref()[range.clone()],
        }
    }
}

impl Words {
    #[cold]
    fn unshare(&mut self) {
        *self = Self::Own(self.to_vec());
    }
}

impl DerefMut for Words {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u32] {
        if let Self::Shared(..) = self {
            self.unshare();
        }
        let Self::Own(words) = self else { unreachable!("they have just been copied") };
        words
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} words", self.len())
    }
}

/// One column of a table.
#[derive(Debug, Clone)]
struct Stored {
    spec: ColumnSpec,
    /// A cache of `spec.row_bytes()`, which every access needs.
    row_bytes: usize,
    words: Words,
}

/// Some of a graph's columns, for `time` steps of `batch` environments. Step `t` of `b` is row `t * batch + b`.
#[derive(Debug, Clone)]
pub struct Table {
    time: usize,
    batch: usize,
    columns: Vec<Option<Stored>>,
}

impl Table {
    /// A table of zeros.
    pub fn new<'a>(columns: impl IntoIterator<Item = (Column, &'a ColumnSpec)>, time: usize, batch: usize) -> Self {
        let mut table = Self { time, batch, columns: Vec::new() };
        for (Column(index), spec) in columns {
            table.columns.resize(table.columns.len().max(index + 1), None);
            let words = Words::Own(vec![0; (time * batch * spec.row_bytes()).div_ceil(4)]);
            table.columns[index] = Some(Stored { spec: spec.clone(), row_bytes: spec.row_bytes(), words });
        }
        table
    }

    /// Makes a table of `batch` environments, with this table's columns and steps, that reads from `memory` in place.
    /// `parts` gives each column's range of words. Returns `None` unless there is one range of the right length for
    /// each column.
    pub fn view(
        &self,
        batch: usize,
        memory: &SharedWords,
        mut parts: impl Iterator<Item = Range<usize>>,
    ) -> Option<Self> {
        let mut columns = vec![None; self.columns.len()];
        for (Column(index), spec) in self.columns() {
            let (part, bytes) = (parts.next()?, self.time.checked_mul(batch)?.checked_mul(spec.row_bytes())?);
            (**memory).as_ref().get(part.clone()).filter(|words| words.len() == bytes.div_ceil(4))?;
            columns[index] = Some(Stored {
                spec: spec.clone(),
                row_bytes: spec.row_bytes(),
                words: Words::Shared(memory.clone(), part),
            });
        }
        parts.next().is_none().then_some(Self { time: self.time, batch, columns })
    }

    /// The number of steps.
    pub fn time(&self) -> usize {
        self.time
    }

    /// The number of environments.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The columns that this table stores.
    pub fn columns(&self) -> impl Iterator<Item = (Column, &ColumnSpec)> {
        self.columns.iter().enumerate().filter_map(|(index, stored)| Some((Column(index), &stored.as_ref()?.spec)))
    }

    /// Whether this table stores a column.
    pub fn has(&self, column: Column) -> bool {
        self.stored(column).is_some()
    }

    /// A column's values, row after row. Empty if the table does not store it.
    pub fn values<T: Pod>(&self, column: Column) -> &[T] {
        let Some(stored) = self.stored(column) else { return &[] };
        let len = self.time * self.batch * stored.row_bytes;
        bytemuck::cast_slice(&bytemuck::cast_slice::<u32, u8>(&stored.words)[..len])
    }

    /// A column's values, row after row, for writing. Empty if the table does not store the column.
    pub fn values_mut<T: Pod>(&mut self, column: Column) -> &mut [T] {
        let Some(Some(stored)) = self.columns.get_mut(column.0) else { return &mut [] };
        let len = self.time * self.batch * stored.row_bytes;
        bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<u32, u8>(&mut stored.words)[..len])
    }

    /// Copies whole rows into a column, from step `time` of environment `first` on, if the table stores it.
    pub fn put(&mut self, column: Column, time: usize, first: usize, rows: &[u8]) {
        let Some(stored) = self.stored(column) else { return };
        let start = (time * self.batch + first) * stored.row_bytes;
        self.values_mut(column)[start..start + rows.len()].copy_from_slice(rows);
    }

    /// Copies in all environments of `fragment`, as this table's environments from `first` on. Both tables must have
    /// the same number of steps. Columns that either table lacks are skipped.
    pub fn paste(&mut self, fragment: &Table, first: usize) {
        self.paste_part(fragment, 0..fragment.batch, first);
    }

    /// Copies in the environments `part` of `fragment`, as this table's environments from `first` on.
    pub fn paste_part(&mut self, fragment: &Table, part: Range<usize>, first: usize) {
        for (target, source) in self.columns.iter_mut().zip(&fragment.columns) {
            let (Some(target), Some(source)) = (target, source) else { continue };
            let (size, rows) = (source.row_bytes, bytemuck::cast_slice::<u32, u8>(&source.words));
            let (target, len) = (bytemuck::cast_slice_mut::<u32, u8>(&mut target.words), part.len() * size);
            for time in 0..fragment.time {
                target[(time * self.batch + first) * size..][..len]
                    .copy_from_slice(&rows[(time * fragment.batch + part.start) * size..][..len]);
            }
        }
    }

    /// The bytes of one row of a column. Empty if the table does not store it.
    pub fn row(&self, column: Column, row: usize) -> &[u8] {
        let size = self.stored(column).map_or(0, |stored| stored.row_bytes);
        &self.values(column)[row * size..][..size]
    }

    /// The bytes of one row of a column, for writing. Empty if the table does not store the column.
    pub fn row_mut(&mut self, column: Column, row: usize) -> &mut [u8] {
        let size = self.stored(column).map_or(0, |stored| stored.row_bytes);
        &mut self.values_mut(column)[row * size..][..size]
    }

    /// Copies one row from the column `source` to the column `target`. Their rows must have the same size.
    pub fn copy_row(&mut self, source: Column, target: Column, row: usize) {
        if let Ok([Some(source), Some(target)]) = self.columns.get_disjoint_mut([source.0, target.0]) {
            let bytes = row * source.row_bytes..(row + 1) * source.row_bytes;
            bytemuck::cast_slice_mut::<u32, u8>(&mut target.words)[bytes.clone()]
                .copy_from_slice(&bytemuck::cast_slice(&source.words)[bytes]);
        }
    }

    /// A column's memory as devices copy it: padded to a whole number of 32-bit words.
    pub fn words(&self, column: Column) -> &[u32] {
        self.stored(column).map_or(&[], |stored| &*stored.words)
    }

    pub(crate) fn words_mut(&mut self, column: Column) -> &mut [u32] {
        self.columns[column.0].as_mut().map_or(&mut [], |stored| &mut *stored.words)
    }

    /// Fills `list` with each column's address, indexed by column number. A column that is not stored gets a null
    /// pointer.
    pub(crate) fn addresses<T>(&mut self, list: &mut Vec<T>, wrap: fn(*mut u32) -> T) {
        list.clear();
        let start = |stored: &mut Option<Stored>| {
            stored.as_mut().map_or(std::ptr::null_mut(), |stored| stored.words.as_mut_ptr())
        };
        list.extend(self.columns.iter_mut().map(start).map(wrap));
    }

    /// The type and width of each column, indexed by column number.
    pub(crate) fn formats(&self) -> Vec<(Dtype, usize)> {
        self.columns
            .iter()
            .map(|stored| stored.as_ref().map_or((Dtype::F32, 0), |s| (s.spec.dtype, s.spec.width())))
            .collect()
    }

    #[inline]
    fn stored(&self, column: Column) -> Option<&Stored> {
        self.columns.get(column.0)?.as_ref()
    }
}

/// Write access to the values of an engine's table. Unlike `&mut Table`, it cannot replace the table, whose shape the
/// compiled programs rely on.
pub struct TableMut<'a>(pub(crate) &'a mut Table);

impl<'a> From<&'a mut Table> for TableMut<'a> {
    fn from(table: &'a mut Table) -> Self {
        Self(table)
    }
}

impl<'a> TableMut<'a> {
    /// The same access for a shorter time, so that several columns can be written in turn.
    pub fn reborrow(&mut self) -> TableMut<'_> {
        TableMut(self.0)
    }

    /// A column's values, row after row, for writing. Empty if the table does not store the column.
    pub fn values<T: bytemuck::Pod>(self, column: Column) -> &'a mut [T] {
        self.0.values_mut(column)
    }

    /// The bytes of one row of a column, for writing.
    pub fn row(self, column: Column, row: usize) -> &'a mut [u8] {
        self.0.row_mut(column, row)
    }

    /// Exchanges the values of two of the table's columns, without copying them. Their rows must have the same size.
    pub fn swap(self, one: Column, other: Column) {
        let [one, other] = self.two(one, other);
        assert_eq!(one.row_bytes, other.row_bytes, "only columns of one size can be exchanged");
        std::mem::swap(&mut one.words, &mut other.words);
    }

    /// The bytes of two of the table's columns: the first for reading, and the second for writing.
    pub fn pair(self, source: Column, target: Column) -> (&'a [u8], &'a mut [u8]) {
        let rows = self.0.time * self.0.batch;
        let [source, target] = self.two(source, target);
        let (read, written) = (rows * source.row_bytes, rows * target.row_bytes);
        (&bytemuck::cast_slice(&source.words)[..read], &mut bytemuck::cast_slice_mut(&mut target.words)[..written])
    }

    fn two(self, one: Column, other: Column) -> [&'a mut Stored; 2] {
        let Ok([Some(one), Some(other)]) = self.0.columns.get_disjoint_mut([one.0, other.0]) else {
            panic!("the table does not have these two columns");
        };
        [one, other]
    }

    /// Copies in all environments of `fragment`, from environment `first` on, as [`Table::paste`] does.
    pub fn paste(self, fragment: &Table, first: usize) {
        self.0.paste(fragment, first);
    }

    /// Copies in the environments `part` of `fragment`, from environment `first` on, as [`Table::paste_part`] does.
    pub fn paste_part(self, fragment: &Table, part: Range<usize>, first: usize) {
        self.0.paste_part(fragment, part, first);
    }
}
