//! Methods that are composed of the host's operations.

use super::{Shape, Tensor};

/// The position of `axis` among `rank` fixed axes. `operation` and `x` are named if there is no such axis.
#[track_caller]
fn position(operation: &str, x: Tensor, axis: i32, rank: usize) -> usize {
    let position = if axis < 0 { rank as i64 + i64::from(axis) } else { i64::from(axis) };
    assert!((0..rank as i64).contains(&position), "`{operation}`: {x} has no fixed axis {axis}");
    position as usize
}

impl Tensor {
    /// Uniform numbers between two bounds, drawn afresh each time that a program runs.
    #[track_caller]
    pub fn uniform_between(low: impl Into<Self>, high: impl Into<Self>, shape: &Shape) -> Self {
        let low = low.into();
        low + (high.into() - low) * Self::uniform(shape)
    }

    /// Whole numbers from 0 to `count` − 1, each as likely as the next.
    #[track_caller]
    pub fn random_below(count: impl Into<Self>, shape: &Shape) -> Self {
        let count = count.into();
        (count * Self::uniform(shape)).floor().min(count - 1.0)
    }

    /// Joins tensors along a new fixed axis, which becomes `axis`. A part with fewer axes than another broadcasts.
    #[track_caller]
    pub fn stack(parts: &[Self], axis: i32) -> Self {
        let widest = parts.iter().map(|part| part.shape().dims).max_by_key(Vec::len).unwrap_or_default();
        let mut raised = Vec::new();
        for part in parts {
            raised.push(part.broadcast(&Shape { dims: widest.clone(), ..part.shape() }).unsqueeze(axis));
        }
        Self::concat(&raised, axis)
    }

    /// Adds a fixed axis of size 1, which becomes `axis`.
    #[must_use]
    #[track_caller]
    pub fn unsqueeze(self, axis: i32) -> Self {
        let mut dims = self.shape().dims;
        dims.insert(position("unsqueeze", self, axis, dims.len() + 1), 1);
        self.reshape(&dims)
    }

    /// Drops a fixed axis, whose size must be 1.
    #[must_use]
    #[track_caller]
    pub fn squeeze(self, axis: i32) -> Self {
        let mut dims = self.shape().dims;
        let size = dims.remove(position("squeeze", self, axis, dims.len()));
        assert!(size == 1, "`squeeze`: the fixed axis {axis} of {self} has {size} entries");
        self.reshape(&dims)
    }

    /// One entry of a fixed axis, without that axis.
    #[must_use]
    #[track_caller]
    pub fn at(self, axis: i32, index: u32) -> Self {
        self.slice(axis, index, 1).squeeze(axis)
    }

    /// Swaps two fixed axes.
    #[must_use]
    #[track_caller]
    pub fn transpose(self, a: i32, b: i32) -> Self {
        let rank = self.shape().dims.len();
        let mut order = Vec::from_iter(0..rank as u32);
        order.swap(position("transpose", self, a, rank), position("transpose", self, b, rank));
        self.permute(&order)
    }

    /// The elementwise minimum: [`Tensor::min`] by PyTorch's name.
    #[must_use]
    #[track_caller]
    pub fn minimum(self, other: impl Into<Self>) -> Self {
        self.min(other)
    }

    /// The elementwise maximum: [`Tensor::max`] by PyTorch's name.
    #[must_use]
    #[track_caller]
    pub fn maximum(self, other: impl Into<Self>) -> Self {
        self.max(other)
    }

    /// The least value along a fixed axis.
    #[must_use]
    #[track_caller]
    pub fn min_along(self, axis: i32) -> Self {
        -(-self).max_along(axis)
    }

    /// The index of the least value along the last axis.
    #[must_use]
    #[track_caller]
    pub fn argmin(self) -> Self {
        (-self).argmax()
    }

    /// The index of the greatest value along the last axis, among those where `mask` is not zero, if there is a mask.
    /// A mask that allows nothing gives 0.
    #[must_use]
    #[track_caller]
    pub fn argmax_among(self, mask: Option<Self>) -> Self {
        // A masked value becomes finite, since `--debug-numerics` would report −∞, and less than any that is allowed.
        match mask {
            Some(mask) => mask.select(self.max(-3e38), -3.4e38).argmax(),
            None => self.argmax(),
        }
    }

    /// 1 where this is greater, else 0.
    #[must_use]
    #[track_caller]
    pub fn greater(self, other: impl Into<Self>) -> Self {
        other.into().less(self)
    }

    /// 1 where this is no less, else 0.
    #[must_use]
    #[track_caller]
    pub fn greater_equal(self, other: impl Into<Self>) -> Self {
        other.into().less_equal(self)
    }

    /// 1 where they differ, else 0.
    #[must_use]
    #[track_caller]
    pub fn not_equal(self, other: impl Into<Self>) -> Self {
        !self.equal(other)
    }

    /// −1, 0 or 1.
    #[must_use]
    #[track_caller]
    pub fn sign(self) -> Self {
        self.greater(0.0) - self.less(0.0)
    }

    /// Rounds up.
    #[must_use]
    #[track_caller]
    pub fn ceil(self) -> Self {
        -(-self).floor()
    }

    /// Rounds to the nearest whole number. A tie goes to the even one.
    #[must_use]
    #[track_caller]
    pub fn round(self) -> Self {
        let below = self.floor();
        let (rest, odd) = (self - below, below - 2.0 * (below / 2.0).floor());
        below + rest.equal(0.5).select(odd, rest.greater(0.5))
    }
}
