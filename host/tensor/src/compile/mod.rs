//! Compiles a recorded program into a [`Plan`] that either back end can run.
//!
//! [`mod@specialise`] fixes the sizes, unrolls scans, lowers [`loops`] and expands gradients ([`autodiff`]) into a
//! [`flat`] graph. [`schedule`] orders that graph into phases, and fuses it into [`kernel`]s and into the [`epilogue`]s
//! of products. [`in_place`] then removes the copies that scatters, loops and assignments do not need.
//! Back ends place the plan's buffers with [`memory`].

mod autodiff;
mod epilogue;
mod flat;
mod in_place;
mod kernel;
mod loops;
mod memory;
mod schedule;
mod specialise;
mod watch;

pub(crate) use kernel::{Index, Instr, Kernel, Line, Term};
pub(crate) use memory::{Arena, Place};
pub(crate) use specialise::{Setting, specialise};

use crate::error::Result;
use crate::graph::{Graph, Program};
use crate::op::Op;
use crate::shape::{Lead, Size};

/// The arithmetic that it is worth to start a step. Only in loops does that add up.
const STEP_OPERATIONS: f64 = 1000.0;

/// An index into [`Plan::buffers`].
pub(crate) type BufferId = usize;

/// A value that is held in memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Buffer {
    pub lead: Lead,
    pub width: usize,
    /// The buffer's offset in the state, if it is a variable.
    pub state: Option<usize>,
}

/// One kernel of a plan: about one dispatch on a GPU, or one call on the CPU. A step's results never share memory with
/// its operands.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// Elementwise and narrow operations, fused into one kernel.
    Fused(Kernel),
    /// One operation that has a kernel of its own, such as a product or a reduction. A scatter updates `out`, which
    /// holds its array already, so its operands are only the indices and the values.
    Single { op: Op, args: Vec<BufferId>, out: BufferId },
    /// Copies whole buffers, each given as `[source, target]`. No target is also a source.
    Copy(Vec<[BufferId; 2]>),
    /// Runs steps `count` times. They hold no total, and the last is the [`Step::Copy`] that hands the carries on. Once
    /// the buffer `running` is zero in some rows, further rounds change nothing in those rows.
    Loop { count: usize, running: Option<BufferId>, steps: Vec<Step> },
}

impl Step {
    /// Every buffer that this step reads or writes.
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Self::Fused(kernel) => kernel.buffers().collect(),
            Self::Single { args, out, .. } => args.iter().chain([out]).copied().collect(),
            Self::Copy(pairs) => pairs.concat(),
            Self::Loop { running, steps, .. } => steps.iter().flat_map(Self::buffers).chain(*running).collect(),
        }
    }

    /// This step, or the steps inside it if it is a loop.
    fn leaves(&self) -> Vec<&Self> {
        if let Self::Loop { steps, .. } = self { steps.iter().flat_map(Self::leaves).collect() } else { vec![self] }
    }

    /// Whether this step is an [`Op::Total`] or an [`Op::ScatterTotal`], as opposed to a weight's gradient or any other
    /// step. Consecutive steps of this kind may run at the same time.
    pub fn is_plain_total(&self) -> bool {
        matches!(self, Self::Single { op: Op::Total(_) | Op::ScatterTotal(_), .. })
    }

    /// The buffer that holds the result, if this step reduces over the batch.
    pub fn total(&self) -> Option<BufferId> {
        match self {
            Self::Single { op, out, .. } if op.is_total() => Some(*out),
            _ => None,
        }
    }
}

/// The steps between two points at which threads or devices must combine their totals (reductions over the batch).
#[derive(Debug, Clone)]
pub(crate) struct Phase {
    /// Whether the steps work on rows. If so, no row depends on another, and no step reads a total of this phase.
    /// Within a loop, such a phase may also compute unbatched values, which depend on the round.
    pub batched: bool,
    pub steps: Vec<Step>,
}

