//! The experience store: a queue of blocks that is appended to, read in windows, written back to, and checkpointed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use sandlot_contract::{Error, Result};
use sandlot_tensor::Column;

use super::block::{Block, Lane, SavedBlock, Sequences};
use super::schema::Schema;
use crate::checkpoint::{Arrays, Attachment, Digest};
use crate::job::Job;

/// The size that samplers aim at for a block. Every checkpoint writes the newest block again, and a full one only once.
pub(super) const BLOCK_BYTES: usize = 16 << 20;

/// Where a run of consecutive steps starts. It covers all the agents of its environment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub time: usize,
    pub env: usize,
}

/// The newest steps of some environments. Time counts the steps that each lane has been given, evicted ones included.
pub(super) struct Store {
    pub schema: Arc<Schema>,
    /// The newest times that are always kept.
    pub depth: usize,
    /// The times in a full block. Every block but the newest is full.
    block_len: usize,
    blocks: VecDeque<Arc<Block>>,
    /// The times that the blocks hold. The oldest block may reach back past `depth`.
    times: Range<usize>,
}

impl Store {
    /// An empty store that keeps at least `depth` times, in blocks of `block_len`.
    pub fn new(schema: Arc<Schema>, depth: usize, block_len: usize) -> Self {
        Self { schema, depth, block_len, blocks: VecDeque::new(), times: 0..0 }
    }

    /// A store of just the block in one file, whatever its length, if the block fits the schema.
    pub fn of_file(schema: &Arc<Schema>, arrays: &Arrays) -> Option<Self> {
        let block = Block::load(schema, arrays, Digest::default())?;
        let len = block.len;
        Some(Self { blocks: [Arc::new(block)].into(), times: 0..len, ..Self::new(schema.clone(), len, len) })
    }

    /// All the times that can be read.
    pub fn times(&self) -> Range<usize> {
        self.times.clone()
    }

    /// The newest `depth` times. Samplers draw only from these, so that the size of blocks changes no draw.
    pub fn recent(&self) -> Range<usize> {
        self.times.start.max(self.times.end.saturating_sub(self.depth))..self.times.end
    }

    fn needs_block(&self) -> bool {
        self.blocks.back().is_none_or(|block| block.len == self.block_len)
    }

    /// Gives a block to change. It is copied first if a checkpoint has yet to write it, and its file's hash is cleared.
    fn edit(block: &mut Arc<Block>) -> &mut Block {
        let block = Arc::make_mut(block);
        block.digest.take();
        block
    }

