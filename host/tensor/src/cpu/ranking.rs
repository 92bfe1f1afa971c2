//! The CPU kernels that find where the greatest values are: along an axis, and under a pooling kernel.

use super::LANES;
use super::frame::Frame;
use super::math::pick;
use crate::compile::BufferId;
use crate::exact::{first_ranked, rank_key};
use crate::op::{Lookup, Window};

/// The length of the workspace that [`top_k`] needs: a 64-bit key for each value along the axis.
pub(super) fn workspace_len(lookup: Lookup) -> usize {
    2 * lookup.axis.len
}

/// Runs [`Op::TopK`](crate::op::Op::TopK) for the frame's slice.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), and `lookup`, `x` and `out` must be those of the running step.
pub(super) unsafe fn top_k(frame: &Frame, lookup: Lookup, x: BufferId, out: BufferId) {
    let (rows, stride) = (frame.size.rows(frame.lead(x)), frame.stride(frame.lead(x)));
    // SAFETY: the operand, the result and the workspace lie apart, and the layout made the workspace this long.
    let (x, result, keys) =
        unsafe { (frame.read(x), frame.write(out), frame.workspace().write(workspace_len(lookup))) };
    let keys: &mut [u64] = bytemuck::cast_slice_mut(keys);
    for (x, result) in x.chunks_exact(lookup.axis.len * stride).zip(result.chunks_exact_mut(lookup.count * stride)) {
        for row in 0..rows {
            keys.iter_mut().enumerate().for_each(|(index, key)| *key = rank_key(x[index * stride + row], index));
            first_ranked(keys, lookup.count).enumerate().for_each(|(rank, index)| result[rank * stride + row] = index);
        }
    }
}

/// Runs [`Op::Winners`](crate::op::Op::Winners) for the frame's slice.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), and `x` and `out` must be those of the running step.
#[inline(always)]
pub(super) unsafe fn winners(frame: &Frame, window: Window, x: BufferId, out: BufferId) {
    let stride = frame.stride(frame.lead(x));
    // SAFETY: the memory plan keeps the operand, which is only read, apart from `out`.
    let (x, result) = unsafe { (frame.read(x), frame.write(out)) };
    if stride == 1 { compare::<1>(window, x, result, 1) } else { compare::<LANES>(window, x, result, stride / LANES) }
}

/// Finds the winners `N` rows at a time. A feature is `vectors` vectors of that length.
#[inline(always)]
fn compare<const N: usize>(window: Window, x: &[f32], result: &mut [f32], vectors: usize) {
    let (x, channels) = (x.as_chunks::<N>().0, window.inputs);
    for (pixel, result) in result.as_chunks_mut::<N>().0.chunks_exact_mut(channels * vectors).enumerate() {
        let [rows, columns] = window.extent(pixel);
        for (channel, result) in result.chunks_exact_mut(vectors).enumerate() {
            let feature = |row: usize, column: usize| (row * window.image[1] + column) * channels + channel;
            for (vector, result) in result.iter_mut().enumerate() {
                let (mut best, mut winner) = ([f32::NEG_INFINITY; N], [feature(rows.start, columns.start) as f32; N]);
                for row in rows.clone() {
                    for column in columns.clone() {
                        let (own, values) =
                            (feature(row, column) as i32 as f32, x[feature(row, column) * vectors + vector]);
                        for lane in 0..N {
                            let wins = (values[lane] > best[lane]) | (values[lane].is_nan() & !best[lane].is_nan());
                            best[lane] = pick(wins, values[lane], best[lane]);
                            winner[lane] = pick(wins, own, winner[lane]);
                        }
                    }
                }
                *result = winner;
            }
        }
    }
}
