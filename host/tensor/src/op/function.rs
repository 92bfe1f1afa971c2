//! The functions that are applied to single values: elementwise, or to fold many values into one.
//!
//! The *bit functions* take integers from −2²⁴ to 2²⁴ − 1, all of which an `f32` holds exactly, in two's complement.
//! They give NaN for any other operand, and for a negative shift.

/// An elementwise function of one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unary {
    /// The value itself, but computed, so that it can be given memory of its own.
    Copy,
    /// −x.
    Neg,
    /// |x|.
    Abs,
    /// eˣ.
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
    /// The hyperbolic tangent.
    Tanh,
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// max(x, 0).
    Relu,
    /// log(1 + eˣ), without overflow.
    Softplus,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The greatest integer that is not above x.
    Floor,
    /// 1 if x is finite, else 0.
    Finite,
    /// The number of ones among the low 24 bits.
    BitCount,
}

/// An elementwise function of two values. Comparisons give 1 or 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    /// a + b.
    Add,
    /// a − b.
    Sub,
    /// a · b.
    Mul,
    /// a / b.
    Div,
    /// The lesser of a and b; NaN if either is NaN.
    Min,
    /// The greater of a and b; NaN if either is NaN.
    Max,
    /// a < b.
    Less,
    /// a ≤ b.
    LessEqual,
    /// a = b.
    Equal,
    /// a where b is positive, else 0: a gradient through ReLU.
    Gate,
    /// a · (1 − b²): a gradient through tanh.
    TanhSlope,
    /// A uniform number in (0, 1) that is a hash of the bits of a and b. It has no gradient.
    Draw,
    /// The angle of the point (b, a), from −π to π.
    Atan2,
    /// The greatest integer that is not above a / b. It is exact for integers up to 2²⁴.
    FloorDiv,
    /// a − b · ⌊a / b⌋, which has the sign of b. It is exact for integers up to 2²⁴.
    Remainder,
    /// The bits that both have.
    BitAnd,
    /// The bits that either has.
    BitOr,
    /// The bits that just one has.
    BitXor,
    /// The low 24 bits of a · 2ᵇ.
    ShiftLeft,
    /// ⌊a / 2ᵇ⌋.
    ShiftRight,
    /// The low 24 bits of a + b.
    WrappingAdd,
    /// The low 24 bits of a · b.
    WrappingMul,
}

impl Binary {
    /// The operation's name in error messages.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Min => "min",
            Self::Max => "max",
            Self::Less => "less",
            Self::LessEqual => "less-equal",
            Self::Equal => "equal",
            Self::Gate => "gate",
            Self::TanhSlope => "tanh-slope",
            Self::Draw => "draw",
            Self::Atan2 => "atan2",
            Self::FloorDiv => "floor-div",
            Self::Remainder => "remainder",
            Self::BitAnd => "bit-and",
            Self::BitOr => "bit-or",
            Self::BitXor => "bit-xor",
            Self::ShiftLeft => "shift-left",
            Self::ShiftRight => "shift-right",
            Self::WrappingAdd => "wrapping-add",
            Self::WrappingMul => "wrapping-mul",
        }
    }
}

/// How a reduction combines many values into one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fold {
    /// The sum of the values.
    Sum,
    /// The greatest of the values.
    Max,
}

impl Fold {
    /// The function that combines two values.
    pub(crate) fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Max => Binary::Max,
        }
    }

    /// The value that leaves every other unchanged when it is folded in.
    pub(crate) fn neutral(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f32::NEG_INFINITY,
        }
    }

    /// The value that stands in for a row of padding. It is finite because shaders need not honour infinities.
    pub(crate) fn padding(self) -> f32 {
        self.neutral().max(f32::MIN)
    }
}
