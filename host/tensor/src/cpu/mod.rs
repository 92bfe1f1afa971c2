//! The CPU back end.
//!
//! A minibatch is cut into *slices* of rows, and a thread takes a slice through a whole phase, so that activations stay
//! in its cache. Each slice computes its own part of every total, and the parts are added in order, so the result does
//! not depend on the number of threads.
//!
//! [`layout`] places the buffers once, [`phase`] divides the work among a [`Team`], and a [`Frame`] gives the kernels
//! in [`fused`], [`product`], [`matmul`], [`reduce`], [`lookup`] and [`ranking`] their addresses.

mod columns;
mod few_rows;
mod frame;
mod fused;
mod layout;
mod lookup;
mod math;
mod matmul;
mod narrow;
mod phase;
mod product;
mod ranking;
mod reduce;
mod registers;
mod shortcuts;
mod team;
mod tiling;
mod transpose;

use std::ops::Range;
use std::sync::Arc;

use pulp::{Arch, Simd, WithSimd};
pub use team::Team;

use self::frame::{Block, Frame, Raw};
use self::fused::Value;
use self::layout::Layout;
use self::phase::Runner;
use crate::backend::{Backend, Minibatch, PhasedBackend, Total};
use crate::compile::{BufferId, Instr, Plan, Step};
use crate::error::{Result, within};
use crate::graph::Graph;
use crate::staged::Staged;
use crate::table::{Column, Table};

/// The number of rows in a slice is padded to a multiple of this, which is a whole number of vectors on every
/// instruction set.
const LANES: usize = 16;

/// The vector instructions that the CPU back end uses on this machine.
pub fn instruction_set() -> &'static str {
    match (Arch::new().dispatch(VectorLanes), cfg!(target_arch = "aarch64")) {
        (16, _) => "AVX-512",
        (8, _) => "AVX2",
        (4, true) => "NEON",
        _ => "no vector instructions",
    }
}

/// Compiles `$body` once for each instruction set, and runs the version for `$arch`. Everything that the body calls
/// must be inlined, or it will not use those instructions.
macro_rules! vectorised {
    ($arch:expr, $body:expr $(,)?) => {
        $arch.dispatch($crate::cpu::Inlined(
            #[inline(always)]
            || $body,
        ))
    };
}
use vectorised;

/// Asks for `len` values to be brought into the second-level cache. They need not be readable.
#[inline(always)]
fn prefetch(start: *const f32, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..len).step_by(LANES) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 has the instruction, and it faults on no address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset).cast()) };
    }
    // Other processors have no stable intrinsic for it.
    let _ = (start, len);
}

/// Passes a closure to `pulp` as `FnMut`. Calling it as `FnOnce` would go through a shim, which is not always inlined.
struct Inlined<F>(F);

impl<F: FnMut()> WithSimd for Inlined<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, _: S) {
        (self.0)();
    }
}

/// Asks `pulp` how many `f32` values fit in one vector.
struct VectorLanes;

impl WithSimd for VectorLanes {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

/// Runs plans on a team of threads, directly on the host's table. Its plans never run at once, so they share its
/// memory.
pub(crate) struct CpuBackend {
    team: Arc<Team>,
    arch: Arch,
    plans: Vec<(Plan, Layout)>,
    state: Block,
    /// The unbatched buffers, which all threads read.
    shared: Block,
    /// For each slice: the buffers that outlive a phase, its parts of the totals, and the numbers of its rows in the
    /// table.
    slices: Block,
    /// For each thread: the buffers that do not outlive a phase, and the running step's workspace.
    scratch: Block,
    /// For each thread: a value for each line of the fused kernel that it runs.
    values: Vec<Value>,
    /// The address of each column of the table, refreshed on every run.
    columns: Vec<Raw<u32>>,
    /// For each plan, whether it [has a setup phase](has_setup).
    setups: Vec<bool>,
    /// The plan whose setup phase has left its results in the shared memory, if the state has not changed since.
    set_up: Option<usize>,
}

impl CpuBackend {
    pub fn new(team: Arc<Team>, graph: &Graph, mut plans: Vec<Plan>, table: &Table) -> Result<Self> {
        plans.iter_mut().for_each(shortcuts::merge_sums_of_squares);
        let plans: Vec<_> = plans
            .into_iter()
            .map(|plan| (Layout::new(&plan, table), plan))
            .map(|(layout, plan)| (plan, layout))
            .collect();
        let mut lens = [0; 3];
        for (plan, layout) in &plans {
            let needs = [layout.shared_len, layout.slice_len * layout.slices, layout.scratch_len * team.threads()];
            within(needs.iter().sum::<usize>() * 4, graph.limits.bytes, || {
                format!("the working memory in bytes of `{}`", plan.name)
            })?;
            lens = [0, 1, 2].map(|i| lens[i].max(needs[i]));
        }
        let [shared, slices, scratch] = lens.map(Block::new);
        // The spare values keep two threads from writing to one cache line.
        let lines = plans.iter().map(|(_, layout)| layout.lines).max().unwrap_or(0) + LANES;
        Ok(Self {
            values: vec![Value::One(0.0); lines * team.threads()],
            setups: plans.iter().map(|(plan, _)| has_setup(plan)).collect(),
            set_up: None,
            team,
            arch: Arch::new(),
            plans,
            state: Block::new(graph.state_len()),
            shared,
            slices,
            scratch,
            columns: Vec::new(),
        })
    }

