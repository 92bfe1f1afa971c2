//! The addresses of a plan's buffers for one slice on one thread, and the rule that makes using them safe.

use super::LANES;
use super::fused::Value;
use super::layout::{Layout, stride};
use crate::backend::Minibatch;
use crate::compile::{BufferId, Plan};
use crate::random::shuffle_bits;
use crate::shape::{Lead, Size};

/// Zeroed memory that starts on a cache line.
pub(super) struct Block(Vec<f32>);

impl Block {
    pub fn new(len: usize) -> Self {
        let values = vec![0.0; len + LANES];
        #[cfg(target_os = "linux")]
        prefer_huge_pages(&values);
        Self(values)
    }

    pub fn values(&mut self) -> &mut [f32] {
        let offset = self.0.as_ptr().align_offset(LANES * size_of::<f32>()).min(LANES);
        &mut self.0[offset..]
    }

    pub fn start(&mut self) -> Raw<f32> {
        Raw(self.values().as_mut_ptr())
    }
}

/// Asks for pages of 2 MiB wherever they fit. A large network then takes fewer page faults and misses of the TLB.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(values: &[f32]) {
    const PAGE: usize = 2 << 20;
    let bytes: &[u8] = bytemuck::cast_slice(values);
    let aligned = &bytes[bytes.as_ptr().align_offset(PAGE).min(bytes.len())..];
    let (start, len) = (aligned.as_ptr().cast_mut().cast(), aligned.len() / PAGE * PAGE);
    // SAFETY: the range lies within `values`, and this advice changes none of their contents.
    _ = unsafe { rustix::mm::madvise(start, len, rustix::mm::Advice::LinuxHugepage) };
}

/// An address that threads share. The memory plan, not the type system, keeps their accesses apart.
#[derive(Clone, Copy)]
pub(super) struct Raw<T>(pub *mut T);

// SAFETY: `Raw` only carries an address. Every access through it is `unsafe`, and must itself rule out a data race.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: a shared `Raw` only lets other threads copy the address, and no safe method dereferences it.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    #[inline(always)]
    pub fn offset(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    /// Borrows `len` values from this address on.
    ///
    /// # Safety
    /// The values must lie in one live allocation, and nothing may write them while the result is in use.
    #[inline(always)]
    pub unsafe fn read<'a>(self, len: usize) -> &'a [T] {
        // SAFETY: the caller guarantees that the `len` values are allocated and not being written, as a shared slice
        // needs.
        unsafe { std::slice::from_raw_parts(self.0, len) }
    }

    /// Borrows `len` values from this address on, for writing.
    ///
    /// # Safety
    /// The values must lie in one live allocation, and nothing else may access them while the result is in use.
    #[inline(always)]
    pub unsafe fn write<'a>(self, len: usize) -> &'a mut [T] {
        // SAFETY: the caller guarantees that the `len` values are allocated and not otherwise accessed, as `&mut`
        // needs.
        unsafe { std::slice::from_raw_parts_mut(self.0, len) }
    }
}

