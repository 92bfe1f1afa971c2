//! Probability distributions.

use crate::bindings::distributions;
use crate::tensor::{Tensor, located, recorded};

/// A distribution for each row. A row's entries are independent, so their log-probabilities are summed.
#[derive(Debug, Clone, Copy)]
pub struct Distribution(u32);

impl Distribution {
    /// A choice along the last axis, never where `mask` is zero.
    #[track_caller]
    pub fn categorical(logits: Tensor, mask: Option<Tensor>) -> Self {
        Self(located(distributions::categorical(logits.0, mask.map(|mask| mask.0))))
    }

    /// 0 or 1 for each entry; always 0 where `mask` is zero.
    #[track_caller]
    pub fn bernoulli(logits: Tensor, mask: Option<Tensor>) -> Self {
        Self(located(distributions::bernoulli(logits.0, mask.map(|mask| mask.0))))
    }

    /// A normal number for each entry.
    #[track_caller]
    pub fn gaussian(mean: Tensor, log_std: Tensor) -> Self {
        Self(located(distributions::gaussian(mean.0, log_std.0)))
    }

    /// log(1 - tanh(x)^2): the correction to subtract from the log-density of `x` when it is squashed by tanh.
    #[track_caller]
    pub fn tanh_log_slope(x: Tensor) -> Tensor {
        recorded(distributions::tanh_log_slope(x.0))
    }

    /// A random sample. A Gaussian one is reparameterised, so gradients flow through it.
    #[track_caller]
    pub fn sample(self) -> Tensor {
        recorded(distributions::sample(self.0))
    }

    /// The most likely value.
    #[track_caller]
    pub fn mode(self) -> Tensor {
        recorded(distributions::mode(self.0))
    }

    /// The log-probability, or log-density, of each row of `value`.
    #[track_caller]
    pub fn log_prob(self, value: Tensor) -> Tensor {
        recorded(distributions::log_prob(self.0, value.0))
    }

    /// The entropy of each row.
    #[track_caller]
    pub fn entropy(self) -> Tensor {
        recorded(distributions::entropy(self.0))
    }

    /// KL(self ‖ other) for each row.
    #[track_caller]
    pub fn kl(self, other: Self) -> Tensor {
        recorded(distributions::kl(self.0, other.0))
    }
}