    /// Appends the step at `time` of some tables, which together must have one row for every lane.
    pub fn push<'a>(&mut self, sources: impl Iterator<Item = Sequences<'a>>, time: usize) {
        if self.needs_block() {
            self.blocks.push_back(Arc::new(Block::new(&self.schema)));
        }
        let block = Self::edit(self.blocks.back_mut().expect("a block with room has just been ensured"));
        block.push(&self.schema, sources, time);
        if block.len == self.block_len {
            block.shrink_to_fit();
        }
        self.advance(1);
    }

    /// Counts steps that have been appended, and evicts each block that has none of the newest `depth` times.
    fn advance(&mut self, steps: usize) {
        self.times.end += steps;
        while self.times.len() >= self.depth + self.block_len {
            self.blocks.pop_front();
            self.times.start += self.block_len;
        }
    }

    /// Marks a gap in some lanes of a continuous record: their open episodes become truncated at their last step.
    pub fn cut(&mut self, lanes: Range<usize>) {
        if let Some(block) = self.blocks.back_mut().filter(|block| block.lanes[lanes.clone()].iter().any(Lane::is_open))
        {
            Self::edit(block).lanes[lanes].iter_mut().for_each(Lane::cut);
        }
    }

    /// Fills `rows`, a column of a trainee's table, from windows that are as long as that table. The rows go by time,
    /// then by window, and then by agent. A column that is not stored is left as it is.
    pub fn read(&self, trainee: usize, column: Column, windows: &[Window], rows: &mut [u8]) {
        let layout = &self.schema.layouts[trainee];
        if let Some(index) = layout.plain.iter().position(|plain| plain.column == column) {
            return self.fill(trainee, windows, rows, layout.plain[index].row_bytes, |lane, step, _, row| {
                row.copy_from_slice(&lane.plain[index][step * row.len()..][..row.len()]);
            });
        }
        for (index, part) in layout.framed.iter().enumerate() {
            let Some(ahead) = part.columns.iter().position(|&own| own == column) else { continue };
            let row_bytes = part.stacking.frames * part.stacking.frame_bytes;
            self.fill(trainee, windows, rows, row_bytes, |lane, step, before, row| {
                lane.framed[index].read(part.stacking, step, ahead, before, row);
            });
        }
    }

    /// Calls `read` to fill each row of a column. It gets the row's lane, the step in that lane, and the row that was
    /// filled for the time before, unless the window starts here.
    fn fill(
        &self,
        trainee: usize,
        windows: &[Window],
        rows: &mut [u8],
        row_bytes: usize,
        read: impl Fn(&Lane, usize, Option<&[u8]>, &mut [u8]),
    ) {
        let (first, width) = (self.schema.first_lane(trainee), self.schema.layouts[trainee].width);
        let mut before: &[u8] = &[];
        for (ahead, now) in rows.chunks_exact_mut((windows.len() * width * row_bytes).max(1)).enumerate() {
            let mut row = 0..row_bytes;
            for window in windows {
                let offset = window.time + ahead - self.times.start;
                for lane in &self.blocks[offset / self.block_len].lanes[first + window.env * width..][..width] {
                    read(lane, offset % self.block_len, before.get(row.clone()), &mut now[row.clone()]);
                    row = row.end..row.end + row_bytes;
                }
            }
            before = now;
        }
    }

    /// Overwrites a plain column in windows of `len` steps, with `rows` in the order that [`Store::read`] gives them.
    /// Steps that have been evicted are skipped. Where windows overlap, the last of the rows is kept.
    pub fn write(&mut self, trainee: usize, column: Column, windows: &[Window], len: usize, rows: &[u8]) -> Result<()> {
        let (first, layout) = (self.schema.first_lane(trainee), &self.schema.layouts[trainee]);
        // The flags of a continuous record tell which steps share frames.
        let flags = if self.schema.fragment_signature.is_none() { 2 } else { 0 };
        let Some((index, plain)) = layout.plain.iter().enumerate().skip(flags).find(|(_, own)| own.column == column)
        else {
            let message = "a replay takes back only columns that it stores, and no observations or episode endings";
            return Err(Error::new(message));
        };
        let (size, expected) = (plain.row_bytes, len * windows.len() * layout.width * plain.row_bytes);
        if rows.len() != expected {
            let message =
                format!("`{}` came back with {} bytes, but its windows hold {expected}", plain.name, rows.len());
            return Err(Error::new(message));
        }
        let places = (0..len).flat_map(|ahead| windows.iter().map(move |window| (window.time + ahead, window.env)));
        for ((time, env), rows) in places.zip(rows.chunks_exact(layout.width * size)) {
            if self.times.contains(&time) {
                let offset = time - self.times.start;
                let lanes = &mut Self::edit(&mut self.blocks[offset / self.block_len]).lanes;
                for (lane, row) in lanes[first + env * layout.width..].iter_mut().zip(rows.chunks_exact(size)) {
                    lane.plain[index][offset % self.block_len * size..][..size].copy_from_slice(row);
                }
            }
        }
        Ok(())
    }

    /// The blocks, oldest first, as a checkpoint's attachments. None is copied unless it changes before it is written.
    pub fn attachments(&self) -> impl Iterator<Item = Arc<dyn Attachment>> {
        self.blocks.iter().map(|block| Arc::new(SavedBlock(self.schema.clone(), block.clone())) as _)
    }

    /// Fills an empty store, from the time `start` on, with a checkpoint's files: the arrays and the hash of each, or
    /// `None` for a damaged one. A file that cannot be the next block as it is goes to `convert`, which may append its
    /// steps and return `true`. Otherwise it is lost. Returns whether no file was lost, and warns if one was.
    pub fn restore(
        &mut self,
        start: usize,
        files: impl ExactSizeIterator<Item = Option<(Arrays, String)>>,
        mut convert: impl FnMut(&mut Self, &Arrays) -> bool,
    ) -> bool {
        let (mut lost, count, is_continuous) = (0, files.len(), self.schema.fragment_signature.is_none());
        self.times = start..start;
        for (index, file) in files.enumerate() {
            let block =
                file.as_ref().and_then(|(arrays, digest)| Block::load(&self.schema, arrays, digest.clone().into()));
            let fits = |block: &Block| block.len == self.block_len || block.len < self.block_len && index + 1 == count;
            if let Some(block) = block.filter(|block| self.needs_block() && fits(block)) {
                let steps = block.len;
                self.blocks.push_back(Arc::new(block));
                self.advance(steps);
            } else if !file.is_some_and(|(arrays, _)| convert(self, &arrays)) {
                lost += 1;
                if is_continuous {
                    self.cut(0..self.schema.lanes().count());
                }
            }
        }
        if lost > 0 {
            let causes = if is_continuous { "`run.envs` or options" } else { "options" };
            tracing::warn!(
                "{lost} of the replay's {count} files are damaged, or from other {causes}; going on without them"
            );
        }
        lost == 0
    }
}

/// Refuses a replay of `steps` that would take `bytes` when full, if that is past the machine's memory or
/// `limits.replay_mb`. The error names the algorithm by its `title`.
pub(super) fn check_memory(job: &Job, title: &str, steps: usize, bytes: u64) -> Result<()> {
    let (limit, whose) = crate::memory::limit_mb(job.sandbox.limits.replay_mb);
    if bytes >> 20 > limit {
        let message = format!("a replay of {steps} steps needs {} MiB, and {whose} {limit}", bytes >> 20);
        return Err(Error::new(message).during(title).key("algorithm"));
    }
    Ok(())
}
