//! Layers that normalise the last axis.

use super::{Graph, Tensor};
use crate::error::Result;
use crate::op::{Fold, Unary};

impl Graph {
    /// Normalises the last axis to mean 0 and variance 1. `epsilon` is added to the variance.
    pub fn layer_norm(&mut self, x: Tensor, epsilon: f32) -> Result<Tensor> {
        let last = self.shape(x)?.position("layer-norm", -1)?;
        let mean = self.mean_along(x, -1)?;
        let mean = self.insert_axis(mean, last)?;
        let centred = self.sub(x, mean)?;
        let squares = self.square(centred)?;
        let variance = self.mean_along(squares, -1)?;
        let variance = self.offset(variance, epsilon)?;
        let deviation = self.unary(Unary::Sqrt, variance)?;
        let deviation = self.insert_axis(deviation, last)?;
        self.div(centred, deviation)
    }

    /// The logarithm of the softmax along the last axis.
    pub fn log_softmax(&mut self, x: Tensor) -> Result<Tensor> {
        let shifted = self.below_greatest("log-softmax", x)?;
        let weights = self.unary(Unary::Exp, shifted)?;
        let sum = self.reduce_keeping(Fold::Sum, weights)?;
        let log_sum = self.unary(Unary::Log, sum)?;
        self.sub(shifted, log_sum)
    }

    /// The softmax along the last axis.
    pub fn softmax(&mut self, x: Tensor) -> Result<Tensor> {
        let shifted = self.below_greatest("softmax", x)?;
        let weights = self.unary(Unary::Exp, shifted)?;
        let sum = self.reduce_keeping(Fold::Sum, weights)?;
        self.div(weights, sum)
    }

    /// Subtracts the greatest value along the last axis, which changes no softmax and keeps it from overflowing.
    fn below_greatest(&mut self, operation: &'static str, x: Tensor) -> Result<Tensor> {
        self.shape(x)?.position(operation, -1)?;
        let greatest = self.reduce_keeping(Fold::Max, x)?;
        let greatest = self.detach(greatest)?;
        self.sub(x, greatest)
    }
}
