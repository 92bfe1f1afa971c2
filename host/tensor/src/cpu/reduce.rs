//! The CPU kernels that work along an axis: reductions, concatenations and recurrences.

use std::ops::Range;

use super::LANES;
use super::frame::Frame;
use crate::compile::BufferId;
use crate::op::{Axis, Fold, Op};
use crate::shape::Size;

/// The results of a reduction that are computed together.
const RUN: usize = 2 * LANES;

/// Runs one reduction, concatenation, stack, recurrence or shift for the frame's slice.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), and `op`, `args` and `out` must be those of the running step.
#[inline(always)]
pub(super) unsafe fn run(frame: &Frame, op: &Op, args: &[BufferId], out: BufferId) {
    let lead = frame.lead(args[0]);
    let stride = frame.stride(lead);
    // SAFETY: `read` is called only on the step's operands, which the memory plan keeps apart from `out`. A total is
    // written to this slice's own part, not to the shared result.
    let (read, result) = unsafe {
        (|buffer| frame.read(buffer), if op.is_total() { frame.partial(out, frame.slice) } else { frame.write(out) })
    };
    match *op {
        Op::Reduce(..) if args.len() == 2 => result[0] = sum_of_products(read(args[0]), read(args[1])),
        Op::Reduce(fold, axis) => reduce(fold, Axis { inner: axis.inner * stride, ..axis }, read(args[0]), result),
        Op::Total(fold) => {
            for (total, rows) in result.iter_mut().zip(read(args[0]).chunks_exact(stride)) {
                *total = fold_all(fold, &rows[..frame.size.rows(lead)]);
            }
        }
        Op::Concat { .. } | Op::Stack => {
            for segment in frame.plan.segments(op, args, out, frame.size.batch, |lead| frame.stride(lead)) {
                for run in 0..segment.count {
                    let source = &read(segment.source)[run * segment.source_stride..][..segment.len];
                    result[segment.target_start + run * segment.target_stride..][..segment.len].copy_from_slice(source);
                }
            }
        }
        Op::Recur { reverse } | Op::Shift { reverse } => {
            for (feature, y) in result.chunks_exact_mut(stride).enumerate() {
                let operand = |&buffer: &BufferId| &read(buffer)[feature * stride..][..stride];
                recur(frame.size, reverse, operand(&args[0]), args.get(1).map(operand), y);
            }
        }
        _ => unreachable!("other operations are fused, or products"),
    }
}

/// Fills the range `part` of `out`, which is the concatenation of the unbatched buffers `args`.
///
/// # Safety
/// The frame must be valid (see [`Frame`]), the buffers must be those of the running step, and no other thread may
/// access this range of `out`.
pub(super) unsafe fn join(frame: &Frame, args: &[BufferId], out: BufferId, part: Range<usize>) {
    let mut start = 0;
    for &arg in args {
        let (source, target, len) = (frame.start(arg), frame.start(out).offset(start), frame.plan.buffers[arg].width);
        let [from, to] = [part.start, part.end].map(|at| at.clamp(start, start + len) - start);
        if source.0 != target.0 {
            // SAFETY: an operand that is not in its place already lies apart from `out`, and is only read. `from..to`
            // is empty or lies within `part`, which only this thread writes.
            unsafe { target.offset(from).write(to - from).copy_from_slice(source.offset(from).read(to - from)) };
        }
        start += len;
    }
}

#[inline(always)]
fn reduce(fold: Fold, axis: Axis, x: &[f32], out: &mut [f32]) {
    for (block, out) in x.chunks_exact(axis.len * axis.inner).zip(out.chunks_exact_mut(axis.inner)) {
        if axis.inner == 1 {
            out[0] = fold_all(fold, block);
            continue;
        }
        // A run of results stays in the processor's registers through the whole axis.
        let (runs, rest) = out.as_chunks_mut::<RUN>();
        for (index, run) in runs.iter_mut().enumerate() {
            let mut entries = block.chunks_exact(axis.inner).map(|entry| &entry.as_chunks::<RUN>().0[index]);
            let first = entries.next().copied().unwrap_or([fold.neutral(); RUN]);
            *run = match fold {
                Fold::Sum => fold_runs(Fold::Sum, first, entries),
                Fold::Max => fold_runs(Fold::Max, first, entries),
            };
        }
        let done = axis.inner - rest.len();
        rest.copy_from_slice(&block[done..axis.inner]);
        for next in block.chunks_exact(axis.inner).skip(1).take_while(|_| done < axis.inner) {
            fold_into(fold, rest, &next[done..]);
        }
    }
}

#[inline(always)]
fn fold_runs<'a>(fold: Fold, mut so_far: [f32; RUN], runs: impl Iterator<Item = &'a [f32; RUN]>) -> [f32; RUN] {
    for run in runs {
        // Keeps the compiler from vectorising this loop as well, which it does with gathers.
        std::hint::black_box(());
        fold_into(fold, &mut so_far, run);
    }
    so_far
}

/// Folds each of `values` into the matching entry of `into`.
#[inline(always)]
pub(super) fn fold_into(fold: Fold, into: &mut [f32], values: &[f32]) {
    let pairs = into.iter_mut().zip(values);
    match fold {
        Fold::Sum => pairs.for_each(|(into, value)| *into += value),
        Fold::Max => pairs.for_each(|(into, &value)| *into = Fold::Max.binary().apply(*into, value)),
    }
}

/// Folds all of `values` into one, in the same order on every instruction set.
#[inline(always)]
pub(super) fn fold_all(fold: Fold, values: &[f32]) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut lanes = [fold.neutral(); LANES];
    for vector in vectors {
        fold_into(fold, &mut lanes, vector);
    }
    rest.iter().fold(fold_lanes(fold, lanes), |so_far, &value| fold.binary().apply(so_far, value))
}

/// Sums the products of `a` and `b`, rounded as [`fold_all`] would have them from a buffer.
#[inline(always)]
fn sum_of_products(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [Fold::Sum.neutral(); LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    a_rest.iter().zip(b_rest).fold(fold_lanes(Fold::Sum, lanes), |so_far, (a, b)| so_far + a * b)
}

#[inline(always)]
fn fold_lanes(fold: Fold, mut lanes: [f32; LANES]) -> f32 {
    for half in [8, 4, 2, 1] {
        let (low, high) = lanes.split_at_mut(half);
        fold_into(fold, low, &high[..half]);
    }
    lanes[0]
}

/// Computes one feature of [`Op::Recur`] if there is a `decay`, and otherwise of [`Op::Shift`].
#[inline(always)]
fn recur(Size { time, batch }: Size, reverse: bool, x: &[f32], decay: Option<&[f32]>, y: &mut [f32]) {
    let start = |step: usize| batch * if reverse { time - 1 - step } else { step };
    let first = start(0)..start(0) + batch;
    if decay.is_some() {
        y[first.clone()].copy_from_slice(&x[first])
    } else {
        y[first].fill(0.0)
    }
    for step in 1..time {
        let (now, before) = (start(step), start(step - 1));
        for row in 0..batch {
            y[now + row] = match decay {
                Some(decay) => decay[now + row].mul_add(y[before + row], x[now + row]),
                None => x[before + row],
            };
        }
    }
}
