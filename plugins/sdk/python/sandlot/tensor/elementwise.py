"""Functions of each value that are composed of the host's operations. They are methods of `Tensor`."""

from __future__ import annotations

import math

from ..bindings import tensors
from . import core
from .refusals import caution

SMALL = 0.02
"""Below this size `log1p` and `expm1` use a series, since adding 1 would lose the value's digits."""


def minimum(x: core.Tensor, other: core.Operand) -> core.Tensor:
    """The elementwise minimum."""
    return core.Tensor(tensors.min(x.handle, core.handle(other)))


def maximum(x: core.Tensor, other: core.Operand) -> core.Tensor:
    """The elementwise maximum."""
    return core.Tensor(tensors.max(x.handle, core.handle(other)))


def clamp(
    x: core.Tensor,
    low: core.Operand | None = None,
    high: core.Operand | None = None,
    *,
    min: core.Operand | None = None,
    max: core.Operand | None = None,
) -> core.Tensor:
    """Keeps values within one bound or two. `min` and `max` are PyTorch's names for them."""
    if (low is not None and min is not None) or (high is not None and max is not None):
        raise TypeError("`clamp` was given a bound twice")
    low, high = min if low is None else low, max if high is None else high
    if low is not None and high is not None:
        return core.Tensor(tensors.clamp(x.handle, core.handle(low), core.handle(high)))
    if low is not None:
        return (x < low).select(low, x)
    if high is not None:
        return (x > high).select(high, x)
    raise TypeError("`clamp` needs `min`, `max` or both")


def clamp_min(x: core.Tensor, min: core.Operand) -> core.Tensor:
    """Raises values to a bound."""
    return x.clamp(min=min)


def clamp_max(x: core.Tensor, max: core.Operand) -> core.Tensor:
    """Lowers values to a bound."""
    return x.clamp(max=max)


def power(base: core.Operand, exponent: core.Operand) -> core.Tensor:
    """`base ** exponent`. A negative base gives NaN, unless the exponent is a whole number."""
    x = core.Tensor(core.handle(base))
    if not isinstance(exponent, core.Tensor):
        return x * x if exponent == 2 else core.Tensor(tensors.pow(x.handle, exponent))
    is_zero = x == 0
    # The logarithm never sees a zero, whose infinite slope would turn the gradient into NaN.
    turned = (x < 0) * (exponent == exponent.floor())
    size = (exponent * is_zero.select(1, turned.select(-x, x)).log()).exp()
    odd = exponent - 2 * (exponent / 2).floor()
    at_zero = (exponent < 0).select(math.inf, exponent == 0)
    return is_zero.select(at_zero, (turned * odd).select(-size, size))


def square(x: core.Tensor) -> core.Tensor:
    """x * x."""
    return x * x


def reciprocal(x: core.Tensor) -> core.Tensor:
    """1 / x."""
    return 1 / x


def rsqrt(x: core.Tensor) -> core.Tensor:
    """1 / sqrt(x)."""
    return 1 / x.sqrt()


def log1p(x: core.Tensor) -> core.Tensor:
    """log(1 + x), which stays accurate for a small x."""
    near = x.clamp(-SMALL, SMALL)
    return (abs(x) < SMALL).select(near * (1 - near * (1 / 2 - near * (1 / 3 - near / 4))), (1 + x).log())


def expm1(x: core.Tensor) -> core.Tensor:
    """exp(x) - 1, which stays accurate for a small x."""
    near = x.clamp(-SMALL, SMALL)
    return (abs(x) < SMALL).select(near * (1 + near * (1 / 2 + near * (1 / 6 + near / 24))), x.exp() - 1)


def log2(x: core.Tensor) -> core.Tensor:
    """The logarithm to the base 2."""
    return x.log() / math.log(2)


def tan(x: core.Tensor) -> core.Tensor:
    """The tangent."""
    return x.sin() / x.cos()


def sign(x: core.Tensor) -> core.Tensor:
    """-1, 0 or 1."""
    return (x > 0) - (x < 0)


def ceil(x: core.Tensor) -> core.Tensor:
    """The least whole number that is no less."""
    return -(-x).floor()


def trunc(x: core.Tensor) -> core.Tensor:
    """Rounds towards zero."""
    return (x < 0).select(x.ceil(), x.floor())


def round(x: core.Tensor, decimals: int | None = None) -> core.Tensor:
    """The nearest whole number, or the nearest with this many decimals. A tie goes to the even one."""
    if decimals:
        return round(x * 10.0**decimals) / 10.0**decimals
    below = x.floor()
    return below + (x - below == 0.5).select(below - 2 * (below / 2).floor(), x - below > 0.5)


def isnan(x: core.Tensor) -> core.Tensor:
    """1 where a value is NaN."""
    return ~(x.is_finite() + x.isinf())


def isinf(x: core.Tensor) -> core.Tensor:
    """1 where a value is infinite."""
    return ~x.is_finite() * (abs(x) > 1)


def truth(x: core.Tensor) -> core.Tensor:
    """1 where a value is not zero, else 0."""
    return x.select(1, 0)


def logical_not(x: core.Tensor) -> core.Tensor:
    """1 where a value is zero, else 0."""
    return x.select(0, 1)


def logical_and(x: core.Tensor, other: core.Operand) -> core.Tensor:
    """1 where neither value is zero."""
    return truth(x) * truth(core.Tensor(core.handle(other)))


def logical_or(x: core.Tensor, other: core.Operand) -> core.Tensor:
    """1 where either value is not zero."""
    return x.select(1, truth(core.Tensor(core.handle(other))))


def masked_fill(x: core.Tensor, mask: core.Tensor, value: core.Operand) -> core.Tensor:
    """`value` where `mask` is not zero, else x."""
    return core.where(mask, value, x)


def lerp(x: core.Tensor, end: core.Operand, weight: core.Operand) -> core.Tensor:
    """The point that is the share `weight` of the way from x to `end`."""
    return x + weight * (end - x)


def leaky_relu(x: core.Tensor, negative_slope: float = 0.01) -> core.Tensor:
    """x where it is positive, else a share of it."""
    return (x > 0).select(x, negative_slope * x)


def elu(x: core.Tensor, alpha: float = 1.0) -> core.Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return (x > 0).select(x, alpha * x.clamp(max=0).expm1())


def silu(x: core.Tensor) -> core.Tensor:
    """x * sigmoid(x)."""
    return x * x.sigmoid()


def unchanged(x: core.Tensor) -> core.Tensor:
    """The tensor itself: every value is a float32, no tensor changes, and the run chooses the device."""
    return x


def to(x: core.Tensor, target: object) -> core.Tensor:
    """The tensor itself, for a device or for another tensor's type. `long` and `bool` convert values."""
    if target is int or target is bool:
        raise TypeError("every value is a float32; `x.long()` rounds towards zero, and `x.bool()` gives 0 or 1")
    return x


def warn_of_axis(x: core.Tensor, name: str, other: object) -> None:
    """Warns if the operand of `min` or `max` could be an axis, which it would be in PyTorch."""
    if type(other) is int and -len(x.shape) <= other < len(x.shape):
        caution(
            f"`{name}({other})` compares each value with the number {other}, and does not reduce an axis; "
            f"write `{name}imum({other})` if that is meant, or else `a{name}({other})` or `{name}(dim={other})`"
        )
