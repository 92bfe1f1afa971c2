//! The CPU kernels for gathers and scatters.

use std::ops::Range;

use super::frame::Frame;
use super::reduce::fold_into;
use crate::compile::BufferId;
use crate::exact::place;
use crate::op::{Axis, Fold, Lookup, Update};
use crate::shape::Lead;

/// The indices of a gather or a scatter, for the rows of one slice.
struct Picks<'a> {
    lookup: Lookup,
    indices: &'a [f32],
    /// The distance between the features of the indices, and their number of real rows. Both are 1 if all rows share
    /// the indices.
    stride: usize,
    rows: usize,
}

impl<'a> Picks<'a> {
    /// # Safety
    /// The frame must be valid (see [`Frame`]), and `indices` must be an operand of the running step.
    #[inline(always)]
    unsafe fn new(frame: &Frame<'a>, lookup: Lookup, indices: BufferId) -> Self {
        let lead = frame.lead(indices);
        // SAFETY: nothing writes an operand while its step runs.
        let indices = unsafe { frame.read(indices) };
        Self { lookup, indices, stride: frame.stride(lead), rows: frame.size.rows(lead) }
    }

    /// Calls `visit` for each index in order, with its row, the first feature of its values, and the first feature of
    /// the array's entry that it picks unless it is bad.
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(usize, usize, Option<usize>)) {
        let Lookup { axis: Axis { len, inner, .. }, count } = self.lookup;
        for (block, indices) in self.indices.chunks_exact(count * self.stride).enumerate() {
            for (number, indices) in indices.chunks_exact(self.stride).enumerate() {
                for (row, &index) in indices[..self.rows].iter().enumerate() {
                    let entry = place(index, len).map(|place| (block * len + place) * inner);
                    visit(row, (block * count + number) * inner, entry);
                }
            }
        }
    }
}

/// Runs a gather for the frame's slice.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), and `args` and `out` must be those of the running step.
#[inline(always)]
pub(super) unsafe fn gather(frame: &Frame, lookup: Lookup, args: &[BufferId], out: BufferId) {
    // SAFETY: the memory plan keeps the operands, which are only read, apart from `out`.
    let (array, picks, result) = unsafe { (frame.read(args[0]), Picks::new(frame, lookup, args[1]), frame.write(out)) };
    let (inner, stride) = (lookup.axis.inner, frame.stride(frame.lead(out)));
    if frame.lead(args[1]) == Lead::None {
        return picks.each(|_, first, entry| {
            let result = &mut result[first * stride..][..inner * stride];
            match entry {
                Some(entry) => result.copy_from_slice(&array[entry * stride..][..inner * stride]),
                None => result.fill(0.0),
            }
        });
    }
    let (pitch, per_row) = if frame.lead(args[0]) == Lead::None { (1, 0) } else { (stride, 1) };
    let value = |row: usize, feature: usize| array[feature * pitch + row * per_row];
    if inner == 1 {
        return picks.each(|row, first, entry| result[first * stride + row] = entry.map_or(0.0, |at| value(row, at)));
    }
    picks.each(|row, first, entry| {
        let (mut from, mut to) = (entry.unwrap_or(0) * pitch + row * per_row, first * stride + row);
        assert!(from + (inner - 1) * pitch < array.len() && to + (inner - 1) * stride < result.len());
        for _ in 0..inner {
            // SAFETY: both positions only grow, and the last of each has just been checked.
            unsafe { *result.get_unchecked_mut(to) = if entry.is_some() { *array.get_unchecked(from) } else { 0.0 } };
            (from, to) = (from + pitch, to + stride);
        }
    });
}

/// Runs a scatter for the frame's slice, on the array that `out` holds.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), and `args` and `out` must be those of the running step.
#[inline(always)]
pub(super) unsafe fn scatter(frame: &Frame, update: Update, lookup: Lookup, args: &[BufferId], out: BufferId) {
    // SAFETY: the memory plan keeps the operands, which are only read, apart from `out`.
    let (picks, values, array) = unsafe { (Picks::new(frame, lookup, args[0]), frame.read(args[1]), frame.write(out)) };
    let (inner, stride) = (lookup.axis.inner, frame.stride(frame.lead(out)));
    if frame.lead(args[0]) == Lead::None {
        return picks.each(|_, first, entry| {
            let Some(entry) = entry else { return };
            let (old, new) =
                (&mut array[entry * stride..][..inner * stride], &values[first * stride..][..inner * stride]);
            match update {
                Update::Replace => old.copy_from_slice(new),
                Update::Add => fold_into(Fold::Sum, old, new),
            }
        });
    }
    let mut write = |row: usize, from: usize, to: usize| {
        let (old, new) = (&mut array[to * stride + row], values[from * stride + row]);
        *old = if update == Update::Add { *old + new } else { new };
    };
    if inner == 1 {
        return picks.each(|row, first, entry| entry.into_iter().for_each(|entry| write(row, first, entry)));
    }
    picks.each(|row, first, entry| {
        let Some(entry) = entry else { return };
        (0..inner).for_each(|i| write(row, first + i, entry + i));
    });
}

/// Adds what the frame's slice scatters to `total`, which holds the range `features` of a scattered total. The range
/// must consist of whole entries.
///
/// # Safety
/// The frame must be valid (see [`Frame`]) but for its scratch, `args` must be the operands of that total, and its
/// phase must have ended.
#[inline(always)]
pub(super) unsafe fn add_slice(
    frame: &Frame,
    lookup: Lookup,
    args: &[BufferId],
    features: &Range<usize>,
    total: &mut [f32],
) {
    // SAFETY: the operands lie in the slice's own memory, and only totals follow this one in its phase, so they are
    // intact. Nothing writes them between phases.
    let (picks, values) = unsafe { (Picks::new(frame, lookup, args[0]), frame.read(args[1])) };
    picks.each(|row, first, entry| {
        let Some(entry) = entry.filter(|entry| features.contains(entry)) else { return };
        for (i, sum) in total[entry - features.start..][..lookup.axis.inner].iter_mut().enumerate() {
            *sum += values[(first + i) * picks.stride + row];
        }
    });
}
