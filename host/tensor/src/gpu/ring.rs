//! Keeps what a program writes in each of its runs on the device, and feeds it back to the program or on to a batch.
//!
//! A *ring* is a column's values for `depth` steps, each in a *slot*. After a step, one dispatch fills a slot of every
//! ring and prepares the inputs of the next step. Another dispatch draws windows of steps into another back end's table.

use std::ops::Range;
use std::sync::Arc;

use wgpu::BufferUsages as Usage;

use super::launch::Launch;
use super::memory::Buffer;
use super::pipelines::Pipelines;
use super::product::pair;
use super::stream::{Address, Stream};
use super::threads::{Threads, side_by_side};
use super::{Gpu, GpuBackend, SPARE_WORDS, address, transfer_len};
use crate::compile::{Arena, Place};
use crate::error::{Result, within};
use crate::random::Key;
use crate::table::{Column, ColumnSpec, Table};

/// The words that the host sends for each step, which say where it is stored and what its random numbers are.
const STEP_WORDS: usize = 12;
/// The fewest words in a transfer, so that a whole ring can be saved or restored in few of them.
const BULK_WORDS: usize = 1 << 16;
/// The indices of the two dispatches among the ring's pipelines.
const KEEP: usize = 0;
const DRAW: usize = 1;

/// What becomes of the columns that a resident program writes. Each pair has that column first.
#[derive(Debug, Clone)]
pub struct Wiring {
    /// The columns that become inputs of the next step.
    pub carried: Vec<[Column; 2]>,
    /// The columns that are kept for the last `depth` steps, each as a column of the batches that are drawn.
    pub kept: Vec<[Column; 2]>,
    /// The number of steps that are kept.
    pub depth: usize,
    /// The columns that go back to the host after every `steps` steps.
    pub reported: Vec<Column>,
    /// The number of steps in a report.
    pub steps: usize,
    /// The keys that the program is given.
    pub keys: KeySeries,
}

/// A series of keys for each row. A row's key with the number `n` is `root.at(row).at(n)`.
#[derive(Debug, Clone, Copy)]
pub struct KeySeries {
    /// The key that all others are derived from.
    pub root: Key,
    /// The input columns that hold the [operands](Key::operands) of each row's present key.
    pub operands: [Column; 2],
    /// A column of integers that the program writes. Where it is not zero, the row moves on to its next key.
    pub advance: Column,
}

/// Where the steps of one column are kept.
#[derive(Clone, Copy)]
struct Slots {
    start: Place,
    /// The words in a slot.
    stride: usize,
}

/// The rings of a back end's columns, and the kernels that fill them and draw from them.
pub(crate) struct Ring {
    /// The ring's own pages. Its kernels bind them after those of the back end that steps, and before the consumer's.
    pages: Vec<Buffer>,
    pipelines: Pipelines,
    /// Each column of a batch, with its ring.
    kept: Vec<(Column, Slots)>,
    reported: Vec<(Place, usize)>,
    counts: Place,
    windows: Place,
}

/// Hands out places in the ring's own pages.
struct Placer {
    arena: Arena,
    page_len: usize,
    first_page: usize,
}

impl Placer {
    fn take(&mut self, words: usize, what: &str) -> Result<Place> {
        within(words.saturating_mul(4), self.page_len * 4, || format!("on this GPU, the size in bytes of {what}"))?;
        let Place { page, offset } = self.arena.take(words);
        Ok(Place { page: self.first_page + page, offset })
    }

    fn slots(&mut self, spec: &ColumnSpec, rows: usize, depth: usize) -> Result<Slots> {
        let stride = (spec.row_bytes() * rows).div_ceil(4);
        Ok(Slots { start: self.take(stride.saturating_mul(depth), &format!("all steps of `{}`", spec.name))?, stride })
    }
}

