//! Decides which batched phases run slice by slice in workgroup memory, and lays out that memory.
//!
//! A *slice* is a few of the minibatch's sequences, and the *tile* is the workgroup memory that holds its batched
//! values. [`slices`](super::slices) writes the kernel.

use std::collections::BTreeSet;

use super::chain::SMALL;
use super::launch::TILE;
use super::{Gpu, product};
use crate::compile::{Arena, BufferId, Instr, Line, Phase, Place, Plan, Step};
use crate::op::{Op, Window};
use crate::shape::{Lead, Size};

/// The sizes of a slice that are tried, in sequences. A product's thread takes four rows.
const SEQUENCES: [usize; 3] = [16, 8, 4];
/// The most weights in a layer. Each slice reads them all again, so a larger layer gains more from `product.wgsl`.
const MAX_WEIGHTS: usize = 128 * 128;
/// The most values in all totals of a phase. Each workgroup writes a part of that size.
const MAX_TOTALS: usize = 1 << 16;
/// The most workgroups among which the slices are dealt out, if there are totals.
const MAX_PARTS: usize = 256;
/// The most steps in a phase, which bounds the time to compile its shader.
const MAX_STEPS: usize = 128;
/// The most values outside the batch that each workgroup computes for itself.
const MAX_REPEATED: usize = 256;

/// A plan whose first phase has become the start of the second, if it computes only a few values for that one, such as a
/// normaliser's scales. Each workgroup then computes them again, which saves a dispatch.
pub(super) fn with_short_start_merged(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    if let [first @ Phase { batched: false, .. }, second @ Phase { batched: true, .. }, rest @ ..] =
        &mut plan.phases[..]
    {
        let has_effect = |line: &Line| matches!(line.instr, Instr::Assign(..) | Instr::Write(..));
        let is_pure = |step: &Step| matches!(step, Step::Fused(kernel) if !kernel.lines.iter().any(has_effect));
        let made = BTreeSet::from_iter(made_outside_batch(&first.steps));
        let later = rest.iter().flat_map(|phase| &phase.steps).flat_map(Step::buffers);
        let outlasts = later.chain(plan.commits.iter().map(|&(id, _)| id)).any(|id| made.contains(&id));
        let values: usize = made.iter().map(|&id| plan.buffers[id].width).sum();
        if first.steps.iter().all(is_pure) && !outlasts && values <= MAX_REPEATED {
            second.steps.splice(..0, first.steps.drain(..));
        }
    }
    plan
}

/// The buffers that the fused kernels among these steps compute outside the batch.
fn made_outside_batch(steps: &[Step]) -> impl Iterator<Item = BufferId> {
    let lines = steps.iter().flat_map(|step| match step {
        Step::Fused(kernel) if kernel.domain.lead == Lead::None => &kernel.lines[..],
        _ => &[],
    });
    lines.filter_map(|line| Some(line.store.as_ref()?.0))
}

/// How one phase runs in slices.
pub(super) struct Slicing {
    /// A plan of that phase alone, whose size is that of a slice.
    pub plan: Plan,
    /// The place in the tile of each batched buffer that the phase uses, and of each that a workgroup computes for itself.
    pub inside: Vec<Option<Place>>,
    /// The number of words in the tile.
    pub room: usize,
    /// The batched buffers that an earlier phase has computed.
    pub imports: BTreeSet<BufferId>,
    /// The batched buffers that this phase computes for a later one.
    pub exports: BTreeSet<BufferId>,
    /// The number of workgroups. Each has its own part of every total.
    pub parts: usize,
    /// The number of values in all totals.
    totals: usize,
}

