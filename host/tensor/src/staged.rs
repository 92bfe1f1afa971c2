//! A batch that is made ready on one thread while an engine works on another.

use crate::engine::TableMut;
use crate::error::Result;
use crate::gpu::Parked;
use crate::table::Table;

/// The input columns of an engine's table, with room for them on each of its GPUs.
pub struct Staged {
    pub(crate) table: Table,
    pub(crate) parked: Vec<Parked>,
}

impl Staged {
    /// The host's side.
    pub fn table_mut(&mut self) -> TableMut<'_> {
        TableMut(&mut self.table)
    }

    /// Sends the columns to the devices, where [`Engine::load`](crate::Engine::load) finds them.
    pub fn upload(&self) -> Result<()> {
        self.parked.iter().try_for_each(|parked| parked.upload(&self.table))
    }
}
