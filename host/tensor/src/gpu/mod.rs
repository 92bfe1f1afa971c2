//! The wgpu back end.
//!
//! All memory is a few pages in one bind group, so a dispatch costs only a pipeline and two offsets. Dispatches are
//! recorded until something is read back, or until they add up to about as much as a driver's watchdog allows.

mod adapter;
mod fused;
mod heap;
mod launch;
mod pipelines;

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use adapter::{AdapterInfo, Gpu, GpuLimits, adapters};
use wgpu::BufferUsages as Usage;

use self::heap::Heap;
use self::pipelines::{MINIBATCH_SLOTS, Pipelines, SLOT_BYTES};
use crate::compile::{Place, Plan};
use crate::engine::{Backend, Minibatch};
use crate::error::Result;
use crate::graph::Graph;
use crate::table::{Column, Table};

/// The arithmetic in one submit: about 100 ms of a modest integrated GPU.
const SUBMIT_WORK: usize = 10_000_000_000;
/// What a dispatch costs however small it is, in the same unit.
const DISPATCH_WORK: usize = 2_000_000;
const DEADLINE: Duration = Duration::from_secs(600);

pub(crate) struct GpuBackend {
    gpu: Arc<Gpu>,
    heap: Heap,
    pages: Vec<wgpu::Buffer>,
    pipelines: Pipelines,
    staging: wgpu::Buffer,
    encoder: Option<wgpu::CommandEncoder>,
    /// The minibatches that the unsubmitted dispatches refer to.
    slots: Vec<[u32; SLOT_BYTES / 4]>,
    work: usize,
    previous: Option<wgpu::SubmissionIndex>,
}

impl GpuBackend {
    pub fn new(gpu: Arc<Gpu>, graph: &Graph, plans: &[Plan], table: &Table) -> Result<Self> {
        let heap = Heap::new(graph, plans, table, gpu.limits)?;
        let buffer = |words: usize, usage: Usage| {
            gpu.device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: words as u64 * 4,
                usage,
                mapped_at_creation: false,
            })
        };
        let pages: Vec<_> =
            heap.pages.iter().map(|&words| buffer(words, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)).collect();
        let table_words: usize = table.columns().map(|(column, _)| table.values::<u8>(column).len().div_ceil(4)).sum();
        let staging = buffer(graph.state_len().max(table_words.min(1 << 20)).max(1), Usage::MAP_READ | Usage::COPY_DST);
        gpu.check()?;
        let pipelines = Pipelines::new(&gpu, plans, table, &heap, &pages)?;
        gpu.check()?;
        Ok(Self { gpu, heap, pages, pipelines, staging, encoder: None, slots: Vec::new(), work: 0, previous: None })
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
        self.previous = self.gpu.queue.submit([commands]);
        self.work = 0;
        self.gpu.check()?;
        self.previous.as_ref().map(drop).ok_or_else(|| self.gpu.error("the device refused a submit"))
    }

    fn submit_all(&mut self) -> Result<()> {
        self.submit()?;
        self.slots.clear();
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let Some(index) = self.previous.take() else { return Ok(()) };
        let waited =
            self.gpu.device.poll(wgpu::PollType::Wait { submission_index: Some(index), timeout: Some(DEADLINE) });
        self.gpu.check()?;
        waited.map(drop).map_err(|error| self.gpu.error(error))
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
                let [from, to, size] = [place.offset, staged, part].map(|words| words as u64 * 4);
                Self::encoder(&self.gpu, &mut self.encoder).copy_buffer_to_buffer(
                    &self.pages[place.page],
                    from,
                    &self.staging,
                    to,
                    size,
                );
                (place.offset, len, staged) = (place.offset + part, len - part, staged + part);
                if staged == room {
                    self.collect(std::mem::take(&mut staged), words)?;
                }
            }
        }
        self.collect(staged, words)
    }

    fn collect(&mut self, staged: usize, words: &mut impl FnMut(&[u32])) -> Result<()> {
        if staged == 0 {
            return Ok(());
        }
        self.submit_all()?;
        let (range, (sender, mapped)) = (0..staged as u64 * 4, mpsc::sync_channel(1));
        self.staging.map_async(wgpu::MapMode::Read, range.clone(), move |result| _ = sender.send(result));
        self.wait()?;
        mapped.recv_timeout(DEADLINE).map_err(|error| self.gpu.error(error))?.map_err(|error| self.gpu.error(error))?;
        words(bytemuck::cast_slice(&self.staging.get_mapped_range(range).map_err(|error| self.gpu.error(error))?));
        self.staging.unmap();
        Ok(())
    }

    fn in_state(&self, offset: usize) -> Place {
        Place { offset: self.heap.state.offset + offset, ..self.heap.state }
    }
}

impl Backend for GpuBackend {
    fn run(&mut self, plan: usize, minibatch: Minibatch, _: &mut Table) -> Result<()> {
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

        let mut next = 0;
        while next < self.dispatches(plan) {
            let mut pass = Self::encoder(&self.gpu, &mut self.encoder).begin_compute_pass(&Default::default());
            while let Some(dispatch) = self.pipelines.plans[plan].get(next).filter(|_| self.work < SUBMIT_WORK) {
                pass.set_pipeline(&dispatch.pipeline);
                pass.set_bind_group(0, &self.pipelines.bind_group, &[slot_offset, dispatch.arguments]);
                pass.dispatch_workgroups(dispatch.workgroups[0], dispatch.workgroups[1], 1);
                (next, self.work) = (next + 1, self.work + dispatch.work + DISPATCH_WORK);
            }
            drop(pass);
            if self.work >= SUBMIT_WORK {
                self.submit()?;
            }
        }
        Ok(())
    }

    fn read(&mut self, ranges: &[Range<usize>], values: &mut Vec<f32>) -> Result<()> {
        let state = self.heap.state;
        let runs = ranges.iter().map(|range| (Place { offset: state.offset + range.start, ..state }, range.len()));
        self.fetch(runs, &mut |words| values.extend_from_slice(bytemuck::cast_slice(words)))
    }

    fn write(&mut self, offset: usize, values: &[f32]) -> Result<()> {
        self.send(self.in_state(offset), bytemuck::cast_slice(values))
    }

    fn upload(&mut self, table: &mut Table, columns: &[Column]) -> Result<()> {
        columns.iter().try_for_each(|&column| self.send(self.heap.columns[column.0], table.words(column)))
    }

    fn download(&mut self, table: &mut Table, columns: &[Column]) -> Result<()> {
        let runs: Vec<_> =
            columns.iter().map(|&column| (self.heap.columns[column.0], table.words(column).len())).collect();
        let (mut index, mut filled) = (0, 0);
        self.fetch(runs.into_iter(), &mut |mut words| {
            while !words.is_empty() {
                let column = &mut table.words(columns[index])[filled..];
                let len = column.len().min(words.len());
                column[..len].copy_from_slice(&words[..len]);
                (index, filled) = if len == column.len() { (index + 1, 0) } else { (index, filled + len) };
                words = &words[len..];
            }
        })
    }

    fn dispatches(&self, plan: usize) -> usize {
        self.pipelines.plans[plan].len()
    }
}
