//! Operations along the time axis.

use std::ops::Range;

use super::arrange::MAX_PARTS;
use super::{Body, Graph, Kind, Tensor};
use crate::error::{Result, invalid, require};
use crate::op::{Fold, Op};
use crate::shape::{Lead, Shape};

/// A recorded loop over time. It is unrolled once the length is known, which also makes it differentiable.
#[derive(Debug, Clone)]
pub(crate) struct Scan {
    pub reverse: bool,
    pub sequences: Vec<Tensor>,
    /// The value of each carry before the first step.
    pub initial: Vec<Tensor>,
    pub placeholders: ScanBody,
    /// The nodes that were recorded while the scan was open.
    pub body: Range<usize>,
    /// The value of each carry after a step.
    pub next: Vec<Tensor>,
    /// The values of a step that are stacked into the scan's results.
    pub outputs: Vec<Tensor>,
}

/// The placeholder tensors from which the body of a scan is recorded.
#[derive(Debug, Clone)]
pub struct ScanBody {
    /// One step of each sequence.
    pub inputs: Vec<Tensor>,
    /// The values that the previous step handed on, or the initial values at the first step.
    pub carries: Vec<Tensor>,
}

impl Graph {
    /// Starts a loop over the steps of `sequences`. What is recorded until [`Graph::end_scan`] is its body.
    pub fn begin_scan(&mut self, sequences: &[Tensor], initial: &[Tensor], reverse: bool) -> Result<ScanBody> {
        require!(self.open_scan().is_none(), "scan", "scans cannot be nested");
        require!(!sequences.is_empty(), "scan", "needs at least one sequence");
        let mut starts = Vec::new();
        for &sequence in sequences {
            self.sequence_shape("scan", sequence)?;
        }
        for &carry in initial {
            require!(
                self.shape(carry)?.lead != Lead::Steps,
                "scan",
                "the carry {} has a time axis",
                self.describe(carry)
            );
            starts.push(self.spread(carry, Lead::Batch)?);
        }
        let placeholders = ScanBody { inputs: self.placeholders(sequences)?, carries: self.placeholders(&starts)? };
        self.open.push(self.bodies.len());
        self.bodies.push(Body::Scan(Scan {
            reverse,
            sequences: sequences.to_vec(),
            initial: starts,
            placeholders: placeholders.clone(),
            body: self.nodes.len()..self.nodes.len(),
            next: Vec::new(),
            outputs: Vec::new(),
        }));
        Ok(placeholders)
    }

    /// Ends a scan's body. `next` holds the carries for the following step. Returns each of `outputs` as a sequence.
    pub fn end_scan(&mut self, next: &[Tensor], outputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Some(Body::Scan(scan)) = self.innermost().cloned() else {
            return Err(invalid("scan", "no scan is open, or a loop inside it has not been ended".into()));
        };
        let carries = &scan.placeholders.carries;
        require!(next.len() == carries.len(), "scan", "{} carries went in, but {} come out", carries.len(), next.len());
        let (next, outputs) = (self.step_results(next)?, self.step_results(outputs)?);
        for (&before, &after) in carries.iter().zip(&next) {
            let same = self.shape(before)? == self.shape(after)?;
            require!(same, "scan", "a carry changes from {} to {}", self.describe(before), self.describe(after));
        }
        let used = [&scan.sequences, carries, &next, &outputs].map(Vec::as_slice).concat();
        let shapes = outputs.iter().map(|&step| Ok(Shape::new(Lead::Steps, self.shape(step)?.dims)));
        let shapes = shapes.collect::<Result<_>>()?;
        let body = scan.body.start..self.nodes.len();
        self.close(Body::Scan(Scan { body, next, outputs, ..scan }), &used, shapes)
    }

