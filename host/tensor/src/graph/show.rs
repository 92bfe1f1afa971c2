//! Tensors whose values a plugin has asked to see during a run.
//!
//! A program writes a digest of each such tensor to a column of its own, which only the engine knows of. A graph that
//! shows nothing has no such column, and so pays nothing.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Graph, Kind, Program, Tensor, check_name};
use crate::error::{Result, require, within};
use crate::op::{Fold, Unary};
use crate::shape::{Lead, Shape};
use crate::table::{Column, Dtype, Table};

const MAX_SHOWN: usize = 256;
/// The most values that are printed of one tensor, and the most rows that they may come from.
const MAX_VALUES: usize = 64;
const MAX_ROWS: usize = 4;
/// A program prints in this many of its first runs, and then at most once in each [`PAUSE`].
const FIRST_RUNS: u64 = 3;
const PAUSE: Duration = Duration::from_secs(5);

/// Takes each line that shows a tensor.
pub type Printer = Arc<dyn Fn(&str) + Send + Sync>;

/// One tensor that a program shows.
#[derive(Clone)]
pub(crate) struct Shown {
    pub column: Column,
    /// For each row: its first [`MAX_VALUES`] values; their least, greatest and mean over the whole row; and 1 unless
    /// the row is padding.
    pub digest: Tensor,
    caption: String,
    shape: Shape,
    printer: Printer,
}

impl fmt::Debug for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.caption)
    }
}

/// All that one program shows. Its clones share one pace, so that more actors do not print more.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shows {
    pub tensors: Vec<Shown>,
    /// The number of runs so far, and when one last printed.
    pace: Arc<Mutex<(u64, Option<Instant>)>>,
}

impl Graph {
    /// Whether a loop is being recorded, and `x` is a tensor of its body or of one inside it.
    pub fn is_in_loop(&self, x: Tensor) -> bool {
        self.open_loops().next().is_some() && self.nodes.get(x.0 as usize).is_some_and(|node| node.body.is_some())
    }

    /// Makes a program print the values of `x` in its first runs, and now and then after them.
    ///
    /// The program is that of the columns that `x` depends on. With none it is `usual`, or else the last program that
    /// has the symbolic axes of `x`.
    pub fn show(&mut self, usual: Program, x: Tensor, caption: &str, printer: Printer) -> Result<()> {
        check_name("debug", caption)?;
        let shape = self.shape(x)?;
        let fits = |&program: &Program| self.effects(program).is_ok_and(|effects| shape.lead <= effects.view.lead());
        let program = self.owner(x)?.or(self.programs().chain([usual]).filter(fits).last()).unwrap_or(usual);
        self.check_result("debug", program, x)?;
        let count: usize = self.programs.iter().map(|effects| effects.shows.tensors.len()).sum();
        within(count + 1, MAX_SHOWN, || "the number of calls of `debug`".into())?;
        let lead = self.effects(program)?.view.lead();
        require!(shape.lead <= lead, "debug", "`{}` has no time axis, unlike {shape}", self.program_name(program)?);

        let row = self.flatten(x)?;
        let negated = self.unary(Unary::Neg, row)?;
        let negated_least = self.reduce(Fold::Max, negated, 0)?;
        let summary = [
            self.unary(Unary::Neg, negated_least)?,
            self.reduce(Fold::Max, row, 0)?,
            self.mean_along(row, 0)?,
            self.push(Kind::Valid, &[], Shape::new(lead, []))?,
        ];
        let mut parts = vec![self.slice(row, 0, 0, shape.width().min(MAX_VALUES))?];
        for number in summary {
            parts.push(self.flatten(number)?);
        }
        let digest = self.concat(&parts, 0)?;
        let column = self.declare(&format!("debug#{count}"), Dtype::F32, &self.shape(digest)?.dims)?;
        let shown = Shown { column, digest, caption: caption.into(), shape, printer };
        self.programs[program.0 as usize].shows.tensors.push(shown);
        Ok(())
    }
}

