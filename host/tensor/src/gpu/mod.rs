//! The wgpu back end.
//!
//! All memory is a few pages in one bind group, so a dispatch costs only a pipeline and two offsets. Dispatches are
//! recorded until something is read back, or until they add up to about as much as a driver's watchdog allows.

mod adapter;
mod fused;

mod heap;
mod launch;
mod memory;
mod parked;
mod pipelines;

use std::ops::Range;
use std::sync::{Arc, mpsc};

pub use adapter::{AdapterInfo, Gpu, GpuLimits, adapters};

pub use memory::Budget;
pub(crate) use parked::Parked;
use wgpu::BufferUsages as Usage;

use self::adapter::DEADLINE;
use self::heap::Heap;
use self::memory::Buffer;
use self::pipelines::{MINIBATCH_SLOTS, Pipelines, SLOT_BYTES};
use crate::compile::{BufferId, Place, Plan};
use crate::engine::{Backend, Minibatch};
use crate::error::Result;
use crate::graph::Graph;
use crate::group::{Member, Total};
use crate::staged::Staged;
use crate::table::{Column, Table};

/// The arithmetic in one submit: about 100 ms of a modest integrated GPU.
const SUBMIT_WORK: usize = 10_000_000_000;
/// What a dispatch costs however small it is, in the same unit.
const DISPATCH_WORK: usize = 2_000_000;

/// The words of the staging buffer that are being mapped, and where the outcome arrives.
type Mapping = (usize, mpsc::Receiver<std::result::Result<(), wgpu::BufferAsyncError>>);

pub(crate) struct GpuBackend {
    gpu: Arc<Gpu>,
    heap: Heap,
    pages: Vec<Buffer>,
    pipelines: Pipelines,
    staging: Buffer,
    prefetched: Option<Mapping>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The minibatches that the unsubmitted dispatches refer to.
    slots: Vec<[u32; SLOT_BYTES / 4]>,
    work: usize,
    previous: Option<wgpu::SubmissionIndex>,
}

