//! A table's columns in device memory, outside any engine.

use std::sync::Arc;

use wgpu::BufferUsages as Usage;

use super::Gpu;
use super::memory::Buffer;
use crate::error::Result;
use crate::table::{Column, Table};

pub(crate) struct Parked {
    pub(super) gpu: Arc<Gpu>,
    pub(super) columns: Vec<(Column, Buffer)>,
}

impl Parked {
    pub fn new(gpu: &Arc<Gpu>, table: &Table) -> Result<Self> {
        let buffer =
            |(column, _)| Ok((column, gpu.buffer(table.words(column).len(), Usage::COPY_SRC | Usage::COPY_DST)?));
        Ok(Self { gpu: gpu.clone(), columns: table.columns().map(buffer).collect::<Result<_>>()? })
    }

    /// Returns once the device has the columns, so that transfers cannot pile up.
    pub fn upload(&self, table: &Table) -> Result<()> {
        for (column, buffer) in &self.columns {
            self.gpu.queue.write_buffer(buffer, 0, bytemuck::cast_slice(table.words(*column)));
        }
        self.gpu.wait(self.gpu.submit(None)?)
    }
}
