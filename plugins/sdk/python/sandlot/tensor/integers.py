"""Exact arithmetic on whole numbers, for boards and hashes. These are methods and operators of `Tensor`.

The bit operations take whole numbers from -2**24 to 2**24 - 1, give NaN for any other, and have no gradient.
"""

from __future__ import annotations

from collections.abc import Callable

from ..bindings import tensors
from . import core


def reflected(
    operation: Callable[[core.Operand, core.Operand], core.Tensor],
) -> Callable[[core.Tensor, core.Operand], core.Tensor]:
    """The operator for a tensor on the right of a number."""
    return lambda x, other: operation(other, x)


def floor_divide(x: core.Operand, other: core.Operand) -> core.Tensor:
    """`x // other`: the quotient, rounded down."""
    return core.Tensor(tensors.floor_div(core.handle(x), core.handle(other)))


def remainder(x: core.Operand, other: core.Operand) -> core.Tensor:
    """`x % other`, which has the sign of `other`."""
    return core.Tensor(tensors.remainder(core.handle(x), core.handle(other)))


def bitwise_and(x: core.Operand, other: core.Operand) -> core.Tensor:
    """`x & other`. Of truth values, whether both hold."""
    return core.Tensor(tensors.bit_and(core.handle(x), core.handle(other)))


def bitwise_or(x: core.Operand, other: core.Operand) -> core.Tensor:
    """`x | other`. Of truth values, whether either holds."""
    return core.Tensor(tensors.bit_or(core.handle(x), core.handle(other)))


def bitwise_xor(x: core.Operand, other: core.Operand) -> core.Tensor:
    """`x ^ other`."""
    return core.Tensor(tensors.bit_xor(core.handle(x), core.handle(other)))


def shift_left(x: core.Operand, other: core.Operand) -> core.Tensor:
    """The low 24 bits of `x << other`."""
    return core.Tensor(tensors.shift_left(core.handle(x), core.handle(other)))


def shift_right(x: core.Operand, other: core.Operand) -> core.Tensor:
    """`x >> other`."""
    return core.Tensor(tensors.shift_right(core.handle(x), core.handle(other)))


def wrapping_add(x: core.Operand, other: core.Operand) -> core.Tensor:
    """The low 24 bits of the sum."""
    return core.Tensor(tensors.wrapping_add(core.handle(x), core.handle(other)))


def wrapping_mul(x: core.Operand, other: core.Operand) -> core.Tensor:
    """The low 24 bits of the product."""
    return core.Tensor(tensors.wrapping_mul(core.handle(x), core.handle(other)))


def bit_count(x: core.Tensor) -> core.Tensor:
    """The number of ones among the low 24 bits."""
    return core.Tensor(tensors.bit_count(x.handle))
