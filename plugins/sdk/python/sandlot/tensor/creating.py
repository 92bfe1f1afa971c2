"""The static methods of `Tensor` that make a new one. A shape is a `Shape`, or sizes as PyTorch takes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..bindings import tensors
from . import core
from .shapes import Shape, as_shape


def constant(dims: Sequence[int], values: Sequence[float]) -> core.Tensor:
    """Fixed values, in row-major order."""
    return core.Tensor(tensors.constant(list(dims), list(values)))


def full(value: float, shape: Shape | Sequence[int]) -> core.Tensor:
    """One value, in any shape."""
    if not hasattr(value, "__float__"):
        raise TypeError("`full` takes the value first, and then the shape")
    return core.Tensor(tensors.full(value, as_shape(shape)))


def zeros(*shape: Any) -> core.Tensor:
    """Zeros, in any shape."""
    return full(0, as_shape(*shape))


def ones(*shape: Any) -> core.Tensor:
    """Ones, in any shape."""
    return full(1, as_shape(*shape))


def full_like(x: core.Tensor, value: float) -> core.Tensor:
    """One value, in another tensor's shape."""
    return full(value, x.shape)


def zeros_like(x: core.Tensor) -> core.Tensor:
    """Zeros, in another tensor's shape."""
    return full(0, x.shape)


def ones_like(x: core.Tensor) -> core.Tensor:
    """Ones, in another tensor's shape."""
    return full(1, x.shape)


def iota(length: int) -> core.Tensor:
    """The numbers from 0 to `length` - 1."""
    return core.Tensor(tensors.iota(length))


def arange(start: float, end: float | None = None, step: float = 1) -> core.Tensor:
    """The numbers that `range` would give, for arguments that need not be whole."""
    start, end = (0, start) if end is None else (start, end)
    return start + step * iota(math.ceil((end - start) / step))


def uniform(*sizes: Any, shape: Shape | None = None) -> core.Tensor:
    """Numbers in (0, 1), drawn afresh each time that a program runs."""
    return core.Tensor(tensors.uniform(shape or as_shape(*sizes)))


def normal(*sizes: Any, shape: Shape | None = None) -> core.Tensor:
    """Standard normal numbers, drawn afresh each time that a program runs."""
    return core.Tensor(tensors.normal(shape or as_shape(*sizes)))


def rand_like(x: core.Tensor) -> core.Tensor:
    """Numbers in (0, 1), in another tensor's shape."""
    return uniform(x.shape)


def randn_like(x: core.Tensor) -> core.Tensor:
    """Standard normal numbers, in another tensor's shape."""
    return normal(x.shape)


def uniform_between(low: core.Operand, high: core.Operand, shape: Shape | Sequence[int]) -> core.Tensor:
    """Uniform numbers between two bounds."""
    return low + (high - low) * uniform(shape)


def random_below(count: core.Operand, shape: Shape | Sequence[int]) -> core.Tensor:
    """Whole numbers from 0 to `count` - 1, each as likely as the next."""
    return (count * uniform(shape)).floor().minimum(count - 1)