impl GpuBackend {
    pub fn new(gpu: Arc<Gpu>, graph: &Graph, plans: &[Plan], table: &Table) -> Result<Self> {
        let heap = Heap::new(graph, plans, table, gpu.limits)?;
        let page = |&words: &usize| gpu.buffer(words, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let pages = heap.pages.iter().map(page).collect::<Result<Vec<_>>>()?;
        let table_words: usize = table.columns().map(|(column, _)| table.values::<u8>(column).len().div_ceil(4)).sum();
        let staged_words = graph.state_len().max(table_words.min(1 << 20)).max(1);
        let staging = gpu.buffer(staged_words, Usage::MAP_READ | Usage::COPY_DST)?;
        let pipelines = Pipelines::new(&gpu, plans, table, &heap, &pages)?;
        gpu.check()?;
        Ok(Self {
            gpu,
            heap,
            pages,
            pipelines,
            staging,
            prefetched: None,
            encoder: None,
            slots: Vec::new(),
            work: 0,
            previous: None,
        })
    }

    fn encoder<'a>(gpu: &Gpu, encoder: &'a mut Option<wgpu::CommandEncoder>) -> &'a mut wgpu::CommandEncoder {
        encoder.get_or_insert_with(|| gpu.device.create_command_encoder(&Default::default()))
    }

    /// Submits what has been recorded. It first waits for the submit before, so that work cannot pile up.
    fn submit(&mut self) -> Result<()> {
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        let commands = encoder.finish();
        self.wait()?;
        self.gpu.queue.write_buffer(&self.pipelines.minibatches, 0, bytemuck::cast_slice(&self.slots));
        self.previous = Some(self.gpu.submit(Some(commands))?);
        self.work = 0;
        Ok(())
    }

    fn submit_all(&mut self) -> Result<()> {
        self.submit()?;
        self.slots.clear();
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.previous.take().map_or(Ok(()), |index| self.gpu.wait(index))
    }

    fn send(&mut self, place: Place, words: &[u32]) -> Result<()> {
        self.submit_all()?;
        self.gpu.queue.write_buffer(&self.pages[place.page], place.offset as u64 * 4, bytemuck::cast_slice(words));
        Ok(())
    }

    /// Reads runs of words, one after another, in as few round trips as the staging buffer allows.
    fn fetch(&mut self, runs: impl Iterator<Item = (Place, usize)>, words: &mut impl FnMut(&[u32])) -> Result<()> {
        let (room, mut staged) = (self.staging.size() as usize / 4, 0);
        for (mut place, mut len) in runs {
            while len > 0 {
                let part = len.min(room - staged);
                self.stage(place, staged, part);
                (place.offset, len, staged) = (place.offset + part, len - part, staged + part);
                if staged == room {
                    self.map(std::mem::take(&mut staged)).and_then(|mapping| self.collect(mapping, words))?;
                }
            }
        }
        if staged == 0 { Ok(()) } else { self.map(staged).and_then(|mapping| self.collect(mapping, words)) }
    }

    fn stage(&mut self, place: Place, offset: usize, len: usize) {
        let [from, to, size] = [place.offset, offset, len].map(|words| words as u64 * 4);
        let encoder = Self::encoder(&self.gpu, &mut self.encoder);
        encoder.copy_buffer_to_buffer(&self.pages[place.page], from, &self.staging, to, size);
    }

    fn map(&mut self, staged: usize) -> Result<Mapping> {
        self.submit_all()?;
        let (sender, mapped) = mpsc::sync_channel(1);
        self.staging.map_async(wgpu::MapMode::Read, 0..staged as u64 * 4, move |result| _ = sender.send(result));
        Ok((staged, mapped))
    }

    fn collect(&mut self, (staged, mapped): Mapping, words: &mut impl FnMut(&[u32])) -> Result<()> {
        self.wait()?;
        mapped.recv_timeout(DEADLINE).map_err(|error| self.gpu.error(error))?.map_err(|error| self.gpu.error(error))?;
        let view = self.staging.get_mapped_range(0..staged as u64 * 4).map_err(|error| self.gpu.error(error))?;
        words(bytemuck::cast_slice(&view));
        drop(view);
        self.staging.unmap();
        Ok(())
    }

    fn place(&self, plan: usize, buffer: BufferId) -> Place {
        self.heap.plans[plan].0[buffer]
    }

    fn in_state(&self, offset: usize) -> Place {
        Place { offset: self.heap.state.offset + offset, ..self.heap.state }
    }

    /// Records some of a plan's phases.
    fn dispatch(&mut self, plan: usize, phases: Range<usize>, minibatch: Minibatch) -> Result<()> {
        if self.slots.len() == MINIBATCH_SLOTS {
            self.submit_all()?;
        }
        let Minibatch { noise, order, first_unit, units, first_row } = minibatch;
        let (slot_offset, mut slot, key) =
            ((self.slots.len() * SLOT_BYTES) as u32, [0; SLOT_BYTES / 4], order.unwrap_or(noise));
        slot[..8].copy_from_slice(&[
            noise.0[0],
            noise.0[1],
            key.0[0],
            key.0[1],
            order.is_some().into(),
            first_unit,
            units,
            first_row,
        ]);
        self.slots.push(slot);

        let all = self.pipelines.plans[plan][phases.clone()].iter().map(Vec::len).sum();
        let mut done = 0;
        while done < all {
            let mut pass = Self::encoder(&self.gpu, &mut self.encoder).begin_compute_pass(&Default::default());
            for dispatch in self.pipelines.plans[plan][phases.clone()].iter().flatten().skip(done) {
                pass.set_pipeline(&dispatch.pipeline);
                pass.set_bind_group(0, &self.pipelines.bind_group, &[slot_offset, dispatch.arguments]);
                pass.dispatch_workgroups(dispatch.workgroups[0], dispatch.workgroups[1], 1);
                (done, self.work) = (done + 1, self.work + dispatch.work + DISPATCH_WORK);
                if self.work >= SUBMIT_WORK {
                    break;
                }
            }
            drop(pass);
            if self.work >= SUBMIT_WORK {
                self.submit()?;
            }
        }
        Ok(())
    }
}

