"""Layers that behave differently while they are learning."""

from .bindings import variables
from .tensor import Shape, Tensor
from .variable import Variable


def learning() -> Tensor:
    """In a policy's `apply`: 1 if the algorithm learns from this application of the network, else 0.

    It does if a loss's gradient flows back through the outputs, to train this network. So acting, computing a target,
    and applying a copy or a frozen network give 0. The other branch of a `select` on it costs nothing.
    """
    return Tensor(variables.learning())


class BatchNorm:
    """Batch normalisation (Ioffe and Szegedy, 2015) of the last axis, as PyTorch defines it.

    While learning it uses the minibatch's moments, over the rows and all other axes. Otherwise it uses their running
    means, of which each minibatch replaces the share `momentum`.
    """

    def __init__(self, name: str, features: int, momentum: float = 0.1, epsilon: float = 1e-5) -> None:
        self.scale = Variable.parameter(f"{name}.scale", [features], 1.0)
        self.shift = Variable.parameter(f"{name}.shift", [features])
        self.mean = Variable.statistic(f"{name}.mean", [features])
        self.variance = Variable.statistic(f"{name}.variance", [features], 1.0)
        self.features, self.momentum, self.epsilon = features, momentum, epsilon

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape.dims[-1:] != [self.features]:
            raise ValueError(f"`BatchNorm` has {self.features} features, unlike {x}")
        rows = x.reshape(*x.shape.leading, -1, self.features)
        mean = rows.mean_along(0).mean()
        variance = ((rows - mean) ** 2).mean_along(0).mean()

        kept_mean, kept_variance = self.mean.read(), self.variance.read()
        count = Tensor.full(rows.size(-2), Shape(x.shape.lead, [])).sum()
        unbiased = (count > 1).select(variance * count / (count - 1).maximum(1), kept_variance)
        self.mean.keep(kept_mean.lerp(mean, self.momentum))
        self.variance.keep(kept_variance.lerp(unbiased, self.momentum))

        mean, variance = learning().select(mean, kept_mean), learning().select(variance, kept_variance)
        return (x - mean) * (self.scale.read() / (variance + self.epsilon).sqrt()) + self.shift.read()


class Dropout:
    """Dropout (Srivastava et al., 2014). While learning it zeroes each value with a chance, and scales the others up."""

    def __init__(self, chance: float = 0.5) -> None:
        if not 0 <= chance < 1:
            raise ValueError(f"`Dropout` takes a chance from 0 to below 1, not {chance}")
        self.chance = chance

    def __call__(self, x: Tensor) -> Tensor:
        if self.chance == 0:
            return x
        dropped = Tensor.rand_like(x) < self.chance
        return learning().select(dropped.select(0, x * (1 / (1 - self.chance))), x)
