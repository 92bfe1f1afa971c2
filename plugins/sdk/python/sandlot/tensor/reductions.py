"""Reductions with PyTorch's `dim` and `keepdim`. They are methods of `Tensor`.

Each also takes NumPy's `axis` and `keepdims`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, overload

from ..bindings import tensors
from . import core, elementwise
from .refusals import caution
from .shapes import TIME, Lead

Dims = int | Sequence[int] | None


class Extremes(NamedTuple):
    """The greatest or least values along an axis, and their indices."""

    values: core.Tensor
    indices: core.Tensor


class Axes(NamedTuple):
    """What to reduce: some fixed axes, and perhaps all the symbolic ones or time alone."""

    fixed: list[int]
    batch: bool = False
    time: bool = False
    keep: bool = False

    def fold(
        self,
        x: core.Tensor,
        along: Callable[[core.Tensor, int], core.Tensor],
        over_batch: Callable[[int], int],
    ) -> core.Tensor:
        kept = [1 if axis in self.fixed else size for axis, size in enumerate(x.shape.dims)]
        x = reduce(along, sorted(self.fixed, reverse=True), x)
        x = core.Tensor(over_batch(x.handle)) if self.batch else x.sum_time() if self.time else x
        return x.reshape(kept) if self.keep else x

    def sum(self, x: core.Tensor) -> core.Tensor:
        return self.fold(x, core.Tensor.sum_along, tensors.sum_batch)

    def mean(self, x: core.Tensor) -> core.Tensor:
        if self.time:
            return self.sum(x) / self.sum(core.Tensor.ones_like(x)).maximum(1)
        return self.fold(x, core.Tensor.mean_along, lambda own: tensors.mean_batch(own, None))

    def variance(self, x: core.Tensor, correction: float) -> core.Tensor:
        squares = self.sum((x - self.keeping().mean(x)) ** 2)
        return squares / (self.sum(core.Tensor.ones_like(x)) - correction).maximum(0)

    def max(self, x: core.Tensor) -> core.Tensor:
        if self.time:
            raise IndexError(f"only `sum`, `mean`, `var`, `std` and `norm` can reduce time alone, in {x.shape}")
        return self.fold(x, core.Tensor.max_along, tensors.max_batch)

    def keeping(self) -> Axes:
        return self._replace(keep=True)


def check_keywords(name: str, numpy: dict[str, Any], dim: Dims = None) -> None:
    for keyword in numpy:
        if keyword not in ("axis", "keepdims") or (keyword == "axis" and dim is not None):
            raise TypeError(f"`{name}` takes `dim` and `keepdim`, and not also `{keyword}`")


def axes(x: core.Tensor, name: str, dim: Dims, keepdim: bool, numpy: dict[str, Any]) -> Axes:
    """Reads a reduction's arguments. With no `dim` it reduces everything, unless that could be misread."""
    check_keywords(name, numpy, dim)
    shape, axis, keep = x.shape, numpy.get("axis"), bool(numpy.get("keepdims", keepdim))
    given = dim if axis is None else axis
    if given is None:
        if shape.leading and math.prod(shape.dims) > 1:
            raise TypeError(
                f"`{name}()` of {shape} needs a `dim`, since `mean()` and `sum()` reduce the batch alone; write "
                f"`dim=-1` for the last axis, or `dim={tuple(range(len(shape)))}` for all of them"
            )
        return Axes(list(range(len(shape.dims))), batch=bool(shape.leading), keep=keep)
    dims = list(given) if isinstance(given, Sequence) else [given]
    found = [shape.position(name, own if axis is None else shape.dim_of_axis(name, own)) for own in dims]
    if not found or len(set(found)) < len(found):
        raise IndexError(f"`{name}` needs distinct axes of {shape}, not {given}")
    symbolic = [shape.leading[position] for position in found if position < 0]
    batch, time = 0 < len(symbolic) == len(shape.leading), symbolic == [TIME]
    if symbolic and not batch and not time:
        raise IndexError(
            f"`{name}` cannot reduce the batch of {shape} and keep time; as in PyTorch, `dim` counts those axes too, "
            "so write `dim=(0, 1)` for both, or `dim=-1` for the last fixed axis"
        )
    return Axes([position for position in found if position >= 0], batch, time, keep)


def warn_if_unbatched(x: core.Tensor, name: str) -> None:
    if x.shape.lead == Lead.NONE and math.prod(x.shape.dims) > 1:
        caution(
            f"`{name}()` reduces time and batch alone, so it leaves {x.shape} as it is; "
            f"write `flatten().{name}(-1)` to reduce all its entries"
        )