/// A program compiled for one minibatch size, ready for a back end.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub name: String,
    pub size: Size,
    pub buffers: Vec<Buffer>,
    pub phases: Vec<Phase>,
    /// The assignments that no kernel makes itself: buffers to copy to these offsets of the state, after the last phase.
    pub commits: Vec<(BufferId, usize)>,
    /// If numerics are watched: a description of each value that is checked for being finite, last first.
    pub checks: Vec<String>,
    /// Whether the recorded program reduces over the batch, so that its rows depend on each other.
    pub pools_rows: bool,
}

/// A strided copy of `count` runs of `len` values each, from a buffer into a target.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Segment {
    pub source: BufferId,
    pub source_stride: usize,
    pub target_start: usize,
    pub target_stride: usize,
    pub len: usize,
    pub count: usize,
}

impl Plan {
    pub fn new(graph: &Graph, program: Program, setting: Setting) -> Result<Self> {
        let (flat, roots) = specialise(graph, program, setting)?;
        Ok(schedule::schedule(flat, roots, graph.program_name(program)?))
    }

    /// Every step that is no loop, those inside loops included.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.phases.iter().flat_map(|phase| &phase.steps).flat_map(Step::leaves)
    }

    /// How often the plan mentions each buffer. A variable and the source of an assignment count once outside all steps.
    pub fn mentions(&self) -> Vec<usize> {
        let mut mentions: Vec<usize> = self.buffers.iter().map(|buffer| buffer.state.is_some().into()).collect();
        let in_steps = self.phases.iter().flat_map(|phase| &phase.steps).flat_map(Step::buffers);
        in_steps.chain(self.commits.iter().map(|&(buffer, _)| buffer)).for_each(|buffer| mentions[buffer] += 1);
        mentions
    }

    /// An estimate of the number of arithmetic operations in one minibatch.
    pub fn operations(&self) -> f64 {
        self.phases.iter().flat_map(|phase| &phase.steps).map(|step| self.operations_of(step)).sum()
    }

    fn operations_of(&self, step: &Step) -> f64 {
        let rows = |lead| self.size.rows(lead) as f64;
        let values = |buffer: BufferId| rows(self.buffers[buffer].lead) * self.buffers[buffer].width as f64;
        match *step {
            Step::Fused(Kernel { domain, ref lines }) => rows(domain.lead) * (domain.width * lines.len()) as f64,
            Step::Single { ref op, ref args, out } => match *op {
                Op::Product(_, window, _) => {
                    let sizes = [2, window.result_pixels(), window.taps(), window.inputs, window.outputs];
                    sizes.into_iter().fold(rows(self.buffers[args[0]].lead), |product, size| product * size as f64)
                }
                Op::MatMul(factors) => 2.0 * values(out) * factors.k as f64,
                Op::Winners(window) => values(out) * window.taps() as f64,
                Op::Gather(_) => values(out),
                _ => args.iter().copied().map(values).sum(),
            },
            Step::Copy(ref pairs) => pairs.iter().map(|&[source, _]| values(source)).sum(),
            Step::Loop { count, ref steps, .. } => {
                count as f64 * steps.iter().map(|step| STEP_OPERATIONS + self.operations_of(step)).sum::<f64>()
            }
        }
    }

    /// The copies that make up a `Concat` or a `Stack`. `stride` gives the distance between consecutive features of a
    /// buffer with given symbolic axes, which depends on the back end.
    pub fn segments(
        &self,
        op: &Op,
        args: &[BufferId],
        out: BufferId,
        batch: usize,
        stride: impl Fn(Lead) -> usize,
    ) -> impl Iterator<Item = Segment> {
        let whole = self.buffers[out];
        let mut start = 0;
        args.iter().map(move |&source| {
            let part = self.buffers[source];
            let count = if let Op::Concat { outer } = op { *outer } else { whole.width };
            let source_stride = part.width / count * stride(part.lead);
            let len = if *op == Op::Stack { batch } else { source_stride };
            start += len;
            let target_stride = whole.width / count * stride(whole.lead);
            Segment { source, source_stride, target_start: start - len, target_stride, len, count }
        })
    }
}