/// Resolves a plan's buffers to addresses, for one slice on one thread.
///
/// The unsafe methods, and the kernels that take a frame, need it to be *valid*: its memory is as large as `layout`
/// says, no other thread uses its scratch, and in a batched phase no other thread has its slice. `CpuBackend::new`
/// allocates that much, and `Team::each` gives every call its own task and thread number.
///
/// A step on a valid frame may read its operands and write its results without aliasing. The memory plan keeps a step's
/// results apart from its operands, and a batched phase writes neither the state nor the shared memory: the unbatched
/// values that its loops compute lie in scratch. A kernel that assigns to a variable is the last to read it, and reads
/// each value only in the tile that then replaces it.
pub(super) struct Frame<'a> {
    pub plan: &'a Plan,
    pub layout: &'a Layout,
    pub minibatch: Minibatch,
    /// The address of each column of the table.
    pub columns: &'a [Raw<u32>],
    /// The number of environments in the table.
    pub table_batch: usize,
    pub slice: usize,
    /// The size of this slice.
    pub size: Size,
    pub state: Raw<f32>,
    pub shared: Raw<f32>,
    pub slices: Raw<f32>,
    pub scratch: Raw<f32>,
    /// This thread's array that holds a [`Value`] for each line of a fused kernel.
    pub values: Raw<Value>,
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn stride(&self, lead: Lead) -> usize {
        stride(self.size, lead)
    }

    #[inline(always)]
    pub fn lead(&self, buffer: BufferId) -> Lead {
        self.plan.buffers[buffer].lead
    }

    #[inline(always)]
    pub fn start(&self, buffer: BufferId) -> Raw<f32> {
        let (space, offset) = self.layout.locations[buffer];
        self.spaces()[space as usize].offset(offset)
    }

    /// The start of each [`Space`](super::layout::Space) for this slice and thread, indexed by `space as usize`.
    #[inline(always)]
    pub fn spaces(&self) -> [Raw<f32>; 4] {
        [self.state, self.shared, self.memory_of(self.slice), self.scratch]
    }

    /// The part of this thread's scratch that the running step may use for temporaries.
    #[inline(always)]
    pub fn workspace(&self) -> Raw<f32> {
        self.scratch.offset(self.layout.workspace)
    }

    /// Borrows a buffer.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]), and nothing may write the buffer meanwhile, as holds for a step's
    /// operands.
    #[inline(always)]
    pub unsafe fn read(&self, buffer: BufferId) -> &'a [f32] {
        // SAFETY: the layout reserved the buffer for a full slice, and this slice is no larger. The caller rules out
        // writes.
        unsafe { self.start(buffer).read(self.len(buffer)) }
    }

    /// Borrows a buffer for writing.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]), and nothing else may access the buffer meanwhile.
    #[inline(always)]
    pub unsafe fn write(&self, buffer: BufferId) -> &'a mut [f32] {
        // SAFETY: the layout reserved the buffer for a full slice, and this slice is no larger. The caller has sole
        // access.
        unsafe { self.start(buffer).write(self.len(buffer)) }
    }

    /// Borrows one slice's part of a total, for writing.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]), `total` must be one of the plan's totals, and the calling thread must
    /// own `slice`.
    #[inline(always)]
    pub unsafe fn partial(&self, total: BufferId, slice: usize) -> &'a mut [f32] {
        // SAFETY: the layout reserves room for every total in each slice's memory, apart from all buffers, and only the
        // slice's owner uses it during a phase.
        unsafe { self.partial_start(total, slice).write(self.len(total)) }
    }

    #[inline(always)]
    pub fn partial_start(&self, total: BufferId, slice: usize) -> Raw<f32> {
        self.memory_of(slice).offset(self.layout.partials[total])
    }

    /// The table's row number for each row of this slice. With `Lead::Batch` over sequences, these are the first steps.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]), and [`Frame::number_rows`] must have run for this slice and minibatch.
    #[inline(always)]
    pub unsafe fn rows(&self, lead: Lead) -> &'a [u32] {
        // SAFETY: the slice's memory has a row number for each step of each sequence. Only `number_rows` writes them,
        // before the slice's steps run.
        unsafe { self.row_numbers().read(self.size.rows(lead)) }
    }

    /// [`Frame::rows`] as whole vectors, in which the numbers past the last row mean nothing.
    ///
    /// # Safety
    /// As for [`Frame::rows`].
    #[inline(always)]
    pub unsafe fn padded_rows(&self, lead: Lead) -> &'a [[u32; LANES]] {
        // SAFETY: as in `rows`. The layout has rounded the room for the numbers up to whole vectors.
        unsafe { self.row_numbers().read(self.stride(lead)) }.as_chunks().0
    }

    /// Computes the row numbers that [`Frame::rows`] returns. The shuffle is one to one, so no two rows of a minibatch
    /// get the same number.
    ///
    /// # Safety
    /// The frame must be valid (see [`Frame`]), and no result of [`Frame::rows`] may be in use for this slice.
    #[inline(always)]
    pub unsafe fn number_rows(&self) {
        let Minibatch { order, first_unit, shard, units, .. } = self.minibatch;
        let (Size { time, batch }, table_batch) = (self.size, self.table_batch as u32);
        // SAFETY: the layout reserves `time * batch` row numbers for a full slice, and this thread owns the slice.
        let (starts, later) = unsafe { self.row_numbers().write(time * batch) }.split_at_mut(batch);
        let first = first_unit + shard + (self.slice * self.layout.slice_batch) as u32;
        for (index, start) in starts.iter_mut().enumerate() {
            *start = first + index as u32;
        }
        if let Some(key) = order {
            // The shuffle takes two loops so that the first, which is most of the work, vectorises.
            let bits = shuffle_bits(units);
            for start in starts.iter_mut() {
                *start = key.scramble(*start, bits);
            }
            for start in starts.iter_mut() {
                *start = key.cycle_walk(*start, units);
            }
        }
        if time > 1 {
            starts
                .iter_mut()
                .for_each(|unit| *unit = *unit / table_batch * time as u32 * table_batch + *unit % table_batch);
            for (rows, step) in later.chunks_exact_mut(batch).zip(1..) {
                rows.iter_mut().zip(&*starts).for_each(|(row, start)| *row = start + step * table_batch);
            }
        }
    }

    #[inline(always)]
    fn len(&self, buffer: BufferId) -> usize {
        self.plan.buffers[buffer].width * self.stride(self.lead(buffer))
    }

    #[inline(always)]
    fn memory_of(&self, slice: usize) -> Raw<f32> {
        self.slices.offset(slice * self.layout.slice_len)
    }

    #[inline(always)]
    fn row_numbers(&self) -> Raw<u32> {
        Raw(self.memory_of(self.slice).offset(self.layout.row_numbers).0.cast())
    }
}
