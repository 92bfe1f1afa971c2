"""Methods of `Tensor` for [height, width, channels]. A size is one number, or a vertical and a horizontal one."""

from __future__ import annotations

from ..bindings import tensors
from . import core

Pair = int | tuple[int, int]


def pair(size: Pair) -> tuple[int, int]:
    return size if isinstance(size, tuple | list) else (size, size)


def conv2d(
    x: core.Tensor, weight: core.Tensor, bias: core.Tensor | None = None, stride: Pair = 1, padding: Pair = 0
) -> core.Tensor:
    """Convolves [height, width, inputs] with a weight of [rows, columns, inputs, outputs]."""
    return core.Tensor(tensors.conv2d(x.handle, core.handle(weight), core.optional(bias), pair(stride), pair(padding)))


def conv_transpose2d(
    x: core.Tensor,
    weight: core.Tensor,
    bias: core.Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
) -> core.Tensor:
    """The transpose of `conv2d`, for a weight of [rows, columns, outputs, inputs]."""
    sizes = pair(stride), pair(padding), pair(output_padding)
    return core.Tensor(tensors.conv_transpose2d(x.handle, core.handle(weight), core.optional(bias), *sizes))


def max_pool2d(x: core.Tensor, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> core.Tensor:
    """The greatest value in each window. By default the windows lie side by side."""
    sizes = pair(kernel_size), pair(kernel_size if stride is None else stride), pair(padding)
    return core.Tensor(tensors.max_pool2d(x.handle, *sizes))


def avg_pool2d(x: core.Tensor, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> core.Tensor:
    """The mean of each window. By default the windows lie side by side. Padding counts as zeros."""
    sizes = pair(kernel_size), pair(kernel_size if stride is None else stride), pair(padding)
    return core.Tensor(tensors.avg_pool2d(x.handle, *sizes))
