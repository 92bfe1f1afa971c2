//! Running statistics, for normalising observations and rewards.

use crate::program::Program;
use crate::tensor::Tensor;
use crate::variable::{Init, Variable};

/// Keeps a value that is always 0 from being divided by zero. It is tiny, so that tiny values are standardised too.
const EPSILON: f64 = 1e-24;
/// The deviation that rounding alone gives a constant, as a share of its mean.
const ROUNDING: f64 = 1e-7;
/// The weight of the initial mean and variance. It is tiny, since real values may be very far from them.
const FIRST_COUNT: f32 = 1e-20;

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
            count: statistic("count", &[], FIRST_COUNT),
        }
    }

    /// Makes a program update the moments from its rows of `x`. Any extra leading axes of `x` are pooled.
    #[track_caller]
    pub fn update(self, program: Program, x: Tensor) {
        self.update_where(program, x, None);
    }

    /// Like [`RunningMoments::update`], but from only the rows in which `counted`, if it is given, is 1.
    #[track_caller]
    pub fn update_where(self, program: Program, x: Tensor, counted: Option<Tensor>) {
        let (mut row, dims) = (x.shape(), self.mean.read().shape().dims);
        let pooled = std::mem::take(&mut row.dims).len() - dims.len();
        let rows = counted.unwrap_or_else(|| Tensor::full(1.0, &row)).sum();
        let over_rows = |x: Tensor| counted.map_or_else(|| x.mean(), |counted| (counted * x).sum() / rows.max(1.0));
        let mean = |x: Tensor| (0..pooled).fold(over_rows(x), |x, _| x.mean_along(0));
        let (count, middle) = (self.count.read() + rows, mean(x));
        let (share, shift, spread) = (rows / count, middle - self.mean.read(), mean((x - middle).square()));
        let variance = (1.0 - share) * (self.variance.read() + share * shift.square()) + share * spread;
        program.assign(self.mean, self.mean.read() + share * shift);
        program.assign(self.variance, variance);
        program.assign(self.count, count);
    }

    /// The mean.
    #[track_caller]
    pub fn mean(self) -> Tensor {
        self.mean.read()
    }

    /// The standard deviation. It is never 0.
    #[track_caller]
    pub fn deviation(self) -> Tensor {
        (self.variance.read() + (ROUNDING * self.mean()).square() + EPSILON).sqrt()
    }

    /// The root of the mean square. It is never 0.
    #[track_caller]
    pub fn root_mean_square(self) -> Tensor {
        (self.variance.read() + self.mean().square() + EPSILON).sqrt()
    }

    /// `x` in standard deviations, without moving its zero.
    #[track_caller]
    pub fn scale(self, x: Tensor) -> Tensor {
        x * (1.0 / self.deviation())
    }

    /// `x` in standard deviations from the mean.
    #[track_caller]
    pub fn standardize(self, x: Tensor) -> Tensor {
        self.scale(x - self.mean.read())
    }
}
