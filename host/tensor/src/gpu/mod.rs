//! The wgpu back end.
//!
//! All memory is a few *pages*, large storage buffers in one bind group, so a dispatch costs only a pipeline and an
//! offset. Dispatches and uploads are recorded until something is read back, or until they add up to about as much work
//! as a driver's watchdog allows.
//!
//! [`heap`] places the buffers, [`launch`] writes each step's shader, [`pipelines`] compiles the shaders, and
//! [`stream`] sends the commands and data. [`slices`] and [`chain`] put many steps in one dispatch, and [`ring`] keeps
//! the results of a program that runs again and again. A *word* is 32 bits.

mod adapter;
mod chain;
mod counts;
mod fused;
mod heap;
mod launch;
mod memory;
mod memory_order;
mod pipelines;
mod product;
mod reduce;
mod ring;
mod simple;
mod slices;
mod slicing;
mod staging;
mod stream;
mod threads;
mod transfer;
mod tuning;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

pub use adapter::{AdapterInfo, Gpu, GpuLimits, Variants, adapters};
pub use counts::GpuCounts;
pub use memory::Budget;
pub(crate) use ring::Ring;
pub use ring::{KeySeries, Wiring};
pub(crate) use staging::StagedColumns;
pub use tuning::Tiles;
use wgpu::BufferUsages as Usage;

use self::heap::Heap;
use self::memory::Buffer;
use self::pipelines::Pipelines;
use self::stream::{Address, Stream};
use crate::backend::{Backend, Minibatch, PhasedBackend, Total};
use crate::compile::{BufferId, Place, Plan};
use crate::error::Result;
use crate::graph::Graph;
use crate::staged::Staged;
use crate::table::{Column, Table};

/// The words that an outgoing transfer has beyond one batch, for the minibatch descriptions and live options of a
/// submit.
const SPARE_WORDS: usize = 4096;

/// Which read-back has been requested from the device and not yet received.
#[derive(PartialEq)]
enum Awaited {
    Nothing,
    Columns,
    State,
}

/// Runs plans on one wgpu device.
pub(crate) struct GpuBackend {
    stream: Stream,
    heap: Heap,
    pages: Vec<Buffer>,
    pipelines: Pipelines,
    awaited: Awaited,
    /// State that `read_behind` requested, and that has been received but not yet given to the caller.
    arrived: Vec<f32>,
}

/// The number of words that a table takes in a transfer.
fn transfer_len(table: &Table) -> usize {
    table.columns().map(|(column, _)| table.words(column).len().next_multiple_of(2)).sum()
}

fn address(pages: &[Buffer], place: Place) -> Address<'_> {
    (&pages[place.page], place.offset)
}

impl GpuBackend {
    /// Only a back end that `stops` between phases may be used as a [`PhasedBackend`].
    pub fn new(gpu: Arc<Gpu>, graph: &Graph, plans: &[Plan], table: &Table, stops: bool) -> Result<Self> {
        let plans = &Vec::from_iter(plans.iter().map(slicing::with_short_start_merged));
        let heap = Heap::new(graph, plans, table, &gpu)?;
        let page = |&words: &usize| gpu.buffer(words, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let pages = heap.pages.iter().map(page).collect::<Result<Vec<_>>>()?;
        let words = transfer_len(table).max(graph.state_len());
        let stream = Stream::new(gpu.clone(), &[words + SPARE_WORDS; 2], words)?;
        let pipelines = Pipelines::new(&gpu, plans, table, &heap, &pages, stops)?;
        gpu.check()?;
        Ok(Self { stream, heap, pages, pipelines, awaited: Awaited::Nothing, arrived: Vec::new() })
    }

    fn send(&mut self, place: Place, words: &[u32]) -> Result<()> {
        self.stream.send(address(&self.pages, place), words).map(drop)
    }

    /// Starts reading runs of words back, each given by its place and length, after receiving any earlier request.
    fn request(&mut self, runs: &[(Place, usize)], take: &mut dyn FnMut(&[u32])) -> Result<()> {
        self.receive_state()?;
        self.stream.request(runs.iter().map(|&(place, len)| (address(&self.pages, place), len)), take)
    }

    /// Reads runs of words back and waits, passing them to `take` in order.
    fn fetch(&mut self, runs: &[(Place, usize)], take: &mut dyn FnMut(&[u32])) -> Result<()> {
        self.request(runs, take)?;
        self.stream.receive(take)
    }

    /// Completes the outstanding read-back. State is kept in `arrived`; prefetched columns are discarded.
    fn receive_state(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.awaited, Awaited::Nothing) != Awaited::State {
            return self.stream.receive(&mut |_| ());
        }
        self.stream.receive(&mut |words| self.arrived.extend_from_slice(bytemuck::cast_slice(words)))
    }

    fn state_runs(&self, ranges: &[Range<usize>]) -> Vec<(Place, usize)> {
        ranges.iter().map(|range| (self.heap.state.after(range.start), range.len())).collect()
    }

