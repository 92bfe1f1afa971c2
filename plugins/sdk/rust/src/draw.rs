//! Random numbers for a [`TensorEnvironment`](crate::TensorEnvironment) or a [`TensorGame`](crate::TensorGame).
//!
//! Each call gives every episode numbers of its own, which depend only on the episode's seed and its step. The result
//! has the shape of the arguments, broadcast together. `Tensor::uniform`, `Tensor::normal` and the samples of a
//! `Distribution` are keyed in the same way, and give any other shape.

use crate::tensor::{Lead, Shape, Tensor};

/// A number between two bounds.
#[track_caller]
pub fn uniform(low: impl Into<Tensor>, high: impl Into<Tensor>) -> Tensor {
    let low = low.into();
    let span = high.into() - low;
    low + span * Tensor::uniform(&rows_like(span))
}

/// A number from a normal distribution.
#[track_caller]
pub fn normal(mean: impl Into<Tensor>, deviation: impl Into<Tensor>) -> Tensor {
    let (mean, deviation) = (mean.into(), deviation.into());
    mean + deviation * Tensor::normal(&rows_like(mean + deviation))
}

/// 1 with this probability, and else 0.
#[track_caller]
pub fn chance(probability: impl Into<Tensor>) -> Tensor {
    let probability = probability.into();
    Tensor::uniform(&rows_like(probability)).less(probability)
}

/// A whole number from 0 to `count` − 1.
#[track_caller]
pub fn below(count: impl Into<Tensor>) -> Tensor {
    uniform(0.0, count).floor()
}

#[track_caller]
fn rows_like(x: Tensor) -> Shape {
    Shape { lead: Lead::Batch, dims: x.shape().dims }
}
