"""Methods of `Tensor` that move values without changing them. The time and batch axes always stay first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..bindings import tensors
from ..calls import whole
from . import core
from .shapes import Shape, Size, as_shape, listed


def with_dims(x: core.Tensor, dims: Sequence[int]) -> core.Tensor:
    return core.Tensor(tensors.reshape(x.handle, list(dims)))


def inferred(name: str, sizes: Sequence[int], width: int) -> list[int]:
    """Sizes whose product is `width`, from sizes of which one may be -1."""
    known = [whole(size, f"a size of `{name}` other than -1", 1) for size in sizes if size != -1]
    if len(known) < len(sizes) - 1:
        raise ValueError(f"`{name}` can infer one size, but {list(sizes)} has more than one -1")
    if len(known) < len(sizes) and width % math.prod(known):
        raise ValueError(f"`{name}` cannot make {list(sizes)} of {width} entries")
    return [width // math.prod(known) if size == -1 else size for size in sizes]


def reshape(x: core.Tensor, *sizes: Any, dims: Sequence[int] | None = None) -> core.Tensor:
    """Gives the fixed axes new sizes with the same product, of which one may be -1.

    The sizes may start with the tensor's own symbolic ones, as in `x.reshape(x.shape[0], -1)`. A first size of -1
    stands for those too, as in `x.reshape(-1, 8)`.
    """
    shape, given = x.shape, listed(sizes) if dims is None else list(dims)
    width, leading = math.prod(shape.dims), list(shape.leading)
    if leading and given[:1] == [-1]:
        if -1 in given[1:] or math.prod(given[1:]) != width:
            rest = "".join(f", {size}" for size in given[1:])
            raise ValueError(
                f"`reshape` to {given} would move entries of {shape} into the batch, which always stays as it is; "
                f"to reshape each row, write `x.reshape(*x.shape[:{len(leading)}], -1{rest})`"
            )
        return with_dims(x, given[1:])
    return with_dims(
        x, inferred("reshape", given[len(leading) :] if given[: len(leading)] == leading else given, width)
    )


def reshape_as(x: core.Tensor, other: core.Tensor) -> core.Tensor:
    """Gives the fixed axes the sizes of another tensor's."""
    return with_dims(x, other.shape.dims)


def flatten(x: core.Tensor, start_dim: int | None = None, end_dim: int = -1) -> core.Tensor:
    """Joins the axes from `start_dim` to `end_dim` into one. By default those are all the fixed axes."""
    shape = x.shape
    if start_dim in (None, len(shape.leading)) and end_dim == -1:
        return with_dims(x, [math.prod(shape.dims)])
    start, end = 0 if start_dim is None else shape.fixed("flatten", start_dim), shape.fixed("flatten", end_dim) + 1
    if start >= end:
        raise IndexError(f"`flatten`: axis {start_dim} of {shape} comes after axis {end_dim}")
    return with_dims(x, [*shape.dims[:start], math.prod(shape.dims[start:end]), *shape.dims[end:]])


def unflatten(x: core.Tensor, dim: int, sizes: Sequence[int]) -> core.Tensor:
    """Splits an axis into several, of whose sizes one may be -1."""
    dims, axis = x.shape.dims, x.shape.fixed("unflatten", dim)
    return with_dims(x, [*dims[:axis], *inferred("unflatten", sizes, dims[axis]), *dims[axis + 1 :]])


def unsqueeze(x: core.Tensor, dim: int) -> core.Tensor:
    """Adds an axis of size 1, which becomes the axis `dim`."""
    dims, axis = x.shape.dims, x.shape.fixed("unsqueeze", dim, 1)
    return with_dims(x, [*dims[:axis], 1, *dims[axis:]])


def squeeze(x: core.Tensor, dim: int | Sequence[int] | None = None) -> core.Tensor:
    """Drops the fixed axes of size 1, or those of them that `dim` names."""
    shape = x.shape
    if dim is None or not shape.dims:
        return with_dims(x, [size for size in shape.dims if size != 1])
    named = [shape.fixed("squeeze", own) for own in listed((dim,))]
    return with_dims(x, [size for axis, size in enumerate(shape.dims) if size != 1 or axis not in named])