impl Ring {
    /// Makes the rings for a back end whose table has one step, and widens that back end's transfers to hold a report.
    /// `spec` describes the graph's columns, and `batch` is the table of `consumer`.
    pub fn new<'a>(
        (stepping, rows): (&mut GpuBackend, &Table),
        (consumer, batch): (&GpuBackend, &Table),
        wiring: &Wiring,
        spec: impl Fn(Column) -> &'a ColumnSpec,
    ) -> Result<Self> {
        let (gpu, count) = (stepping.stream.gpu.clone(), rows.batch());
        let page_len = gpu.limits.page_bytes / 4;
        let mut placer = Placer { arena: Arena::new(page_len, 1), page_len, first_page: stepping.pages.len() };
        let (counts, windows) = (placer.take(2 * count, "the keys")?, placer.take(2 * batch.batch(), "the windows")?);
        let place = |column: Column| stepping.heap.columns[column.0];
        let keep = |source, target, slots, slot| keep_kernel(place(source), spec(target), count, slots, slot);

        let mut keeping = vec![keys_kernel(&wiring.keys, place, counts, count)];
        for &[source, target] in wiring.carried.iter().filter(|[_, target]| rows.has(*target)) {
            keeping.push(keep(source, target, Slots { start: place(target), stride: 0 }, "0u"));
        }
        let (mut kept, mut reported) = (Vec::new(), Vec::new());
        for &[source, target] in &wiring.kept {
            let slots = placer.slots(spec(target), count, wiring.depth)?;
            keeping.push(keep(source, target, slots, "minibatch.noise.x"));
            kept.push((target, slots));
        }
        for &column in &wiring.reported {
            let slots = placer.slots(spec(column), count, wiring.steps)?;
            keeping.push(keep(column, column, slots, "minibatch.noise.y"));
            reported.push((slots.start, slots.stride * wiring.steps));
        }

        let first_page = placer.first_page + placer.arena.used.len();
        let draw = |&(column, slots): &(Column, Slots)| {
            let Place { page, offset } = consumer.heap.columns[column.0];
            let target = Place { page: first_page + page, offset };
            draw_kernel(slots, wiring.depth, windows, target, spec(column), batch)
        };
        let drawing = Vec::from_iter(kept.iter().filter(|(column, _)| batch.has(*column)).map(draw));

        within(first_page + consumer.pages.len(), gpu.limits.pages, || "on this GPU, the number of bindings".into())?;
        let own = |&words: &usize| gpu.buffer(words, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let pages = placer.arena.used.iter().map(own).collect::<Result<Vec<_>>>()?;
        let bound = Vec::from_iter(stepping.pages.iter().chain(&pages).chain(&consumer.pages));
        let launch = |stage: &Vec<Threads>| -> Vec<Vec<Launch>> {
            vec![Vec::from_iter((!stage.is_empty()).then(|| side_by_side(stage)))]
        };
        let pipelines = Pipelines::of_launches(&gpu, &[launch(&keeping), launch(&drawing)], &bound)?;

        let sent = transfer_len(rows) + SPARE_WORDS + STEP_WORDS * wiring.steps;
        let received = reported.iter().map(|(_, len)| len).sum::<usize>().max(BULK_WORDS);
        stepping.stream = Stream::new(gpu.clone(), &[sent.max(BULK_WORDS); 2], received)?;
        gpu.check()?;
        // From here on, only the ring's own pages are addressed through its places.
        let own = |Place { page, offset }| Place { page: page - placer.first_page, offset };
        kept.iter_mut().for_each(|(_, slots)| slots.start = own(slots.start));
        reported.iter_mut().for_each(|(start, _)| *start = own(*start));
        Ok(Self { pages, pipelines, kept, reported, counts: own(counts), windows: own(windows) })
    }

    fn address(&self, place: Place) -> Address<'_> {
        address(&self.pages, place)
    }

    /// Sets the number of each row's present key.
    pub fn set_counts(&self, stepping: &mut GpuBackend, counts: &[u64]) -> Result<()> {
        stepping.stream.send(self.address(self.counts), bytemuck::cast_slice(counts)).map(drop)
    }

    /// Stores the step that has just been recorded in a slot of the kept columns and a slot of the reported ones.
    pub fn keep(&self, stepping: &mut GpuBackend, slots: [usize; 2]) -> Result<()> {
        stepping.stream.send((&self.pipelines.minibatch, 0), &slots.map(|slot| slot as u32))?;
        self.pipelines.record(&mut stepping.stream, KEEP, 0..1)
    }

    /// Submits the steps, and starts to read the reported columns back. If they do not fit in one transfer, the first
    /// pieces go to `take` at once.
    pub fn request_report(&self, stepping: &mut GpuBackend, take: &mut dyn FnMut(&[u32])) -> Result<()> {
        stepping.stream.request(self.reported.iter().map(|&(start, len)| (self.address(start), len)), take)
    }

    /// Waits for the rest of the report that was last requested, if that has not been received yet.
    pub fn receive_report(&self, stepping: &mut GpuBackend, take: &mut dyn FnMut(&[u32])) -> Result<()> {
        stepping.stream.receive(take)
    }

    /// Records the filling of the consumer's table. Each window has the slot of its first step, and its row.
    pub fn draw(&self, consumer: &mut GpuBackend, windows: &[[u32; 2]]) -> Result<()> {
        consumer.stream.send(self.address(self.windows), windows.as_flattened())?;
        self.pipelines.record(&mut consumer.stream, DRAW, 0..1)
    }

    /// Copies consecutive slots of the kept columns into a table, which has a step for each.
    pub fn read(&self, stepping: &mut GpuBackend, first: usize, table: &mut Table) -> Result<()> {
        let (mut words, steps) = (Vec::new(), table.time());
        let runs =
            self.kept.iter().map(|(_, own)| (self.address(own.start.after(first * own.stride)), steps * own.stride));
        stepping.stream.request(runs, &mut |piece| words.extend_from_slice(piece))?;
        stepping.stream.receive(&mut |piece| words.extend_from_slice(piece))?;
        let mut rest = &words[..];
        for &(column, Slots { stride, .. }) in &self.kept {
            let values = table.values_mut::<u8>(column);
            for step in values.chunks_exact_mut((values.len() / steps).max(1)) {
                let slot: &[u8] = bytemuck::cast_slice(rest.split_off(..stride).unwrap_or_default());
                step.copy_from_slice(&slot[..step.len()]);
            }
        }
        Ok(())
    }

    /// Overwrites consecutive slots of the kept columns with the steps of a table.
    pub fn write(&self, stepping: &mut GpuBackend, first: usize, table: &Table) -> Result<()> {
        for &(column, Slots { start, stride }) in &self.kept {
            let (values, mut words) = (table.values::<u8>(column), vec![0u32; stride * table.time()]);
            for (slot, step) in words.chunks_exact_mut(stride).zip(values.chunks_exact(values.len() / table.time())) {
                bytemuck::cast_slice_mut(slot)[..step.len()].copy_from_slice(step);
            }
            stepping.stream.send(self.address(start.after(first * stride)), &words)?;
        }
        Ok(())
    }
}

