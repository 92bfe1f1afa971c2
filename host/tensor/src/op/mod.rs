//! The primitive operations. Everything else is recorded in terms of these, and both back ends implement all of them.

mod function;
mod geometry;

pub use function::{Binary, Fold, Unary};
pub(crate) use geometry::{Axis, Factors, Lookup, Window};

use crate::table::Column;

/// An `f32` holds every integer up to this one, so it bounds indices and the rounds of loops.
pub(crate) const MAX_EXACT: usize = 1 << 24;

/// What a scatter does with the entry that an index picks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Update {
    /// Overwrites it. Of several equal indices, the last wins.
    Replace,
    /// Adds to it.
    Add,
}

/// The three matrix products of a dense or convolutional layer. The gradients of each are computed by the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Product {
    /// The layer's output y, from `(x, weight)` and an optional bias.
    Forward,
    /// The input's gradient dx, from `(dy, weight)`.
    Input,
    /// The weight's gradient, from `(x, dy)`, summed over the batch.
    Weight,
}

/// Work that is fused into the end of a matrix product. The scheduler adds it after differentiation, so it needs no
/// gradient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Epilogue {
    Nothing,
    /// Passes a forward product through an activation.
    Apply(Unary),
    /// Passes an input's gradient back through the activation whose values are the third operand.
    Slope(Binary),
    /// Also computes the bias's gradient, and stores it after the weight's.
    Bias,
}

/// A primitive operation. Elementwise operands have exactly the result's shape: broadcasting is explicit, as `Repeat`
/// and `Spread`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// One value in every position, held as the bits of an `f32` so that operations can be hashed.
    Constant(u32),
    /// Each feature's own index.
    Iota,
    /// The values of the state from this offset on: one variable, or several adjacent ones.
    State(usize),
    /// Uniform in (0, 1). Feature `f` draws from stream `first + f · rounds + round`. Inside loops, which have `rounds`
    /// rounds in all, `round` is the one unbatched number of the operand. Elsewhere there is no operand.
    Random {
        first: u32,
        rounds: u32,
    },
    /// Loads a column of the table.
    Read(Column),
    /// Stores the operand in a column of the table.
    Write(Column),
    /// The operand unchanged, as a distinct node that a gradient can be taken at. The number keeps equal marks from
    /// being merged.
    Mark(usize),
    /// The operand unchanged, with no gradient flowing through.
    Detach,
    Unary(Unary),
    Binary(Binary),
    /// Of `(condition, then, otherwise)`, gives `then` where the condition is not zero, else `otherwise`.
    Select,
    /// Broadcasts `[outer, inner]` to `[outer, len, inner]`.
    Repeat(Axis),
    /// Keeps `len` entries of an axis, from `start` on.
    Slice {
        axis: Axis,
        start: usize,
        len: usize,
    },
    /// Reorders the fixed axes `dims`: axis `i` of the result is axis `order[i]` of the operand.
    Permute {
        dims: Vec<usize>,
        order: Vec<usize>,
    },
    /// Broadcasts along the symbolic axes that the result has and the operand lacks.
    Spread,
    /// One step of a sequence.
    At(usize),
    /// Reduces `[outer, len, inner]` to `[outer, inner]`.
    Reduce(Fold, Axis),
    /// Joins operands of shape `[outer, _]` along their second axis.
    Concat {
        outer: usize,
    },
    /// Reduces over all rows of the batch. The result is called a *total*.
    Total(Fold),
    /// Builds a sequence from one operand for each step.
    Stack,
    /// `(x, a)` to y, where `y[t] = x[t] + a[t] · y[t − 1]`; in reverse, `y[t + 1]`.
    Recur {
        reverse: bool,
    },
    /// `y[t] = x[t − 1]`; in reverse, `x[t + 1]`. Zero past the end.
    Shift {
        reverse: bool,
    },
    /// One of the matrix products of a dense or convolutional layer.
    Product(Product, Window, Epilogue),
    /// Multiplies each row's own matrices. Both operands have the result's symbolic axes.
    MatMul(Factors),
    /// Of `(array, indices)`, the entries that the indices pick. A *bad* index, which is fractional, NaN or out of
    /// range, reads zeros. Each operand has the result's symbolic axes, or none.
    Gather(Lookup),
    /// Of `(array, indices, values)`, the array with the entries that the indices pick updated in order. A bad index
    /// writes nothing. The indices have the result's symbolic axes or none, and the other operands have the result's.
    Scatter(Update, Lookup),
    /// Of batched `(indices, values)`, one array of zeros to which every row has scattered its values by adding. It is
    /// a total.
    ScatterTotal(Lookup),
    /// The indices of the `count` greatest values along an axis whose `inner` is 1, greatest first. NaN is the greatest
    /// value, and in a tie the lower index comes first.
    TopK(Lookup),
    /// For each channel of each pixel of the window's result, the feature of the image that is greatest under the
    /// kernel, in the order of [`Op::TopK`].
    Winners(Window),
    /// A value that the loop `scope` carries, as a round starts. The operand is its value before the first round. The
    /// nodes that depend on a loop's carries are its body.
    Carry {
        scope: usize,
        slot: usize,
    },
    /// Runs the body of the loop `scope`. The operands are its carries, and then each carry's value after a round.
    Loop {
        scope: usize,
    },
    /// One carry of the operand, which is a loop, after the last round.
    Looped {
        slot: usize,
    },
    /// Stands for a gradient that flows through the loop `scope`. If it is needed, the loop is unrolled instead.
    LoopGradient {
        scope: usize,
    },
}

impl Op {
    pub fn constant(value: f32) -> Self {
        Self::Constant(value.to_bits())
    }

    pub fn product(product: Product, window: Window) -> Self {
        Self::Product(product, window, Epilogue::Nothing)
    }

    /// Whether this only rearranges its operand, and so costs nothing until something loads it.
    pub fn is_view(&self) -> bool {
        use Op::*;
        matches!(self, Mark(_) | Detach | Repeat(_) | Slice { .. } | Permute { .. } | Spread | At(_))
    }

    /// Whether this reduces over the batch, so that threads and devices must combine their partial results.
    pub fn is_total(&self) -> bool {
        matches!(self, Self::Total(_) | Self::ScatterTotal(_) | Self::Product(Product::Weight, ..))
    }
}