def sum(x: core.Tensor, dim: Dims = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The sum along `dim`. Without one, the sum over time and batch, which keeps the fixed axes."""
    if dim is not None or numpy.get("axis") is not None:
        return axes(x, "sum", dim, keepdim, numpy).sum(x)
    check_keywords("sum", numpy)
    warn_if_unbatched(x, "sum")
    return core.Tensor(tensors.sum_batch(x.handle))


def mean(
    x: core.Tensor,
    dim: Dims | core.Tensor = None,
    keepdim: bool = False,
    *,
    where: core.Tensor | None = None,
    **numpy: Any,
) -> core.Tensor:
    """The mean along `dim`. Without one, the mean over time and batch, which keeps the fixed axes.

    With `where`, which may also come first, only the values at which it is not zero count. The mean of none is zero.
    """
    if isinstance(dim, core.Tensor):
        dim, where = None, dim
    if dim is not None or numpy.get("axis") is not None:
        chosen = axes(x, "mean", dim, keepdim, numpy)
        if where is None:
            return chosen.mean(x)
        counted = core.where(where, core.Tensor.ones_like(x), 0)
        return chosen.sum(core.where(where, x, 0)) / chosen.sum(counted).maximum(1)
    check_keywords("mean", numpy)
    if where is None:
        warn_if_unbatched(x, "mean")
    return core.Tensor(tensors.mean_batch(x.handle, core.optional(where)))


def var(x: core.Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **options: Any) -> core.Tensor:
    """The variance, with Bessel's correction unless `unbiased` is false or `correction` is given."""
    correction = options.pop("correction", options.pop("ddof", int(unbiased)))
    return axes(x, "var", dim, keepdim, options).variance(x, correction)


def std(x: core.Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **options: Any) -> core.Tensor:
    """The square root of `var`."""
    correction = options.pop("correction", options.pop("ddof", int(unbiased)))
    return root(axes(x, "std", dim, keepdim, options).variance(x, correction), 2)


def root(x: core.Tensor, degree: float) -> core.Tensor:
    """A root whose gradient at zero is zero rather than NaN, as that of PyTorch's norms is."""
    safe = x.select(x, 1)
    return x.select(safe.sqrt() if degree == 2 else safe ** (1 / degree), 0)


def norm(x: core.Tensor, p: float = 2, dim: Dims = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The vector norm of order `p`, which is positive or infinite."""
    if not p > 0:
        raise ValueError(f"`norm` takes an order above 0, not {p}; pass the axis as `dim`")
    chosen = axes(x, "norm", dim, keepdim, numpy)
    if p == math.inf:
        return chosen.max(abs(x))
    return chosen.sum(abs(x)) if p == 1 else root(chosen.sum(abs(x) ** p), p)


def amax(x: core.Tensor, dim: Dims = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The greatest value along `dim`."""
    return axes(x, "amax", dim, keepdim, numpy).max(x)


def amin(x: core.Tensor, dim: Dims = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The least value along `dim`."""
    return -axes(x, "amin", dim, keepdim, numpy).max(-x)


def any(x: core.Tensor, dim: Dims = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """1 if some value along `dim` is not zero."""
    return axes(x, "any", dim, keepdim, numpy).sum(x.bool()) > 0


def all(x: core.Tensor, dim: Dims = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """1 if no value along `dim` is zero."""
    return axes(x, "all", dim, keepdim, numpy).sum(~x) == 0


def logsumexp(x: core.Tensor, dim: Dims, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """log(sum(exp(x))), without overflow."""
    chosen = axes(x, "logsumexp", dim, keepdim, numpy)
    greatest = chosen.keeping().max(x).detach()
    shift = greatest.is_finite().select(greatest, 0)
    logs = chosen.sum((x - shift).exp()).log()
    return logs + shift.reshape(logs.shape.dims)


def one_axis(x: core.Tensor, name: str, dim: int | None, numpy: dict[str, Any]) -> tuple[int, bool]:
    """The one fixed axis that a method works along, which is the last by default, and whether to keep it."""
    check_keywords(name, numpy, dim)
    if numpy.get("axis") is not None:
        dim = x.shape.dim_of_axis(name, numpy["axis"])
    return x.shape.fixed(name, -1 if dim is None else dim), bool(numpy.get("keepdims"))


def along_last(x: core.Tensor, axis: int, function: Callable[[int], int]) -> core.Tensor:
    """Applies one of the host's functions of the last axis along another fixed axis. It may drop that axis."""
    rank = len(x.shape.dims)
    if axis == rank - 1:
        return core.Tensor(function(x.handle))
    order = [*range(axis), *range(axis + 1, rank), axis]
    result = core.Tensor(function(x.permute(order).handle))
    return result if len(result.shape.dims) < rank else result.permute([order.index(own) for own in range(rank)])


def argmax(x: core.Tensor, dim: int | None = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The index of the greatest value along `dim`, which is the last axis by default; the first of equals."""
    axis, keep = one_axis(x, "argmax", dim, numpy)
    index = along_last(x, axis, tensors.argmax)
    return index.unsqueeze(axis - len(x.shape.dims)) if keep or keepdim else index


def argmax_among(x: core.Tensor, mask: core.Tensor | None) -> core.Tensor:
    """The index of the greatest value along the last axis, among those where `mask` is not zero, if there is a mask.

    A mask that allows nothing gives 0.
    """
    # A masked value becomes finite, since `--debug-numerics` would report an infinity, and less than any that is allowed.
    return argmax(x if mask is None else mask.select(x.maximum(-3e38), -3.4e38), -1)


def argmin(x: core.Tensor, dim: int | None = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The index of the least value along `dim`, which is the last axis by default; the first of equals."""
    return argmax(-x, dim, keepdim, **numpy)


def log_softmax(x: core.Tensor, dim: int | None = None, **numpy: Any) -> core.Tensor:
    """The logarithm of the softmax along `dim`, which is the last axis by default."""
    return along_last(x, one_axis(x, "log_softmax", dim, numpy)[0], tensors.log_softmax)


def softmax(x: core.Tensor, dim: int | None = None, **numpy: Any) -> core.Tensor:
    """The softmax along `dim`, which is the last axis by default."""
    return along_last(x, one_axis(x, "softmax", dim, numpy)[0], tensors.softmax)


def prod(x: core.Tensor, dim: int | None = None, keepdim: bool = False, **numpy: Any) -> core.Tensor:
    """The product along `dim`, which is the last axis by default."""
    axis, keep = one_axis(x, "prod", dim, numpy)
    axis -= len(x.shape.dims)
    while (length := x.shape.dims[axis]) > 1:
        pairs = x.slice(axis, 0, length // 2) * x.slice(axis, length // 2, length // 2)
        x = core.Tensor.concat([pairs, x.slice(axis, length - 1, 1)], axis) if length % 2 else pairs
    return x if keep or keepdim else x.squeeze(axis)


def cumsum(x: core.Tensor, dim: int | None = None, **numpy: Any) -> core.Tensor:
    """The running sum along `dim`, which is the last axis by default."""
    if dim == 0 and x.shape[0] is TIME:
        return x.accumulate_past(1)
    axis, _ = one_axis(x, "cumsum", dim, numpy)
    length, reach = x.shape.dims[axis], 1
    while reach < length:
        later = x.slice(axis, reach, length - reach) + x.slice(axis, 0, length - reach)
        x, reach = core.Tensor.concat([x.slice(axis, 0, reach), later], axis), 2 * reach
    return x


def extreme(x: core.Tensor, name: str, other: core.Operand | None, keepdim: bool, options: dict[str, Any]) -> Any:
    """`min` or `max`, which PyTorch overloads."""
    dim = options.pop("dim", None)
    if other is not None and (keepdim or dim is not None or options):
        if type(other) is not int or dim is not None:
            raise TypeError(f"`{name}` takes either another operand, or `dim` and `keepdim`")
        dim, other = other, None
    if other is not None:
        elementwise.warn_of_axis(x, name, other)
        return x.maximum(other) if name == "max" else x.minimum(other)
    chosen, signed = axes(x, name, dim, keepdim, options), x if name == "max" else -x
    values = chosen.max(signed) if name == "max" else -chosen.max(signed)
    if dim is None:
        return values
    if chosen.batch or len(chosen.fixed) > 1:
        raise IndexError(f"`{name}(dim={dim})` of {x.shape} has no indices; `a{name}({dim})` gives the values alone")
    return Extremes(values, argmax(signed, dim, chosen.keep))


@overload
def max(x: core.Tensor, *, dim: int, keepdim: bool = False) -> Extremes: ...
@overload
def max(
    x: core.Tensor, other: core.Operand | None = None, *, axis: Dims = None, keepdims: bool = False
) -> core.Tensor: ...
def max(x: core.Tensor, other: core.Operand | None = None, keepdim: bool = False, **options: Any) -> Any:
    """With `dim` by name, the greatest values and their indices. With an operand, the same as `maximum`."""
    return extreme(x, "max", other, keepdim, options)


@overload
def min(x: core.Tensor, *, dim: int, keepdim: bool = False) -> Extremes: ...
@overload
def min(
    x: core.Tensor, other: core.Operand | None = None, *, axis: Dims = None, keepdims: bool = False
) -> core.Tensor: ...
def min(x: core.Tensor, other: core.Operand | None = None, keepdim: bool = False, **options: Any) -> Any:
    """With `dim` by name, the least values and their indices. With an operand, the same as `minimum`."""
    return extreme(x, "min", other, keepdim, options)