impl GpuBackend {
    /// The device.
    pub(crate) fn gpu(&self) -> &Arc<Gpu> {
        &self.stream.gpu
    }

    /// Overwrites a column with the host's copy. It is meant for a few words, and does not count as a batch's upload.
    pub(crate) fn send_column(&mut self, table: &Table, column: Column) -> Result<()> {
        self.send(self.heap.columns[column.0], table.words(column))
    }

    /// Records copies of these ranges of another back end's state, on the same device, into this one's.
    pub(crate) fn copy_state(&mut self, other: &Self, ranges: &[Range<usize>]) {
        for range in ranges {
            let (source, from) = address(&other.pages, other.heap.state.after(range.start));
            let (target, to) = address(&self.pages, self.heap.state.after(range.start));
            let [from, to, len] = [from, to, range.len()].map(|words| words as u64 * 4);
            self.stream.encoder().copy_buffer_to_buffer(source, from, target, to, len);
        }
    }
}

/// The kernel that copies `rows` rows of a column into a slot, whose number is the WGSL expression `slot`.
fn keep_kernel(source: Place, target: &ColumnSpec, rows: usize, slots: Slots, slot: &str) -> Threads {
    let (len, packed) = (target.width() * rows, 4 / target.dtype.bytes());
    let places = [("source", source), ("target", slots.start)];
    let numbers = [("len", len), ("packed", packed), ("stride", slots.stride)];
    let template = include_str!("../../../../shaders/ring_keep.wgsl");
    Threads::new(template, len.div_ceil(packed), &places, &numbers, &[("slot", slot)]).looping(packed)
}

/// The kernel that fills a column of `batch`, which lies at `target`, from a ring.
fn draw_kernel(slots: Slots, depth: usize, windows: Place, target: Place, spec: &ColumnSpec, batch: &Table) -> Threads {
    let (len, packed) = (spec.width() * batch.time() * batch.batch(), 4 / spec.dtype.bytes());
    let places = [("source", slots.start), ("target", target), ("windows", windows)];
    let sizes = [("len", len), ("packed", packed), ("width", spec.width()), ("batch", batch.batch())];
    let numbers = [&sizes[..], &[("depth", depth), ("stride", slots.stride)]].concat();
    let template = include_str!("../../../../shaders/ring_draw.wgsl");
    Threads::new(template, len.div_ceil(packed), &places, &numbers, &[]).looping(packed)
}

/// The kernel that moves rows on to their next keys.
fn keys_kernel(keys: &KeySeries, place: impl Fn(Column) -> Place, counts: Place, rows: usize) -> Threads {
    let [whole, fraction] = keys.operands.map(&place);
    let places = [("advance", place(keys.advance)), ("counts", counts), ("whole", whole), ("fraction", fraction)];
    let root = pair(keys.root.0.map(|word| word as usize));
    Threads::new(include_str!("../../../../shaders/ring_keys.wgsl"), rows, &places, &[], &[("root", &root)])
}
