//! Recorded values, and the math on them.

mod composed;
mod debugging;
mod images;
mod indexing;
mod loops;
mod operators;

pub(crate) use self::debugging::located;
use crate::bindings::tensors;
pub use crate::bindings::tensors::{Lead, Padding, Shape};
use crate::plugin::granted;

/// A value that the host computes each time a program runs. Operations on it are recorded, not carried out.
///
/// Its shape is up to two symbolic axes, time and batch, and then fixed ones. An `axis` counts the fixed ones alone,
/// from the end if it is negative. A shape error panics, with the operation, the shapes and the caller's line.
#[derive(Clone, Copy)]
pub struct Tensor(pub(crate) u32);

impl From<f64> for Tensor {
    #[track_caller]
    fn from(value: f64) -> Self {
        recorded(tensors::scalar(value as f32))
    }
}

#[track_caller]
pub(crate) fn recorded(answer: Result<u32, String>) -> Tensor {
    Tensor(located(answer))
}

pub(crate) fn handles(tensors: &[Tensor]) -> Vec<u32> {
    tensors.iter().map(|tensor| tensor.0).collect()
}

pub(crate) fn wrapped(handles: Vec<u32>) -> Vec<Tensor> {
    handles.into_iter().map(Tensor).collect()
}

/// Methods that pass their arguments to the host's function as they are.
macro_rules! forward {
    ($($(#[$doc:meta])+ $method:ident($($argument:ident: $type:ty),*) = $function:ident;)*) => {$(
        $(#[$doc])+
        #[must_use]
        #[track_caller]
        pub fn $method(self $(, $argument: $type)*) -> Self {
            recorded(tensors::$function(self.0 $(, $argument)*))
        }
    )*};
}

/// Methods whose other operands are tensors or numbers.
macro_rules! combine {
    ($($(#[$doc:meta])+ $method:ident($($operand:ident),+);)*) => {$(
        $(#[$doc])+
        #[must_use]
        #[track_caller]
        pub fn $method(self $(, $operand: impl Into<Self>)+) -> Self {
            recorded(tensors::$method(self.0 $(, $operand.into().0)+))
        }
    )*};
}

impl Tensor {
    /// Fixed values, in row-major order.
    #[track_caller]
    pub fn constant(dims: &[u32], values: &[f32]) -> Self {
        recorded(tensors::constant(dims, values))
    }

    /// One value, in any shape.
    #[track_caller]
    pub fn full(value: f64, shape: &Shape) -> Self {
        recorded(tensors::full(value as f32, shape))
    }

    /// The numbers from 0 to `len` − 1.
    #[track_caller]
    pub fn iota(len: u32) -> Self {
        recorded(tensors::iota(len))
    }

    /// Numbers in (0, 1), drawn afresh each time that a program runs.
    #[track_caller]
    pub fn uniform(shape: &Shape) -> Self {
        recorded(tensors::uniform(shape))
    }

    /// Standard normal numbers, drawn afresh each time that a program runs.
    #[track_caller]
    pub fn normal(shape: &Shape) -> Self {
        recorded(tensors::normal(shape))
    }

    /// Joins tensors along an axis.
    #[track_caller]
    pub fn concat(parts: &[Self], axis: i32) -> Self {
        recorded(tensors::concat(&handles(parts), axis))
    }

    /// Each step's number in its sequence, from 0 on, as `[time, batch]`.
    #[track_caller]
    pub fn step_number() -> Self {
        recorded(tensors::step_number())
    }

    /// The shape.
    #[track_caller]
    pub fn shape(self) -> Shape {
        granted(tensors::shape_of(self.0))
    }

    /// Names the tensor in errors.
    #[must_use]
    #[track_caller]
    pub fn label(self, name: &str) -> Self {
        granted(tensors::label(self.0, name));
        self
    }

    forward! {
        /// The same value, through which no gradient flows.
        detach() = detach;
        /// |x|.
        abs() = abs;
        /// eˣ.
        exp() = exp;
        /// The natural logarithm.
        log() = log;
        /// The square root.
        sqrt() = sqrt;
        /// The hyperbolic tangent.
        tanh() = tanh;
        /// 1 / (1 + e⁻ˣ).
        sigmoid() = sigmoid;
        /// max(x, 0).
        relu() = relu;
        /// log(1 + eˣ).
        softplus() = softplus;
        /// The sine.
        sin() = sin;
        /// The cosine.
        cos() = cos;
        /// Rounds down.
        floor() = floor;
        /// 1 where the value is neither infinite nor NaN.
        is_finite() = is_finite;
        /// Raises to a fixed power.
        pow(exponent: f32) = pow;
        /// Gives the fixed axes new sizes with the same product.
        reshape(dims: &[u32]) = reshape;
        /// Repeats the tensor along the axes that it lacks, or has only one of.
        broadcast(shape: &Shape) = broadcast;
        /// `len` entries of an axis, from `start` on.
        slice(axis: i32, start: u32, len: u32) = slice;
        /// Reorders the fixed axes.
        permute(order: &[u32]) = permute;
        /// Sums a fixed axis away.
        sum_along(axis: i32) = sum_along;
        /// The mean along a fixed axis.
        mean_along(axis: i32) = mean_along;
        /// The greatest value along a fixed axis.
        max_along(axis: i32) = max_along;
        /// The index of the greatest value along the last axis.
        argmax() = argmax;
        /// The greatest value over time and batch.
        greatest() = max_batch;
        /// Brings the last axis to mean 0 and variance 1.
        layer_norm(epsilon: f32) = layer_norm;
        /// The logarithm of the softmax along the last axis.
        log_softmax() = log_softmax;
        /// The softmax along the last axis.
        softmax() = softmax;
        /// The number of ones among the low 24 bits of a whole number.
        bit_count() = bit_count;
        /// Adds entries at both ends of an axis.
        pad(axis: i32, before: u32, after: u32, padding: Padding) = pad;
        /// Adds a last axis that is 1 at each index.
        one_hot(classes: u32) = one_hot;
        /// The first step of a sequence.
        first() = first;
        /// The last step of a sequence.
        last() = last;
        /// One step of a sequence, counted from the end if `time` is negative.
        step(time: i32) = step;
        /// `len` steps of a sequence, from the step `time` on, as `[batch, len, ...]`.
        slice_time(time: i32, len: u32) = slice_time;
        /// The sum of a sequence's steps.
        sum_time() = sum_time;
    }

    combine! {
        /// The elementwise minimum.
        min(other);
        /// The elementwise maximum.
        max(other);
        /// 1 where this is less, else 0.
        less(other);
        /// 1 where this is no greater, else 0.
        less_equal(other);
        /// 1 where they are equal, else 0.
        equal(other);
        /// `then` where this is not zero, else `otherwise`.
        select(then, otherwise);
        /// Keeps values within bounds.
        clamp(low, high);
        /// The gradient of this scalar at a tensor.
        grad(at);
        /// The entry of the last axis at each index.
        take(index);
        /// The row of this `[classes, features]` table at each index.
        embedding(index);
        /// The angle of the point whose y this is, from −π to π.
        atan2(x);
        /// The quotient, rounded down. It is exact for whole numbers up to 2²⁴.
        floor_div(divisor);
        /// The low 24 bits of the sum of two whole numbers.
        wrapping_add(other);
        /// The low 24 bits of the product of two whole numbers.
        wrapping_mul(other);
        /// PyTorch's `matmul`, on the fixed axes. Either operand may have a batch.
        matmul(other);
    }

    /// x².
    #[must_use]
    #[track_caller]
    pub fn square(self) -> Self {
        self * self
    }

    /// Joins the fixed axes into one.
    #[must_use]
    #[track_caller]
    pub fn flatten(self) -> Self {
        self.reshape(&[self.shape().dims.iter().product()])
    }

    /// The sum over time and batch. The fixed axes stay.
    #[must_use]
    #[track_caller]
    pub fn sum(self) -> Self {
        self.warn_if_unbatched("sum");
        recorded(tensors::sum_batch(self.0))
    }

    /// The mean over time and batch. The fixed axes stay.
    #[must_use]
    #[track_caller]
    pub fn mean(self) -> Self {
        self.warn_if_unbatched("mean");
        recorded(tensors::mean_batch(self.0, None))
    }

    /// The mean over the rows where `mask` is not zero.
    #[must_use]
    #[track_caller]
    pub fn mean_where(self, mask: Self) -> Self {
        recorded(tensors::mean_batch(self.0, Some(mask.0)))
    }

    /// The variance over time and batch, about their mean.
    #[must_use]
    #[track_caller]
    pub fn variance(self) -> Self {
        (self - self.mean()).square().mean()
    }

    /// `self · weight + bias`, for a weight of `[inputs, outputs]`.
    #[must_use]
    #[track_caller]
    pub fn linear(self, weight: Self, bias: Option<Self>) -> Self {
        recorded(tensors::linear(self.0, weight.0, bias.map(|bias| bias.0)))
    }

    /// `y[t] = x[t] + decay[t] · y[t + 1]`: the discounted sum of what is to come.
    #[must_use]
    #[track_caller]
    pub fn accumulate_future(self, decay: impl Into<Self>) -> Self {
        recorded(tensors::accumulate(self.0, decay.into().0, true))
    }

    /// `y[t] = x[t] + decay[t] · y[t − 1]`: the discounted sum of what has been.
    #[must_use]
    #[track_caller]
    pub fn accumulate_past(self, decay: impl Into<Self>) -> Self {
        recorded(tensors::accumulate(self.0, decay.into().0, false))
    }

    /// Each step's successor; zero at the last.
    #[must_use]
    #[track_caller]
    pub fn following(self) -> Self {
        recorded(tensors::shift(self.0, true))
    }

    /// Each step's predecessor; zero at the first.
    #[must_use]
    #[track_caller]
    pub fn preceding(self) -> Self {
        recorded(tensors::shift(self.0, false))
    }
}
