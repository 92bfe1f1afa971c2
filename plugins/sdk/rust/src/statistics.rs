//! Running statistics, for normalising observations and rewards.

use crate::program::Program;
use crate::tensor::Tensor;
use crate::variable::{Init, Variable};

/// Keeps a feature that never varies from being divided by zero.
const EPSILON: f64 = 1e-8;

/// The mean and variance of everything seen so far. They are weights, so they travel wherever the network does.
#[derive(Debug, Clone, Copy)]
pub struct RunningMoments {
    mean: Variable,
    variance: Variable,
    count: Variable,
}

impl RunningMoments {
    /// Moments of values with these fixed axes. Until the first update they are 0 and 1.
    #[track_caller]
    pub fn new(name: &str, dims: &[u32]) -> Self {
        let statistic = |part, dims, value| Variable::statistic(&format!("{name}.{part}"), dims, Init::Fill(value));
        Self {
            mean: statistic("mean", dims, 0.0),
            variance: statistic("variance", dims, 1.0),
            count: statistic("count", &[], 1e-4),
        }
    }

    /// Makes a program merge its rows of `x` in.
    #[track_caller]
    pub fn update(self, program: Program, x: Tensor) {
        let mut row = x.shape();
        row.dims.clear();
        let rows = Tensor::full(1.0, &row).sum();
        let count = self.count.read() + rows;
        let (share, shift) = (rows / count, x.mean() - self.mean.read());
        let variance = (1.0 - share) * (self.variance.read() + share * shift.square()) + share * x.variance();
        program.assign(self.mean, self.mean.read() + share * shift);
        program.assign(self.variance, variance);
        program.assign(self.count, count);
    }

    /// `x` in standard deviations, without moving its zero.
    #[track_caller]
    pub fn scale(self, x: Tensor) -> Tensor {
        x * (1.0 / (self.variance.read() + EPSILON).sqrt())
    }

    /// `x` in standard deviations from the mean.
    #[track_caller]
    pub fn standardize(self, x: Tensor) -> Tensor {
        self.scale(x - self.mean.read())
    }
}