    /// Runs a range of a plan's phases. The index after the last phase applies the plan's assignments.
    fn run_phases(&mut self, plan: usize, phases: Range<usize>, minibatch: Minibatch, table: &mut Table) {
        let (plan, layout) = &self.plans[plan];
        self.set_up = None;
        table.addresses(&mut self.columns, Raw);
        let (state, shared) = (self.state.start(), self.shared.start());
        let (slices, scratch) = (self.slices.start(), self.scratch.start());
        let (values, lines) = (Raw(self.values.as_mut_ptr()), self.values.len() / self.team.threads());
        let (columns, table_batch, arch) = (&self.columns[..], table.batch(), self.arch);
        let frame = |slice: usize, thread: usize| Frame {
            plan,
            layout,
            minibatch,
            columns,
            table_batch,
            slice,
            size: layout.slice_size(plan, slice),
            state,
            shared,
            slices,
            scratch: scratch.offset(thread * layout.scratch_len),
            values: values.offset(thread * lines),
        };
        let (runner, mut numbered) = (Runner { team: &self.team, arch, frame: &frame }, false);
        for (phase, tasks) in plan.phases.iter().zip(&layout.tasks).take(phases.end).skip(phases.start) {
            if phase.batched {
                runner.batched(&phase.steps, tasks, !std::mem::replace(&mut numbered, true));
            } else {
                runner.unbatched(&phase.steps, tasks);
            }
        }
        if phases.contains(&plan.phases.len()) {
            runner.commit();
        }
    }

    /// The bits of a total, in the shared memory.
    fn total(&mut self, plan: usize, buffer: BufferId) -> &mut [u32] {
        let (plan, layout) = &self.plans[plan];
        bytemuck::cast_slice_mut(&mut self.shared.values()[layout.locations[buffer].1..][..plan.buffers[buffer].width])
    }
}

/// Whether a plan's first phase gives the same results until the state is written, and nothing overwrites them. An acting
/// program has such a phase for what it derives from its weights, such as a deviation from its logarithm.
fn has_setup(plan: &Plan) -> bool {
    let [first, rows] = &plan.phases[..] else { return false };
    let is_fixed = |step: &Step| match step {
        Step::Fused(kernel) => {
            !kernel.lines.iter().any(|line| matches!(line.instr, Instr::Random { .. } | Instr::Assign(..)))
        }
        other => matches!(other, Step::Single { .. }),
    };
    let has_totals = rows.steps.iter().any(|step| step.total().is_some());
    !first.batched && first.steps.iter().all(is_fixed) && !has_totals && plan.commits.is_empty()
}

impl PhasedBackend for CpuBackend {
    fn run_phase(&mut self, plan: usize, phase: usize, minibatch: Minibatch, table: &mut Table) -> Result<()> {
        self.run_phases(plan, phase..phase + 1, minibatch, table);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn read_totals(&mut self, plan: usize, totals: &[Total], take: &mut dyn FnMut(&[u32])) -> Result<()> {
        totals.iter().for_each(|total| take(self.total(plan, total.buffer)));
        Ok(())
    }

    fn write_total(&mut self, plan: usize, buffer: BufferId, words: &[u32]) -> Result<()> {
        self.total(plan, buffer).copy_from_slice(words);
        Ok(())
    }
}

impl Backend for CpuBackend {
    fn run(&mut self, plan: usize, minibatch: Minibatch, table: &mut Table) -> Result<()> {
        self.run_phases(plan, usize::from(self.set_up == Some(plan))..usize::MAX, minibatch, table);
        self.set_up = self.setups[plan].then_some(plan);
        Ok(())
    }

    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        ranges.iter().for_each(|range| values.extend_from_slice(&self.state.values()[range.clone()]));
        Ok(())
    }

    fn write(&mut self, offset: usize, values: &[f32]) -> Result<()> {
        self.state.values()[offset..][..values.len()].copy_from_slice(values);
        self.set_up = None;
        Ok(())
    }

    fn upload(&mut self, _: &Table, _: &[Column]) -> Result<()> {
        Ok(())
    }

    fn load(&mut self, staged: &Staged, table: &mut Table) -> Result<()> {
        table.paste(&staged.table, 0);
        Ok(())
    }

    fn download(&mut self, _: &mut Table, _: &[Column]) -> Result<()> {
        Ok(())
    }

    fn dispatches(&self, plan: usize) -> usize {
        self.plans[plan].0.steps().count()
    }
}
