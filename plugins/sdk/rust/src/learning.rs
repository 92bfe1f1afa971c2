//! Layers that behave differently while they are learning.

use crate::bindings::variables;
use crate::plugin::granted;
use crate::tensor::{Shape, Tensor, recorded};
use crate::variable::{Init, Variable};

/// In a policy's `apply`: 1 if the algorithm learns from this application of the network, else 0.
///
/// It does if a loss's gradient flows back through the outputs, to train this network. So acting, computing a target,
/// and applying a copy or a frozen network give 0. The other branch of a `select` on it costs nothing.
#[track_caller]
pub fn learning() -> Tensor {
    recorded(variables::learning())
}

impl Variable {
    /// In a policy's `apply`: gives this statistic a new value at the program's end, if [`learning`] is 1.
    #[track_caller]
    pub fn keep(self, x: Tensor) {
        granted(variables::keep(self.0, x.0));
    }
}

/// Batch normalisation (Ioffe and Szegedy, 2015) of the last axis, as PyTorch defines it.
///
/// While [`learning`] it uses the minibatch's moments, over the rows and all other axes. Otherwise it uses their
/// running means.
#[derive(Debug, Clone, Copy)]
pub struct BatchNorm {
    scale: Variable,
    shift: Variable,
    mean: Variable,
    variance: Variable,
    /// The share of the running moments that each minibatch replaces. It starts as 0.1.
    pub momentum: f64,
    /// What is added to the variance. It starts as 1e-5.
    pub epsilon: f64,
}

impl BatchNorm {
    /// A layer that starts by only standardising.
    #[track_caller]
    pub fn new(name: &str, features: u32) -> Self {
        Self {
            scale: Variable::parameter(&format!("{name}.scale"), &[features], Init::Fill(1.0)),
            shift: Variable::parameter(&format!("{name}.shift"), &[features], Init::Fill(0.0)),
            mean: Variable::statistic(&format!("{name}.mean"), &[features], Init::Fill(0.0)),
            variance: Variable::statistic(&format!("{name}.variance"), &[features], Init::Fill(1.0)),
            momentum: 0.1,
            epsilon: 1e-5,
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        let (shape, kept_mean, kept_variance) = (x.shape(), self.mean.read(), self.variance.read());
        let features = kept_mean.shape().dims[0];
        assert!(shape.dims.last() == Some(&features), "`BatchNorm` has {features} features, unlike {x}");
        let places = shape.dims.iter().product::<u32>() / features;
        let rows = x.reshape(&[places, features]);
        let mean = rows.mean_along(0).mean();
        let variance = (rows - mean).square().mean_along(0).mean();

        let count = Tensor::full(places.into(), &Shape { dims: Vec::new(), ..shape }).sum();
        let unbiased = count.greater(1.0).select(variance * count / (count - 1.0).max(1.0), kept_variance);
        self.mean.keep(kept_mean + self.momentum * (mean - kept_mean));
        self.variance.keep(kept_variance + self.momentum * (unbiased - kept_variance));

        let (mean, variance) = (learning().select(mean, kept_mean), learning().select(variance, kept_variance));
        (x - mean) * (self.scale.read() / (variance + self.epsilon).sqrt()) + self.shift.read()
    }
}

/// Dropout (Srivastava et al., 2014). While [`learning`] it zeroes values at random, and scales the others up to keep
/// their mean. Otherwise it changes nothing.
#[derive(Debug, Clone, Copy)]
pub struct Dropout {
    chance: f64,
}

impl Dropout {
    /// A layer that zeroes each value with this chance, which must be below 1.
    #[track_caller]
    pub fn new(chance: f64) -> Self {
        assert!((0.0..1.0).contains(&chance), "`Dropout` takes a chance from 0 to below 1, not {chance}");
        Self { chance }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        if self.chance == 0.0 {
            return x;
        }
        let dropped = Tensor::uniform(&x.shape()).less(self.chance);
        learning().select(dropped.select(0.0, x * (1.0 / (1.0 - self.chance))), x)
    }
}