    fn column_runs(&self, table: &Table, columns: &[Column]) -> Vec<(Place, usize)> {
        columns.iter().map(|&column| (self.heap.columns[column.0], table.words(column).len())).collect()
    }

    /// Records the dispatches of a range of a plan's phases, for one minibatch.
    fn dispatch(&mut self, plan: usize, phases: Range<usize>, minibatch: Minibatch) -> Result<()> {
        let Minibatch { noise, order, first_unit, shard, units, first_row } = minibatch;
        let ([a, b], [c, d]) = (noise.0, order.unwrap_or(noise).0);
        let words = [a, b, c, d, order.is_some().into(), first_unit, shard, units, first_row];
        self.stream.send((&self.pipelines.minibatch, 0), &words)?;
        self.pipelines.record(&mut self.stream, plan, phases)
    }
}

impl PhasedBackend for GpuBackend {
    fn run_phase(&mut self, plan: usize, phase: usize, minibatch: Minibatch, _: &mut Table) -> Result<()> {
        self.dispatch(plan, phase..phase + 1, minibatch)
    }

    fn flush(&mut self) -> Result<()> {
        self.stream.submit()
    }

    fn read_totals(&mut self, plan: usize, totals: &[Total], take: &mut dyn FnMut(&[u32])) -> Result<()> {
        let places = &self.heap.plans[plan].places;
        self.fetch(&Vec::from_iter(totals.iter().map(|total| (places[total.buffer], total.width))), take)
    }

    fn write_total(&mut self, plan: usize, buffer: BufferId, words: &[u32]) -> Result<()> {
        self.send(self.heap.plans[plan].places[buffer], words)
    }
}

impl Backend for GpuBackend {
    fn run(&mut self, plan: usize, minibatch: Minibatch, _: &mut Table) -> Result<()> {
        self.dispatch(plan, 0..self.pipelines.plans[plan].len(), minibatch)
    }

    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        self.fetch(&self.state_runs(ranges), &mut |words| values.extend_from_slice(bytemuck::cast_slice(words)))
    }

    fn read_behind(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<bool> {
        if !self.stream.can_hold(ranges.iter().map(Range::len).sum()) {
            return self.read(ranges, values).map(|()| false);
        }
        self.request(&self.state_runs(ranges), &mut |_| ())?;
        self.awaited = Awaited::State;
        values.append(&mut self.arrived);
        Ok(true)
    }

    fn catch_up(&mut self, values: &mut Vec<f32>) -> Result<()> {
        self.receive_state().map(|()| values.append(&mut self.arrived))
    }

    fn write(&mut self, offset: usize, values: &[f32]) -> Result<()> {
        self.send(self.heap.state.after(offset), bytemuck::cast_slice(values))
    }

    fn upload(&mut self, table: &Table, columns: &[Column]) -> Result<()> {
        let target = |column: Column| address(&self.pages, self.heap.columns[column.0]);
        self.stream.upload(columns.iter().map(|&column| (target(column), table.words(column))))
    }

    fn load(&mut self, staged: &Staged, _: &mut Table) -> Result<()> {
        if self.stream.has_work() {
            self.stream.submit()?;
        }
        let gpu = &self.stream.gpu;
        let mut encoder = gpu.encoder();
        let copies = staged.copies.iter().filter_map(|copy| (&**copy as &dyn Any).downcast_ref::<StagedColumns>());
        for (column, buffer) in copies.filter(|copy| Arc::ptr_eq(&copy.gpu, gpu)).flat_map(|copy| &copy.columns) {
            let place = self.heap.columns[column.0];
            encoder.copy_buffer_to_buffer(buffer, 0, &self.pages[place.page], place.offset as u64 * 4, buffer.size());
        }
        // The batch may change as soon as this returns, so the copy is queued now. It waits for nothing.
        gpu.submit(encoder.finish()).map(drop)
    }

    fn prefetch(&mut self, table: &Table, columns: &[Column]) -> Result<()> {
        let runs = self.column_runs(table, columns);
        if !self.stream.can_hold(runs.iter().map(|(_, len)| len).sum()) {
            return self.stream.submit();
        }
        self.request(&runs, &mut |_| ())?;
        self.awaited = Awaited::Columns;
        Ok(())
    }

    fn download(&mut self, table: &mut Table, columns: &[Column]) -> Result<()> {
        let (runs, mut index, mut filled) = (self.column_runs(table, columns), 0, 0);
        let mut take = |mut words: &[u32]| {
            while !words.is_empty() {
                let column = &mut table.words_mut(columns[index])[filled..];
                let len = column.len().min(words.len());
                column[..len].copy_from_slice(&words[..len]);
                (index, filled) = if len == column.len() { (index + 1, 0) } else { (index, filled + len) };
                words = &words[len..];
            }
        };
        if self.awaited != Awaited::Columns {
            return self.fetch(&runs, &mut take);
        }
        self.awaited = Awaited::Nothing;
        self.stream.receive(&mut take)
    }

    fn dispatches(&self, plan: usize) -> usize {
        self.pipelines.plans[plan].iter().map(Vec::len).sum()
    }
}
