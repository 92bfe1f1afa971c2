//! Data sets: steps that were recorded earlier, held in memory as columns.
//!
//! `fields` lists the columns that an environment's spaces call for, `archive` and `npy` read and write `.npz` files, `check`
//! makes a [`DataSet`] of one, and `infer` finds spaces for one that comes with no environment. `recorder` plays an agent
//! to make a data set, and `rows` copies its steps into a learner's tables.

mod archive;
mod check;
mod fields;
mod infer;
mod npy;
mod recorder;
mod rows;

use std::collections::BTreeMap;

pub use self::archive::Archive;
use self::fields::Field;
pub(crate) use self::rows::Rows;

/// Steps in the order in which they were taken, in Sandlot's own types and layouts.
#[derive(Debug, Default)]
pub struct DataSet {
    len: usize,
    /// The values of each field that it has, a row after another. The last step is always terminated or truncated.
    columns: BTreeMap<Field, Vec<u8>>,
    /// A checksum of the file that it was read from.
    digest: u64,
    /// The keys of that file's arrays that have not been read.
    unused: Vec<String>,
    /// Whether some step does not lead to the next row although its episode goes on, as in a shuffled file.
    has_gaps: bool,
}

impl DataSet {
    /// The number of steps.
    pub fn steps(&self) -> usize {
        self.len
    }

    /// The total reward of each episode, in order.
    pub fn returns(&self) -> Vec<f64> {
        let (mut returns, mut total) = (Vec::new(), 0.0);
        for (row, reward) in self.columns[&Field::Reward].as_chunks().0.iter().enumerate() {
            total += f64::from(f32::from_le_bytes(*reward));
            if self.ends(row) {
                returns.push(std::mem::take(&mut total));
            }
        }
        returns
    }

    /// One step's value of a field, if the data set has that field.
    fn get(&self, field: Field, row: usize) -> Option<&[u8]> {
        let column = self.columns.get(&field)?;
        let size = column.len() / self.len;
        Some(&column[row * size..][..size])
    }

    fn flag(&self, field: Field, row: usize) -> bool {
        self.columns[&field][row] != 0
    }

    /// Whether a step is the last of its episode.
    fn ends(&self, row: usize) -> bool {
        self.flag(Field::Terminated, row) || self.flag(Field::Truncated, row)
    }

    /// Marks a step as truncated, unless it has ended its episode.
    fn cut(&mut self, row: usize) {
        if !self.ends(row) {
            self.columns.entry(Field::Truncated).and_modify(|flags| flags[row] = 1);
        }
    }
}
