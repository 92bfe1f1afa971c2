//! The player's input format: a program for one row at a time, as a list of steps.
//!
//! The host's `sandlot-tensor` crate includes this file to write the format, so the file may depend only on `serde`.

use serde::{Deserialize, Serialize};

/// An elementwise function. Comparisons give 1 or 0. `Relu`, `Min` and `Max` give NaN if an operand is NaN.
/// `exact.rs` defines the functions on integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names explain themselves")]
pub enum Function {
    Neg,
    Abs,
    Exp,
    Log,
    Sqrt,
    Tanh,
    Sigmoid,
    Relu,
    Softplus,
    Sin,
    Cos,
    Floor,
    Finite,
    BitCount,
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    Less,
    LessOrEqual,
    Equal,
    Atan2,
    FloorDiv,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    WrappingAdd,
    WrappingMul,
    /// The second operand where the first is not 0, else the third.
    Select,
}

/// How a step's values are computed from its operands. An axis is given as `[outer, len, inner]`: the product of the
/// sizes before it, its own size, and the product of the sizes after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Reads the input column with this name.
    Input(String),
    /// Reads the program's weights and constants, from this offset on.
    Numbers(usize),
    /// Draws uniform numbers in (0, 1).
    Random,
    /// Broadcasts an operand that all rows share across the batch. For a single row it changes nothing.
    Spread,
    /// Applies an elementwise function. Each operand is as wide as the step.
    Apply(Function),
    /// Broadcasts `[outer, inner]` to `[outer, len, inner]`.
    Repeat([usize; 3]),
    /// Keeps part of an axis. The fields are the axis, the first entry to keep, and the number of entries.
    Slice([usize; 3], usize, usize),
    /// Reorders axes. The fields are the operand's sizes, and the operand's axis for each axis of the result.
    Permute(Vec<usize>, Vec<usize>),
    /// Reduces an axis away, with `Add` or `Max`.
    Reduce(Function, [usize; 3]),
    /// Joins operands of shape `[outer, _]` along their second axis. The field is `outer`.
    Concat(usize),
    /// Convolves an image. The operands are the image, the weights and an optional bias. A dense layer has a 1 x 1
    /// kernel.
    Convolve(Geometry),
    /// The transpose of a convolution, which makes an image from its result. The operands are that result and the weights.
    Deconvolve(Geometry),
    /// Multiplies `[groups, m, k]` by `[groups, k, n]`. The field is `[groups, m, k, n]`.
    MatMul([usize; 4]),
    /// Of an array with this axis and indices of `[outer, count]`, reads the entries that the indices pick. An index that
    /// is fractional, NaN or out of range reads zeros.
    Gather([usize; 3]),
    /// Of an array with this axis, indices and values, updates the entries that the indices pick, in order. The flag
    /// says to add the values rather than overwrite.
    Scatter([usize; 3], bool),
    /// The indices of the greatest values in each run of the operand, greatest first. NaN is the greatest, and in a tie
    /// the lower index comes first. The fields are the length of a run, and the number of its indices to keep.
    TopK(usize, usize),
    /// A loop's carry with this number, as a round starts. The operand is its value before the first round. The carries
    /// of a loop are consecutive steps, and the steps from there to its `Loop` are its body.
    Carry(usize),
    /// Ends a round of a loop, whose operands are its carries and then each carry's next value. The fields are the number
    /// of rounds, and whether further rounds change nothing once the last carry is zero.
    Loop(usize, bool),
    /// The carry with this number, after the last round of the `Loop` that is the operand.
    Looped(usize),
}

/// The sizes of a convolution. The image is `[height, width, inputs]`, and the weights are
/// `[kernel.., inputs, outputs]`. Each pair is a height and a width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names explain themselves")]
pub struct Geometry {
    pub image: [usize; 2],
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub inputs: usize,
    pub outputs: usize,
}

/// One operation of a program. Its result is a vector of `f32`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// How the result is computed.
    pub action: Action,
    /// The indices of the earlier steps whose results are the operands.
    pub operands: Vec<usize>,
    /// The number of values in the result.
    pub width: usize,
}
