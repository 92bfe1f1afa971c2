"""Random numbers for a `TensorEnvironment` or a `TensorGame`.

Each call gives every episode numbers of its own, which depend only on the episode's seed and its step. The result has
the shape of `dims` and of the other arguments, broadcast together. `Tensor.uniform`, `Tensor.normal` and the samples
of a `Distribution` are keyed in the same way.
"""

from collections.abc import Sequence

from .tensor import Lead, Operand, Shape, Tensor

__all__ = ["below", "chance", "normal", "uniform"]


def uniform(low: Operand = 0.0, high: Operand = 1.0, dims: Sequence[int] = ()) -> Tensor:
    """A number between two bounds."""
    span = high - low
    return Tensor.uniform(rows_like(dims, span)) * span + low


def normal(mean: Operand = 0.0, deviation: Operand = 1.0, dims: Sequence[int] = ()) -> Tensor:
    """A number from a normal distribution."""
    return Tensor.normal(rows_like(dims, mean + deviation)) * deviation + mean


def chance(probability: Operand, dims: Sequence[int] = ()) -> Tensor:
    """1 with this probability, and else 0."""
    return Tensor.uniform(rows_like(dims, probability)) < probability


def below(count: Operand, dims: Sequence[int] = ()) -> Tensor:
    """A whole number from 0 to `count` - 1."""
    return uniform(0.0, count, dims).floor()


def rows_like(dims: Sequence[int], x: Operand) -> Shape:
    if not isinstance(dims, Sequence):
        raise TypeError(f"`dims` must be a list of sizes, such as `[{dims}]`")
    return Shape(Lead.BATCH, list((Tensor.full(0.0, Shape(Lead.NONE, list(dims))) + x).shape.dims))
