"""Methods of `Tensor` that read and write at computed indices.

An index that is out of range, negative or no whole number reads zero and writes nothing.
"""

from __future__ import annotations

from ..bindings import tensors
from . import core
from .reductions import Extremes


def gather(x: core.Tensor, dim: int, index: core.Operand) -> core.Tensor:
    """The entry of the axis `dim` at each index. `index` has as many fixed axes as `x`."""
    axis = x.shape.fixed("gather", dim)
    return core.Tensor(tensors.gather(x.handle, axis, core.handle(index)))


def scatter(x: core.Tensor, dim: int, index: core.Operand, src: core.Operand) -> core.Tensor:
    """A copy with `src` at the places that `gather` would read. Of equal indices the last wins."""
    axis = x.shape.fixed("scatter", dim)
    return core.Tensor(tensors.scatter(x.handle, axis, core.handle(index), core.handle(src), False))


def scatter_add(x: core.Tensor, dim: int, index: core.Operand, src: core.Operand) -> core.Tensor:
    """A copy with `src` added at the places that `gather` would read."""
    axis = x.shape.fixed("scatter_add", dim)
    return core.Tensor(tensors.scatter(x.handle, axis, core.handle(index), core.handle(src), True))


def index_select(x: core.Tensor, dim: int, index: core.Operand) -> core.Tensor:
    """The entries of `dim` at some indices, whose fixed axes take its place. Each row may have its own indices."""
    axis = x.shape.fixed("index_select", dim)
    return core.Tensor(tensors.index_select(x.handle, axis, core.handle(index)))


def index_copy(x: core.Tensor, dim: int, index: core.Operand, src: core.Operand) -> core.Tensor:
    """A copy with `src` at the places that `index_select` would read: `x[i] = src`."""
    axis = x.shape.fixed("index_copy", dim)
    return core.Tensor(tensors.index_put(x.handle, axis, core.handle(index), core.handle(src), False))


def index_add(x: core.Tensor, dim: int, index: core.Operand, src: core.Operand) -> core.Tensor:
    """A copy with `src` added at the places that `index_select` would read: `x[i] += src`."""
    axis = x.shape.fixed("index_add", dim)
    return core.Tensor(tensors.index_put(x.handle, axis, core.handle(index), core.handle(src), True))


def sum_by_index(x: core.Tensor, index: core.Tensor, length: int) -> core.Tensor:
    """For each of `length` indices, the sum of the values that have it, over time and batch."""
    return core.Tensor(tensors.sum_by_index(x.handle, core.handle(index), length))


def topk(x: core.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Extremes:
    """The `k` greatest or least values along `dim`, and their indices. They always come in order."""
    axis = x.shape.fixed("topk", dim) - len(x.shape.dims)
    found = tensors.top_k((x if largest else -x).transpose(axis, -1).handle, k)
    values, indices = (own.transpose(axis, -1) for own in core.wrapped(found))
    return Extremes(values if largest else -values, indices)


def sort(x: core.Tensor, dim: int = -1, descending: bool = False) -> Extremes:
    """The values along `dim` in order, and their indices. Equal values keep their order."""
    return topk(x, x.shape.dims[x.shape.fixed("sort", dim)], dim, descending)


def argsort(x: core.Tensor, dim: int = -1, descending: bool = False) -> core.Tensor:
    """The indices that would sort the values along `dim`."""
    return sort(x, dim, descending).indices
