//! Host memory that the device copies from and to. It is made once: wgpu's own writes would make a buffer for each.

use std::sync::mpsc;

use wgpu::{BufferUsages as Usage, MapMode};

use super::Gpu;
use super::adapter::DEADLINE;
use super::memory::Buffer;
use crate::error::Result;

/// Larger transfers go in pieces of this many words.
const MAX_WORDS: usize = 4 << 20;

/// The host has the buffer, or the device has; it changes hands at a submit.
pub(super) struct Transfer {
    buffer: Buffer,
    /// The words that are spoken for.
    filled: usize,
    /// Says when the host has it again.
    returning: Option<mpsc::Receiver<std::result::Result<(), wgpu::BufferAsyncError>>>,
}

impl Transfer {
    /// For copies to the device.
    pub fn outgoing(gpu: &Gpu, words: usize) -> Result<Self> {
        Self::new(gpu, words, Usage::MAP_WRITE | Usage::COPY_SRC)
    }

    /// For copies from it.
    pub fn incoming(gpu: &Gpu, words: usize) -> Result<Self> {
        Self::new(gpu, words, Usage::MAP_READ | Usage::COPY_DST)
    }

    fn new(gpu: &Gpu, words: usize, usage: Usage) -> Result<Self> {
        Ok(Self { buffer: gpu.buffer(words.clamp(2, MAX_WORDS), usage)?, filled: 0, returning: None })
    }

    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    pub fn capacity(&self) -> usize {
        self.buffer.size() as usize / 4
    }

    /// Speaks for up to `len` words, and returns their offset and size in bytes. Mapped ranges start at even words.
    fn reserve(&mut self, len: usize, alignment: usize) -> (u64, u64) {
        let start = self.filled.next_multiple_of(alignment).min(self.capacity());
        self.filled = self.capacity().min(start + len);
        (start as u64 * 4, (self.filled - start) as u64 * 4)
    }

    /// Records a copy of as many of the words as fit, and returns their number.
    pub fn send(
        &mut self,
        gpu: &Gpu,
        encoder: &mut wgpu::CommandEncoder,
        (target, offset): (&Buffer, usize),
        words: &[u32],
    ) -> Result<usize> {
        self.regain(gpu)?;
        let (start, size) = self.reserve(words.len(), 2);
        if size > 0 {
            let mut view = self.buffer.get_mapped_range_mut(start..start + size).map_err(|error| gpu.error(error))?;
            view.copy_from_slice(&bytemuck::cast_slice(words)[..size as usize]);
            encoder.copy_buffer_to_buffer(&self.buffer, start, target, offset as u64 * 4, size);
        }
        Ok(size as usize / 4)
    }

    /// Submits commands that copy from it.
    pub fn dispatch(&mut self, gpu: &Gpu, commands: wgpu::CommandBuffer) -> Result<wgpu::SubmissionIndex> {
        if self.is_empty() {
            return gpu.submit(commands);
        }
        self.filled = 0;
        self.buffer.unmap();
        gpu.submit(commands).inspect(|_| self.recall(MapMode::Write))
    }

    /// Records a copy of as many of `len` words as fit, and returns their number.
    pub fn request(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        (source, offset): (&Buffer, usize),
        len: usize,
    ) -> usize {
        let (start, size) = self.reserve(len, 1);
        encoder.copy_buffer_to_buffer(source, offset as u64 * 4, &self.buffer, start, size);
        size as usize / 4
    }

    /// Asks for it back, once what has been submitted is done.
    pub fn recall(&mut self, mode: MapMode) {
        let (sender, returning) = mpsc::sync_channel(1);
        self.buffer.map_async(mode, .., move |outcome| _ = sender.send(outcome));
        self.returning = Some(returning);
    }

    /// Passes on what was requested. It must have been recalled, and its submit waited for.
    pub fn receive(&mut self, gpu: &Gpu, take: &mut dyn FnMut(&[u32])) -> Result<()> {
        self.regain(gpu)?;
        let view = self.buffer.get_mapped_range(..std::mem::take(&mut self.filled) as u64 * 4);
        take(bytemuck::cast_slice(&view.map_err(|error| gpu.error(error))?));
        self.buffer.unmap();
        Ok(())
    }

    fn regain(&mut self, gpu: &Gpu) -> Result<()> {
        let Some(returning) = self.returning.take() else { return Ok(()) };
        gpu.poll()?;
        returning.recv_timeout(DEADLINE).map_err(|error| gpu.error(error))?.map_err(|error| gpu.error(error))
    }
}
