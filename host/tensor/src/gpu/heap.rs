//! Places the state, the table and every plan's buffers in pages of device memory.

use super::adapter::{Gpu, GpuLimits};
use super::product::Matrices;
use super::reduce::MAX_PARTS;
use super::simple::copies;
use super::slicing::Slicing;
use crate::compile::{Arena, Place, Plan, Step};
use crate::error::{Result, within};
use crate::graph::Graph;
use crate::op::Op;
use crate::table::Table;

const ALIGNMENT: usize = 16;
/// The most words of partial weight gradients that are collected before a reduction adds them, unless one gradient
/// needs more.
const WAITING_PARTS: usize = 4 << 20;

/// Where everything that a GPU back end holds lies in its pages.
pub(super) struct Heap {
    /// The number of words in each page.
    pub pages: Vec<usize>,
    pub state: Place,
    pub columns: Vec<Place>,
    /// Each plan's working memory. Plans never run at once, so their memory overlaps.
    pub plans: Vec<PlanMemory>,
}

/// The working memory of one plan.
pub(super) struct PlanMemory {
    /// The place of each of the plan's buffers.
    pub places: Vec<Place>,
    /// The place and length of the room for partial sums.
    pub parts: (Place, usize),
    /// For each phase, how it runs in slices, if it does.
    pub slicings: Vec<Option<Slicing>>,
}

impl Heap {
    pub fn new(graph: &Graph, plans: &[Plan], table: &Table, gpu: &Gpu) -> Result<Self> {
        let limits = gpu.limits;
        let page_len = limits.page_bytes / 4 / ALIGNMENT * ALIGNMENT;
        let fits = |words: usize, what: &dyn Fn() -> String| {
            within(words.saturating_mul(4), page_len * 4, || format!("on this GPU, the size in bytes of {}", what()))
                .map(|()| words.max(1))
        };
        let mut lasting = Arena::new(page_len, ALIGNMENT);
        let state = lasting.take(fits(graph.state_len(), &|| "all variables together".into())?);
        let mut columns = vec![Place::default(); table.formats().len()];
        for (column, spec) in table.columns() {
            columns[column.0] = lasting
                .take(fits(table.values::<u8>(column).len().div_ceil(4), &|| format!("the column `{}`", spec.name))?);
        }
        let mut heap = Self { pages: lasting.used.clone(), state, columns, plans: Vec::new() };
        for plan in plans {
            let len = |id: usize| plan.buffers[id].width.saturating_mul(plan.size.rows(plan.buffers[id].lead));
            for (id, buffer) in plan.buffers.iter().enumerate() {
                fits(len(id), &|| {
                    format!("{} rows of {} values in `{}`", plan.size.rows(buffer.lead), buffer.width, plan.name)
                })?;
            }
            let mut arena = lasting.clone();
            let slicing = |phase| Slicing::of(plan, phase, gpu, WAITING_PARTS.min(page_len));
            let slicings = Vec::from_iter((0..plan.phases.len()).map(slicing));
            let room =
                slicings.iter().flatten().map(Slicing::parts_len).fold(parts_len(plan, limits, page_len), usize::max);
            let room = fits(room, &|| format!("the partial sums of a product in `{}`", plan.name))?;
            let parts = (arena.take(room), room);
            let in_state = |offset| state.after(offset);
            let mut places: Vec<_> =
                plan.buffers.iter().map(|buffer| buffer.state.map(in_state).unwrap_or_default()).collect();
            let lasting = |phase: usize| slicings[phase].as_ref().map(Slicing::outside).unwrap_or_default();
            arena.place_lasting(plan, lasting, |id| plan.buffers[id].state.is_none().then(|| len(id)), &mut places);
            heap.pages.resize(heap.pages.len().max(arena.used.len()), 0);
            heap.pages.iter_mut().zip(&arena.used).for_each(|(page, &used)| *page = used.max(*page));
            heap.plans.push(PlanMemory { places, parts, slicings });
            let memory = || format!("on this GPU, the memory of `{}`", plan.name);
            within(arena.used.len(), limits.pages, || {
                format!("{}, in bindings of {} bytes,", memory(), limits.page_bytes)
            })?;
            within(heap.pages.iter().sum::<usize>() * 4, graph.limits.bytes, || format!("{} in bytes", memory()))?;
        }
        Ok(heap)
    }
}

/// The number of words that a plan needs for partial sums.
fn parts_len(plan: &Plan, limits: GpuLimits, page_len: usize) -> usize {
    let of_step = |step: &Step| match *step {
        Step::Single { op: Op::Product(product, window, epilogue), ref args, .. } => {
            let rows = plan.size.rows(plan.buffers[args[0]].lead);
            Matrices::new((product, window, epilogue), rows, plan.pools_rows, limits)
                .parts()
                .map_or(0, |parts| parts.width())
        }
        Step::Single { op: Op::ScatterTotal(lookup), ref args, .. } => {
            match copies(lookup, plan.size.rows(plan.buffers[args[0]].lead), page_len) {
                1 => 0,
                copies => copies * lookup.axis.width(),
            }
        }
        Step::Single { op: Op::Reduce(..), .. } => MAX_PARTS,
        _ => 0,
    };
    let lens = || plan.steps().map(of_step);
    lens().fold(0, usize::saturating_add).min(WAITING_PARTS.min(page_len)).max(lens().max().unwrap_or(0))
}
