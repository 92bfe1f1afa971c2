//! How a plan is cut into slices, and where each of its buffers lives.

use super::registers::{Maps, Registers};
use super::tiling::Tiling;
use super::{LANES, matmul, ranking, shortcuts};
use crate::compile::{Arena, BufferId, Place, Plan, Step};
use crate::op::Op;
use crate::shape::{Lead, Size};
use crate::table::{Dtype, Table};

/// The target for the most slices in a minibatch. Each slice adds a copy of the gradients to be summed, so very large
/// batches get larger slices rather than more.
const MAX_SLICES: usize = 64;
/// Large slices leave the cache, so a slice stops growing once its copy of the totals is down to this many values for
/// each row.
const TOTALS_PER_ROW: usize = 16;
/// The batch that a slice may always grow to, even where [`TOTALS_PER_ROW`] would stop it sooner.
const LARGE_SLICE: usize = 320;
/// Rows wider than this, such as images, leave the cache in any case, so their slices are kept small.
const WIDE_ROW: usize = 4096;
/// Rows up to this wide take so little arithmetic that the fixed cost of a slice matters, so their slices are kept
/// large.
const NARROW_ROW: usize = 64;

/// The region of memory that a buffer is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Space {
    /// The variables.
    State,
    /// Unbatched values, which all threads read.
    Shared,
    /// One slice's batched values that last from one phase to another.
    Slice,
    /// One thread's values that last only within a batched phase.
    Scratch,
}

/// What is computed once for a step, so that the CPU can run it.
pub(super) enum Task {
    Fused(Registers),
    Product(Tiling),
    /// The tasks of a loop's steps.
    Loop(Vec<Task>),
    Plain,
}

/// How one plan is cut into slices, and where everything lies. Offsets and lengths count `f32` values.
pub(super) struct Layout {
    pub slices: usize,
    /// The batch of every slice but the last.
    pub slice_batch: usize,
    /// For each buffer: its space, and its offset there.
    pub locations: Vec<(Space, usize)>,
    /// For each buffer that is a total: the offset of a slice's part of it, in that slice's memory.
    pub partials: Vec<usize>,
    /// The offset, in a slice's memory, of the table's row numbers for that slice.
    pub row_numbers: usize,
    /// The offset, in a thread's scratch, of the running step's workspace.
    pub workspace: usize,
    pub shared_len: usize,
    pub slice_len: usize,
    pub scratch_len: usize,
    /// The most lines that one of the fused kernels has.
    pub lines: usize,
    /// The task of each step, by phase.
    pub tasks: Vec<Vec<Task>>,
    /// The type and width of each column of the table.
    pub formats: Vec<(Dtype, usize)>,
}

/// The distance between a buffer's features: its number of rows, padded to whole vectors if it is batched.
#[inline(always)]
pub(super) fn stride(size: Size, lead: Lead) -> usize {
    if lead == Lead::None { 1 } else { size.rows(lead).next_multiple_of(LANES) }
}

impl Layout {
    pub fn new(plan: &Plan, table: &Table) -> Self {
        let slice_batch = slice_batch(plan);
        let size = Size { batch: slice_batch, ..plan.size };
        let (spaces, homes) = (spaces(plan), shortcuts::homes(plan));
        let mut places = vec![Place::default(); plan.buffers.len()];
        let [shared_len, mut slice_len, workspace] = [Space::Shared, Space::Slice, Space::Scratch].map(|space| {
            let mut arena = Arena::new(usize::MAX / 2, LANES);
            let len =
                |id: usize| (spaces[id] == space).then(|| plan.buffers[id].width * stride(size, plan.buffers[id].lead));
            arena.place_homes(plan, |id| homes[id].0, len, &mut places);
            arena.used.iter().sum()
        });
        let mut reserve = |len: usize| {
            let start = slice_len;
            slice_len += len.next_multiple_of(LANES);
            start
        };
        let mut partials = vec![0; plan.buffers.len()];
        summed_in_parts(plan).for_each(|total| partials[total] = reserve(plan.buffers[total].width));
        let row_numbers = reserve(size.rows(Lead::Steps));

        let location = |id: usize| {
            let (home, offset) = homes[id];
            (spaces[id], plan.buffers[id].state.unwrap_or(places[home].offset + offset))
        };
        let locations = Vec::from_iter((0..plan.buffers.len()).map(location));
        let mut maker =
            TaskMaker { plan, size, locations: &locations, maps: Maps::default(), workspace_len: 0, lines: 0 };
        let tasks = plan.phases.iter().map(|phase| maker.tasks(&phase.steps)).collect();
        let TaskMaker { workspace_len, lines, .. } = maker;

        Self {
            slices: plan.size.batch.div_ceil(slice_batch),
            slice_batch,
            locations,
            partials,
            row_numbers,
            workspace,
            shared_len,
            slice_len,
            scratch_len: workspace + workspace_len.next_multiple_of(LANES),
            lines,
            tasks,
            formats: table.formats(),
        }
    }