def permute(x: core.Tensor, *dims: Any, order: Sequence[int] | None = None) -> core.Tensor:
    """Reorders the fixed axes. The order names either those alone, or every axis with time and batch still first."""
    shape, given = x.shape, listed(dims) if order is None else list(order)
    count = len(shape.leading)
    if count and len(given) == len(shape):
        if given[:count] != list(range(count)):
            raise IndexError(f"`permute`: {list(shape.leading)} must stay first in {shape}, unlike in {given}")
        given = [shape.fixed("permute", own) for own in given[count:]]
    given = [own + len(shape.dims) if isinstance(own, int) and own < 0 else own for own in given]
    return core.Tensor(tensors.permute(x.handle, given))


def transpose(x: core.Tensor, dim0: int, dim1: int) -> core.Tensor:
    """Swaps two fixed axes."""
    order, (a, b) = list(range(len(x.shape.dims))), (x.shape.fixed("transpose", dim) for dim in (dim0, dim1))
    order[a], order[b] = b, a
    return x.permute(order)


def reverse_axes(x: core.Tensor) -> core.Tensor:
    """The transpose of a tensor that has no batch axis."""
    if x.shape.leading:
        raise IndexError(
            f"`T` would move the batch of {x.shape}, which always stays first; `x.mT` swaps the last two fixed axes"
        )
    return x.permute(range(len(x.shape.dims))[::-1])


def expand(x: core.Tensor, *sizes: Any) -> core.Tensor:
    """Repeats axes of size 1, and adds axes in front of the fixed ones. A size of -1 keeps an axis as it is."""
    shape, given = x.shape, listed(sizes)
    for back in range(1, min(len(given), len(shape)) + 1):
        given[-back] = shape[-back] if given[-back] == -1 else given[-back]
    wanted = as_shape(given)
    if Size(wanted.lead, []).leading and len(wanted.dims) < len(shape.dims) and not shape.leading:
        # PyTorch's `weight.unsqueeze(0).expand(batch, -1)` turns an axis of size 1 into the batch.
        x = x.squeeze(range(len(shape.dims) - len(wanted.dims)))
    return x.broadcast(Shape(max(wanted.lead, shape.lead, key=lambda lead: lead.value), wanted.dims))


def expand_as(x: core.Tensor, other: core.Tensor) -> core.Tensor:
    """Repeats it to another tensor's shape."""
    return x.expand(other.shape)


def repeat(x: core.Tensor, *counts: Any) -> core.Tensor:
    """Tiles it: each axis is repeated as a whole, as often as its count says. The batch's count must be 1."""
    shape, given = x.shape, listed(counts)
    count = len(shape.leading)
    if len(given) < len(shape) or (count and (len(given) > len(shape) or given[:count] != [1] * count)):
        raise ValueError(f"`repeat` of {shape} takes a count for each axis, which is 1 for the batch, not {given}")
    pairs = list(zip(given[count:], [1] * (len(given) - len(shape)) + list(shape.dims), strict=True))
    spaced = with_dims(x, [size for _, own in pairs for size in (1, own)])
    tiled = spaced.broadcast(Shape(shape.lead, [size for pair in pairs for size in pair]))
    return with_dims(tiled, [times * own for times, own in pairs])


def cat(parts: Sequence[core.Tensor], dim: int = 0) -> core.Tensor:
    """Joins tensors along `dim`. As in PyTorch it is 0 by default, so a tensor with a batch needs another."""
    return core.Tensor.concat(parts, widest(parts, "cat").fixed("cat", dim))


def stack(parts: Sequence[core.Operand], dim: int = 0, *, axis: int | None = None) -> core.Tensor:
    """Joins tensors of one shape along a new axis, which becomes the axis `dim`. Numbers broadcast to that shape."""
    shape = widest(parts, "stack")
    if axis is not None:
        dim = Size(shape.lead, [*shape.dims, 1]).dim_of_axis("stack", axis)
    position = shape.fixed("stack", dim, 1)
    dims = [*shape.dims[:position], 1, *shape.dims[position:]]
    spread = [core.Tensor(core.handle(part)).broadcast(shape) for part in parts]
    return core.Tensor.concat([with_dims(part, dims) for part in spread], position)