impl Slicing {
    /// How a plan's phase can run in slices, if it fits and if that saves dispatches. All parts of its totals will fit
    /// in `parts_room` words.
    pub fn of(plan: &Plan, index: usize, gpu: &Gpu, parts_room: usize) -> Option<Self> {
        let Phase { batched, ref steps } = plan.phases[index];
        let is_batched = |buffer: &BufferId| plan.buffers[*buffer].lead != Lead::None;
        let totals: usize = steps.iter().filter_map(Step::total).map(|total| plan.buffers[total].width).sum();
        let is_allowed = gpu.variants.fusion && batched && (2..=MAX_STEPS).contains(&steps.len());
        if !is_allowed || totals > MAX_TOTALS.min(parts_room) || !steps.iter().all(|step| fits(step, is_batched, gpu)) {
            return None;
        }
        let own = steps.iter().flat_map(Step::buffers).filter(is_batched);
        let own = BTreeSet::from_iter(own.chain(made_outside_batch(steps)));
        let len = |size: Size, id: BufferId| plan.buffers[id].width.saturating_mul(size.rows(plan.buffers[id].lead));
        // A small phase without products can join a chain with its neighbours, which saves more.
        let has_product = steps.iter().any(|step| matches!(step, Step::Single { op: Op::Product(..), .. }));
        if !has_product && plan.size.rows(Lead::Steps) <= SMALL && own.iter().all(|&id| len(plan.size, id) <= SMALL) {
            return None;
        }
        let shared = |phases: &[Phase]| -> BTreeSet<_> {
            phases.iter().flat_map(|phase| &phase.steps).flat_map(Step::buffers).filter(|id| own.contains(id)).collect()
        };
        let imports = shared(&plan.phases[..index]);
        let exports = &shared(&plan.phases[index + 1..]) - &imports;
        let most = gpu.limits.workgroup_words;
        let (slice, places, room) = SEQUENCES.into_iter().find_map(|batch| {
            let size = Size { batch, ..plan.size };
            own.iter().all(|&id| len(size, id) <= most).then_some(())?;
            let slice = Plan { size, phases: vec![plan.phases[index].clone()], commits: Vec::new(), ..plan.clone() };
            let (mut arena, mut places) = (Arena::new(most, 1), vec![Place::default(); plan.buffers.len()]);
            arena.place(&slice, |id| own.contains(&id).then(|| len(size, id)), &mut places);
            let [room] = arena.used[..] else { return None };
            Some((slice, places, room))
        })?;
        let inside = |(id, place): (usize, Place)| own.contains(&id).then_some(TILE.after(place.offset));
        let slices = plan.size.batch.div_ceil(slice.size.batch);
        let parts = parts_room.checked_div(totals).map_or(slices, |most| slices.min(most).min(MAX_PARTS));
        let inside = places.into_iter().enumerate().map(inside).collect();
        Some(Self { plan: slice, inside, room, imports, exports, parts, totals })
    }

    pub fn steps(&self) -> &[Step] {
        &self.plan.phases[0].steps
    }

    /// The number of words in all parts of the totals.
    pub fn parts_len(&self) -> usize {
        self.parts * self.totals
    }

    /// The buffers that the kernel uses outside the tile. Workgroups are at different steps at the same time, so none of
    /// these may share memory with another.
    pub fn outside(&self) -> Vec<BufferId> {
        let unbatched = self.steps().iter().flat_map(Step::buffers).filter(|&id| self.inside[id].is_none());
        unbatched.chain(self.imports.iter().chain(&self.exports).copied()).collect()
    }
}

/// Whether a step can run on a slice: it must be a fused kernel, or compute batched values or a total of them.
fn fits(step: &Step, is_batched: impl Fn(&BufferId) -> bool, gpu: &Gpu) -> bool {
    match step {
        Step::Fused(_) => true,
        Step::Copy(pairs) => pairs.iter().flatten().all(is_batched),
        Step::Loop { .. } | Step::Single { op: Op::ScatterTotal(_), .. } => false,
        Step::Single { op, args, out } => {
            let is_small_and_dense = |window: Window| {
                let Window { inputs, outputs, kernel, stride, padding, .. } = window;
                [kernel, stride, padding] == [[1; 2], [1; 2], [0; 2]]
                    && inputs * outputs <= MAX_WEIGHTS
                    && !product::is_rounded(window, gpu.variants)
            };
            (if op.is_total() { args.iter().all(is_batched) } else { is_batched(out) })
                && !matches!(*op, Op::Product(_, window, _) if !is_small_and_dense(window))
        }
    }
}