impl Shows {
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.tensors.iter().map(|shown| shown.column)
    }

    /// Counts a run of the program. Returns the run's number if it is due to print, which an `urgent` one always is.
    pub fn count_run(&self, urgent: bool) -> Option<u64> {
        let (runs, printed) = &mut *self.pace.lock();
        *runs += 1;
        let due = urgent || *runs <= FIRST_RUNS || printed.is_none_or(|printed| printed.elapsed() >= PAUSE);
        due.then(|| {
            *printed = Some(Instant::now());
            *runs
        })
    }

    /// Prints a line for each tensor, from a table that holds the columns.
    pub fn print(&self, program: &str, run: u64, table: &Table) {
        for shown in &self.tensors {
            let values = shown.values(table.values(shown.column));
            (shown.printer)(&format!("`{program}` run {run}, {}: {} = {values}", shown.caption, shown.shape));
        }
    }
}

impl Shown {
    /// The first values of the first real rows, and a summary of all of them if that is not everything.
    fn values(&self, digests: &[f32]) -> String {
        let (width, batched) = (self.shape.width(), self.shape.lead != Lead::None);
        let kept = width.min(MAX_VALUES);
        let all = digests.chunks_exact(kept + 4);
        let rows: Vec<_> =
            if batched { all.filter(|row| row[kept + 3] != 0.0).collect() } else { all.take(1).collect() };
        let printed = (MAX_VALUES / kept).min(MAX_ROWS).min(rows.len());
        let texts = rows[..printed].iter().map(|row| nested(&row[..kept], &self.shape.dims));
        let mut text = if batched { listed(texts, printed < rows.len()) } else { texts.collect() };
        if !rows.is_empty() && printed * kept < rows.len() * width {
            let column = |index: usize| rows.iter().map(move |row| row[kept + index]);
            // Unlike `f32::min` and `f32::max`, these keep a NaN.
            let least = column(0).fold(f32::INFINITY, |a, b| if b < a || b.is_nan() { b } else { a });
            let greatest = column(1).fold(f32::NEG_INFINITY, |a, b| if b > a || b.is_nan() { b } else { a });
            let mean = (column(2).map(f64::from).sum::<f64>() / rows.len() as f64) as f32;
            let [least, mean, greatest] = [least, mean, greatest].map(number);
            text += &format!(" (min {least}, mean {mean}, max {greatest} of {} values)", rows.len() * width);
        }
        text
    }
}

/// The first values of an array of the shape `dims`, in nested brackets.
fn nested(values: &[f32], dims: &[usize]) -> String {
    let Some((&len, inner)) = dims.split_first() else { return number(values[0]) };
    let parts = values.chunks(inner.iter().product());
    let cut = parts.len() < len;
    listed(parts.map(|part| nested(part, inner)), cut)
}

fn listed(entries: impl Iterator<Item = String>, cut: bool) -> String {
    format!("[{}]", Vec::from_iter(entries.chain(cut.then(|| "…".into()))).join(", "))
}

/// A whole number exactly, and any other to about five significant digits.
fn number(value: f32) -> String {
    let size = value.abs();
    if !value.is_finite() || (value.fract() == 0.0 && size <= 16_777_216.0) {
        return (value + 0.0).to_string();
    }
    if !(1e-3..1e5).contains(&size) {
        return format!("{value:.4e}");
    }
    let text = format!("{value:.*}", (4 - size.log10().floor() as i32).max(1) as usize);
    let text = text.trim_end_matches('0');
    if text.ends_with('.') { format!("{text}0") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_whole_ones_exact() {
        let values = [0.0, -0.0, 16_777_215.0, 0.5, -0.123_456_7, 0.999_999_9, 1234.567, 2.5e-7, 3e30, f32::NAN];
        let texts = ["0", "0", "16777215", "0.5", "-0.12346", "1.0", "1234.6", "2.5000e-7", "3.0000e30", "NaN"];
        assert_eq!(values.map(number), texts);
    }

    #[test]
    fn a_cut_array_says_so_on_every_axis_that_is_cut() {
        assert_eq!(nested(&[1.0, 2.0, 3.0, 4.0], &[2, 2]), "[[1, 2], [3, 4]]");
        assert_eq!(nested(&[1.0, 2.0, 3.0], &[3, 2]), "[[1, 2], [3, …], …]");
    }

    #[test]
    fn a_program_prints_in_its_first_runs_and_then_pauses() {
        let shows = Shows::default();
        let printed = Vec::from_iter((1..=100).filter_map(|run| shows.clone().count_run(run == 50)));
        assert_eq!(printed, [1, 2, 3, 50]);
    }
}