impl Member for GpuBackend {
    fn run_phase(&mut self, plan: usize, phase: usize, minibatch: Minibatch, _: &mut Table) -> Result<()> {
        self.dispatch(plan, phase..phase + 1, minibatch)
    }

    fn flush(&mut self) -> Result<()> {
        self.submit_all()
    }

    fn read_totals(&mut self, plan: usize, totals: &[Total], mut take: &mut dyn FnMut(&[u32])) -> Result<()> {
        let runs: Vec<_> = totals.iter().map(|total| (self.place(plan, total.buffer), total.width)).collect();
        self.fetch(runs.into_iter(), &mut take)
    }

    fn write_total(&mut self, plan: usize, buffer: BufferId, words: &[u32]) -> Result<()> {
        self.send(self.place(plan, buffer), words)
    }
}

impl Backend for GpuBackend {
    fn run(&mut self, plan: usize, minibatch: Minibatch, _: &mut Table) -> Result<()> {
        self.dispatch(plan, 0..self.pipelines.plans[plan].len(), minibatch)
    }

    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        let state = self.heap.state;
        let runs = ranges.iter().map(|range| (Place { offset: state.offset + range.start, ..state }, range.len()));
        self.fetch(runs, &mut |words| values.extend_from_slice(bytemuck::cast_slice(words)))
    }

    fn write(&mut self, offset: usize, values: &[f32]) -> Result<()> {
        self.send(self.in_state(offset), bytemuck::cast_slice(values))
    }

    fn upload(&mut self, table: &Table, columns: &[Column]) -> Result<()> {
        columns.iter().try_for_each(|&column| self.send(self.heap.columns[column.0], table.words(column)))
    }

    fn load(&mut self, staged: &Staged, _: &mut Table) -> Result<()> {
        let own = staged.parked.iter().filter(|parked| Arc::ptr_eq(&parked.gpu, &self.gpu));
        for (column, buffer) in own.flat_map(|parked| &parked.columns) {
            let (place, encoder) = (self.heap.columns[column.0], Self::encoder(&self.gpu, &mut self.encoder));
            encoder.copy_buffer_to_buffer(buffer, 0, &self.pages[place.page], place.offset as u64 * 4, buffer.size());
        }
        self.submit_all()
    }

    fn prefetch(&mut self, table: &Table, columns: &[Column]) -> Result<()> {
        let lens = columns.iter().map(|&column| table.words(column).len());
        if !(1..=self.staging.size() as usize / 4).contains(&lens.clone().sum()) {
            return self.submit_all();
        }
        let staged = columns.iter().zip(lens).fold(0, |staged, (column, len)| {
            self.stage(self.heap.columns[column.0], staged, len);
            staged + len
        });
        self.prefetched = Some(self.map(staged)?);
        Ok(())
    }

    fn download(&mut self, table: &mut Table, columns: &[Column]) -> Result<()> {
        let runs: Vec<_> =
            columns.iter().map(|&column| (self.heap.columns[column.0], table.words(column).len())).collect();
        let (mut index, mut filled) = (0, 0);
        let mut take = |mut words: &[u32]| {
            while !words.is_empty() {
                let column = &mut table.words_mut(columns[index])[filled..];
                let len = column.len().min(words.len());
                column[..len].copy_from_slice(&words[..len]);
                (index, filled) = if len == column.len() { (index + 1, 0) } else { (index, filled + len) };
                words = &words[len..];
            }
        };
        match self.prefetched.take() {
            Some(mapping) => self.collect(mapping, &mut take),
            None => self.fetch(runs.into_iter(), &mut take),
        }
    }

    fn dispatches(&self, plan: usize) -> usize {
        self.pipelines.plans[plan].iter().map(Vec::len).sum()
    }
}