def widest(parts: Sequence[core.Operand], name: str) -> Size:
    """The most symbolic axes and the most fixed axes that any of some tensors has."""
    if not isinstance(parts, Sequence) or not parts:
        raise TypeError(f"`{name}` takes a list of tensors, not {parts!r}")
    shapes = [core.Tensor(core.handle(part)).shape for part in parts]
    lead = max((shape.lead for shape in shapes), key=lambda lead: lead.value)
    return Size(lead, max((shape.dims for shape in shapes), key=len))


def split(x: core.Tensor, sizes: int | Sequence[int], dim: int = 0) -> tuple[core.Tensor, ...]:
    """Cuts an axis into parts of one size, of which the last may be smaller, or of the listed sizes."""
    axis = x.shape.fixed("split", dim)
    length = x.shape.dims[axis]
    if not isinstance(sizes, Sequence):
        sizes = [min(sizes, length - start) for start in range(0, length, whole(sizes, "`split`", 1))]
    if sum(sizes) != length:
        raise ValueError(f"`split`: the sizes {list(sizes)} do not add up to axis {dim} of {x.shape}")
    return tuple(x.slice(axis, sum(sizes[:index]), size) for index, size in enumerate(sizes))


def chunk(x: core.Tensor, chunks: int, dim: int = 0) -> tuple[core.Tensor, ...]:
    """Cuts an axis into at most this many equal parts, of which the last may be smaller."""
    return split(x, -(-x.shape.dims[x.shape.fixed("chunk", dim)] // whole(chunks, "`chunk`", 1)), dim)


def unbind(x: core.Tensor, dim: int = 0) -> tuple[core.Tensor, ...]:
    """Each entry of an axis, without that axis."""
    x.shape.fixed("unbind", dim)
    return tuple(part.squeeze(dim) for part in split(x, 1, dim))


def pick(x: core.Tensor, axis: int, entries: Sequence[int]) -> core.Tensor:
    """Some entries of a fixed axis, in any order."""
    if not entries:
        raise IndexError(f"an index leaves nothing of the fixed axis {axis} of {x.shape}, and no axis may be empty")
    if list(entries) == list(range(entries[0], entries[0] + len(entries))):
        return x if len(entries) == x.shape.dims[axis] else x.slice(axis, entries[0], len(entries))
    return core.Tensor(tensors.index_select(x.handle, axis, tensors.constant([len(entries)], list(entries))))


def flip(x: core.Tensor, *axes: Any, dims: Sequence[int] | None = None) -> core.Tensor:
    """Reverses the order of the entries along some axes."""
    for axis in [x.shape.fixed("flip", dim) for dim in (listed(axes) if dims is None else listed((dims,)))]:
        x = pick(x, axis, range(x.shape.dims[axis])[::-1])
    return x


def roll(x: core.Tensor, shifts: int | Sequence[int], dims: int | Sequence[int]) -> core.Tensor:
    """Moves the entries of some axes towards their ends. Those that pass the end come in at the start."""
    for shift, dim in zip(listed((shifts,)), listed((dims,)), strict=True):
        length = x.shape.dims[x.shape.fixed("roll", dim)]
        if shift % length:
            x = cat(split(x, [length - shift % length, shift % length], dim)[::-1], dim)
    return x


def pad(x: core.Tensor, dim: int, before: int, after: int, mode: str = "constant", value: float = 0) -> core.Tensor:
    """Adds entries at both ends of an axis. `mode` is "constant", "replicate", "reflect" or "circular"."""
    modes: dict[str, Any] = {
        "constant": tensors.Padding_Value(value),
        "replicate": tensors.Padding_Edge(),
        "reflect": tensors.Padding_Reflect(),
        "circular": tensors.Padding_Wrap(),
    }
    if mode not in modes:
        raise ValueError(f"`pad` has no mode {mode!r}, only {', '.join(modes)}")
    return core.Tensor(tensors.pad(x.handle, x.shape.fixed("pad", dim), before, after, modes[mode]))