    pub fn slice_size(&self, plan: &Plan, slice: usize) -> Size {
        Size { batch: self.slice_batch.min(plan.size.batch - slice * self.slice_batch), ..plan.size }
    }
}

/// Makes the tasks of a plan's steps, and notes the most that any of them needs.
struct TaskMaker<'a> {
    plan: &'a Plan,
    /// The size of a full slice.
    size: Size,
    locations: &'a [(Space, usize)],
    maps: Maps,
    workspace_len: usize,
    lines: usize,
}

impl TaskMaker<'_> {
    fn tasks(&mut self, steps: &[Step]) -> Vec<Task> {
        steps.iter().map(|step| self.task(step)).collect()
    }

    fn task(&mut self, step: &Step) -> Task {
        let buffers = &self.plan.buffers;
        let (task, len) = match *step {
            Step::Fused(ref kernel) => {
                let registers = Registers::new(
                    kernel,
                    stride(self.size, kernel.domain.lead),
                    buffers,
                    self.locations,
                    &mut self.maps,
                );
                let len = registers.workspace_len;
                self.lines = self.lines.max(kernel.lines.len());
                (Task::Fused(registers), len)
            }
            Step::Single { op: Op::Product(product, window, epilogue), ref args, .. } => {
                let stride = stride(self.size, buffers[args[0]].lead);
                let tiling = Tiling::new(product, window, epilogue, stride);
                let len = tiling.workspace_len(stride);
                (Task::Product(tiling), len)
            }
            Step::Single { op: Op::MatMul(factors), out, .. } => {
                (Task::Plain, matmul::workspace_len(factors, buffers[out].lead))
            }
            Step::Single { op: Op::TopK(lookup), .. } => (Task::Plain, ranking::workspace_len(lookup)),
            Step::Loop { ref steps, .. } => (Task::Loop(self.tasks(steps)), 0),
            Step::Single { .. } | Step::Copy(_) => (Task::Plain, 0),
        };
        self.workspace_len = self.workspace_len.max(len);
        task
    }
}

/// The totals of which each slice computes a part. A scattered total has none, since a part would be as large as its
/// whole table: it is computed from its operands when all slices are done.
fn summed_in_parts(plan: &Plan) -> impl Iterator<Item = BufferId> {
    plan.steps().filter(|step| !matches!(step, Step::Single { op: Op::ScatterTotal(_), .. })).filter_map(Step::total)
}

/// The number of sequences in a slice. It depends on the plan alone, so that the number of threads changes no result.
fn slice_batch(plan: &Plan) -> usize {
    let Size { time, batch } = plan.size;
    let widest = plan.buffers.iter().filter(|buffer| buffer.lead != Lead::None).map(|buffer| buffer.width).max();
    let least = if widest <= Some(NARROW_ROW) && time * batch >= 256 { 128 } else { 64 };
    let rows = if widest > Some(WIDE_ROW) { 32 } else { (time * batch / 16).next_multiple_of(64).clamp(least, 256) };
    let totals: usize = summed_in_parts(plan).map(|total| plan.buffers[total].width).sum();
    let grown = batch.div_ceil(MAX_SLICES).min((totals / TOTALS_PER_ROW).max(LARGE_SLICE));
    (rows / time).max(grown).next_multiple_of(LANES).min(batch)
}

/// The space of each buffer. What a batched phase computes is scratch, unless it is a total or is used after the phase.
fn spaces(plan: &Plan) -> Vec<Space> {
    let mut spaces: Vec<_> =
        plan.buffers.iter().map(|buffer| buffer.state.map_or(Space::Shared, |_| Space::State)).collect();
    let mut born = vec![None; plan.buffers.len()];
    for (index, phase) in plan.phases.iter().enumerate() {
        for step in &phase.steps {
            let is_late = matches!(step, Step::Single { op: Op::ScatterTotal(_), .. });
            for buffer in step.buffers() {
                let is_own = spaces[buffer] == Space::Shared && step.total() != Some(buffer);
                if born[buffer].is_none() && phase.batched && is_own {
                    spaces[buffer] = Space::Scratch;
                }
                if (*born[buffer].get_or_insert(index) != index || is_late) && spaces[buffer] == Space::Scratch {
                    spaces[buffer] = Space::Slice;
                }
            }
        }
    }
    spaces
}
