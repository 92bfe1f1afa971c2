//! Saves passes over wide, unbatched values, such as the gradient that an optimiser takes. No result changes by a bit.

use crate::compile::{BufferId, Index, Instr, Kernel, Line, Plan, Step};
use crate::op::{Axis, Binary, Fold, Op};

/// Merges each kernel that only squares a buffer with the sum of those squares that follows it, so that they are never
/// stored. The merged step is a sum with two operands, which adds up their products.
pub(super) fn merge_sums_of_squares(plan: &mut Plan) {
    let mentions = plan.mentions();
    for phase in plan.phases.iter_mut().filter(|phase| !phase.batched) {
        phase.steps.dedup_by(|sum, before| {
            let (Step::Fused(kernel), Step::Single { op, args, out }) = (&*before, &*sum) else { return false };
            let Some((source, squares)) = squaring(kernel) else { return false };
            let whole = Axis { outer: 1, len: plan.buffers[source].width, inner: 1 };
            let merges = *op == Op::Reduce(Fold::Sum, whole) && args[..] == [squares] && mentions[squares] == 2;
            if merges {
                *before = Step::Single { op: op.clone(), args: vec![source; 2], out: *out };
            }
            merges
        });
    }
}

/// If all that a kernel does is to square a buffer: that buffer, and the one that receives the squares.
fn squaring(kernel: &Kernel) -> Option<(BufferId, BufferId)> {
    match kernel.lines[..] {
        [
            Line { instr: Instr::Load { buffer, feature: Index::Own(0), .. }, store: None },
            Line { instr: Instr::Binary(Binary::Mul, 0, 0), store: Some((squares, _)) },
        ] => Some((buffer, squares)),
        _ => None,
    }
}

/// For each buffer: the buffer that it lies in, and its offset there. Most lie in themselves. A total that only a
/// concatenation reads lies in that concatenation's result, and so need not be copied to it.
pub(super) fn homes(plan: &Plan) -> Vec<(BufferId, usize)> {
    let (mentions, mut homes) = (plan.mentions(), Vec::from_iter((0..plan.buffers.len()).map(|id| (id, 0))));
    let mut is_total = vec![false; plan.buffers.len()];
    plan.steps().filter_map(Step::total).for_each(|total| is_total[total] = true);
    for step in plan.phases.iter().filter(|phase| !phase.batched).flat_map(|phase| &phase.steps) {
        let Step::Single { op: Op::Concat { outer: 1 }, args, out } = step else { continue };
        let mut offset = 0;
        for &part in args {
            if is_total[part] && mentions[part] == 2 {
                homes[part] = (*out, offset);
            }
            offset += plan.buffers[part].width;
        }
    }
    homes
}
