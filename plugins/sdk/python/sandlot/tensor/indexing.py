"""Indexing a `Tensor`, and iterating over one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from . import core
from .arranging import pick, with_dims
from .refusals import caution
from .shapes import Size

WHOLE = slice(None)
IN_TIME = "`step(t)`, `slice_time(t, n)`, `following()` and `preceding()` move along time"


def index(x: core.Tensor, key: Any) -> core.Tensor:
    """Indexes as PyTorch does, with `:` or `...` for time and batch. One number or slice alone takes the last axis."""
    shape = x.shape
    if isinstance(key, int | slice):
        warn_of_last_axis(shape, "one index alone", "`x[..., i]`")
        key = (..., key)
    parts = spelled_out(shape, list(key) if isinstance(key, tuple) else [key])
    dims: list[int] = []
    axis = 0
    for part in parts:
        if part is None:
            dims.append(1)
            continue
        entries = chosen(shape, axis, part)
        x, axis = pick(x, axis, entries), axis + 1
        dims += [] if isinstance(part, int) else [len(entries)]
    return with_dims(x, dims)


def spelled_out(shape: Size, parts: list[Any]) -> list[Any]:
    """An index with a part for each fixed axis, and with `None` for each new one."""
    if any(isinstance(part, core.Tensor) for part in parts):
        raise IndexError(
            "a tensor cannot be an index; `x.take(index)`, `x.gather(-1, index)` and `x.index_select(-1, index)` "
            "pick entries, and `mask.select(x, 0)` or `x.mean(where=mask)` applies a mask"
        )
    lists = [place for place, part in enumerate(parts) if isinstance(part, list)]
    if len(lists) > 1 or (lists and any(isinstance(part, int) for part in parts)):
        raise IndexError("an index with a list can hold only slices beside it; index in two steps")
    if ... not in parts:
        parts.append(...)
    missing = len(shape) - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or parts.count(...) > 1:
        raise IndexError(f"the index has more parts than {shape} has axes")
    parts[parts.index(...) : parts.index(...) + 1] = [WHOLE] * missing
    if parts[: len(shape.leading)] != [WHOLE] * len(shape.leading):
        raise IndexError(
            f"an index of {shape} must keep {list(shape.leading)} whole and first, as `x[..., 0]` does; {IN_TIME}"
        )
    return parts[len(shape.leading) :]


def chosen(shape: Size, axis: int, part: Any) -> list[int]:
    """The entries of a fixed axis that one part of an index names."""
    entries = range(shape.dims[axis])
    if isinstance(part, slice):
        return list(entries[part])
    wanted = part if isinstance(part, list) else [part]
    if any(type(entry) is not int for entry in wanted):
        raise IndexError(f"an index takes whole numbers, slices, `None` and `...`, not {part!r}")
    if any(not -len(entries) <= entry < len(entries) for entry in wanted):
        raise IndexError(f"the index {part} is out of range for the fixed axis {axis} of {shape}")
    return [entries[entry] for entry in wanted]


def warn_of_last_axis(shape: Size, habit: str, cure: str) -> None:
    if not shape.dims:
        raise TypeError(f"{habit} takes the last fixed axis, and {shape} has none; {IN_TIME}, and `Tensor.scan` loops")
    if len(shape.dims) > 1:
        caution(f"{habit} takes the last axis of {shape}, where PyTorch takes the first; write {cure} if that is meant")


def entries(x: core.Tensor) -> Iterator[core.Tensor]:
    """The entries of the last axis, as in `position, speed = x`."""
    warn_of_last_axis(x.shape, "iteration", "`x.unbind(-1)`")
    return iter(x.unbind(-1))


def length(x: core.Tensor) -> int:
    """The size of the first axis, if it is a fixed one."""
    if x.shape.leading or not x.shape.dims:
        raise TypeError(
            f"{x.shape} has no `len` while it is recorded; `x.shape[-1]` is the size of its last axis, "
            "and `x.mean()` averages over the batch"
        )
    return x.shape.dims[0]
