"""Probability distributions."""

from .bindings import distributions
from .tensor import Operand, Tensor, handle, optional


class Distribution:
    """A distribution for each row. A row's entries are independent, so their log-probabilities are summed."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @staticmethod
    def categorical(logits: Tensor, mask: Tensor | None = None) -> "Distribution":
        """A choice along the last axis, never where `mask` is zero."""
        return Distribution(distributions.categorical(handle(logits), optional(mask)))

    @staticmethod
    def bernoulli(logits: Tensor, mask: Tensor | None = None) -> "Distribution":
        """0 or 1 for each entry; always 0 where `mask` is zero."""
        return Distribution(distributions.bernoulli(handle(logits), optional(mask)))

    @staticmethod
    def gaussian(mean: Operand, log_std: Operand) -> "Distribution":
        """A normal number for each entry."""
        return Distribution(distributions.gaussian(handle(mean), handle(log_std)))

    @staticmethod
    def tanh_log_slope(x: Tensor) -> Tensor:
        """log(1 - tanh(x)^2): the correction to subtract from the log-density of `x` when it is squashed by tanh."""
        return Tensor(distributions.tanh_log_slope(handle(x)))

    def sample(self) -> Tensor:
        """A random sample. A Gaussian one is reparameterised, so gradients flow through it."""
        return Tensor(distributions.sample(self.handle))

    rsample = sample

    def mode(self) -> Tensor:
        """The most likely value."""
        return Tensor(distributions.mode(self.handle))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability, or log-density, of each row of `value`."""
        return Tensor(distributions.log_prob(self.handle, handle(value)))

    def entropy(self) -> Tensor:
        """The entropy of each row."""
        return Tensor(distributions.entropy(self.handle))

    def kl(self, other: "Distribution") -> Tensor:
        """KL(self || other) for each row."""
        return Tensor(distributions.kl(self.handle, other.handle))