    /// `y[t] = x[t] + decay[t] · y[t − 1]`, or `y[t + 1]` in reverse: a discounted sum, as one kernel.
    pub fn accumulate(&mut self, x: Tensor, decay: Tensor, reverse: bool) -> Result<Tensor> {
        self.sequence_shape("accumulate", x)?;
        let shape = self.common_shape("accumulate", &[x, decay])?;
        let args = [self.broadcast(x, &shape)?, self.broadcast(decay, &shape)?];
        self.op(Op::Recur { reverse }, &args, shape)
    }

    /// Each step's predecessor, or its successor in reverse; zero where there is none.
    pub fn shift(&mut self, x: Tensor, reverse: bool) -> Result<Tensor> {
        self.op(Op::Shift { reverse }, &[x], self.sequence_shape("shift", x)?)
    }

    /// The first step of a sequence.
    pub fn first(&mut self, x: Tensor) -> Result<Tensor> {
        self.op(Op::At(0), &[x], Shape::new(Lead::Batch, self.sequence_shape("first", x)?.dims))
    }

    /// The last step of a sequence.
    pub fn last(&mut self, x: Tensor) -> Result<Tensor> {
        self.push(Kind::Step(-1), &[x], Shape::new(Lead::Batch, self.sequence_shape("last", x)?.dims))
    }

    /// One step of a sequence, counted from the end if negative.
    pub fn step(&mut self, x: Tensor, step: i32) -> Result<Tensor> {
        self.push(Kind::Step(step), &[x], Shape::new(Lead::Batch, self.sequence_shape("step", x)?.dims))
    }

    /// `len` steps of a sequence from `start` on, which counts from the end if negative. Time is symbolic and has one
    /// length in a program, so these steps become the first fixed axis of a `[batch]` tensor.
    pub fn slice_time(&mut self, x: Tensor, start: i32, len: usize) -> Result<Tensor> {
        self.sequence_shape("slice-time", x)?;
        require!((1..=MAX_PARTS).contains(&len), "slice-time", "takes 1 to {MAX_PARTS} steps, not {len}");
        let end = start.saturating_add(len as i32);
        require!(start >= 0 || end <= 0, "slice-time", "{len} steps from {start} on pass the end of the sequence");
        let x = self.insert_axis(x, 0)?;
        let steps = (start..end).map(|step| self.step(x, step)).collect::<Result<Vec<_>>>()?;
        self.concat(&steps, 0)
    }

    /// Each step's number in its sequence, from 0, as `[time, batch]`.
    pub fn step_number(&mut self) -> Result<Tensor> {
        let ones = self.full(1.0, &Shape::new(Lead::Steps, []))?;
        let counts = self.accumulate(ones, ones, false)?;
        self.offset(counts, -1.0)
    }

    /// The sum of a sequence's real steps.
    pub fn sum_time(&mut self, x: Tensor) -> Result<Tensor> {
        self.sequence_shape("sum-time", x)?;
        let (real, one) = (self.without_padding(x, Fold::Sum.padding())?, self.scalar(1.0)?);
        let remaining = self.accumulate(real, one, true)?;
        self.first(remaining)
    }

    fn sequence_shape(&self, operation: &'static str, x: Tensor) -> Result<Shape> {
        let shape = self.shape(x)?;
        require!(shape.lead == Lead::Steps, operation, "{} has no time axis", self.describe(x));
        Ok(shape)
    }

    fn placeholders(&mut self, sources: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut placeholders = Vec::new();
        for &source in sources {
            let placeholder =
                self.push(Kind::Placeholder, &[source], Shape::new(Lead::Batch, self.shape(source)?.dims))?;
            self.nodes[placeholder.0 as usize].body = Some(self.bodies.len());
            placeholders.push(placeholder);
        }
        Ok(placeholders)
    }

    /// Checks the carries or outputs of a scan's body, and gives each a batch axis.
    fn step_results(&mut self, results: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut batched = Vec::new();
        for &result in results {
            require!(self.shape(result)?.lead != Lead::Steps, "scan", "one step gives {}", self.describe(result));
            self.require_reachable(result)?;
            batched.push(self.spread(result, Lead::Batch)?);
        }
        Ok(batched)
    }
}
