"""Shapes, and how PyTorch's `dim`, which counts the batch axis too, maps to the host's fixed axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from .. import bindings
from ..calls import whole

Lead = bindings.Lead
Shape = bindings.Shape


class Applying:
    """Whether this plugin is a policy. A policy does not choose whether its inputs have a time axis."""

    policy = False


class Symbolic:
    """The size of a time or batch axis. It has no value, but it can be passed on to `reshape`, `expand` or `zeros`."""

    def __init__(self, name: str, lead: Lead) -> None:
        self.name, self.lead = name, lead

    def __repr__(self) -> str:
        return self.name

    def refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"the size of [{self.name}] is not known while a program is recorded; "
            "`x.mean()` averages over it, and `Tensor.ones_like(x).sum()` counts its rows"
        )

    __index__ = __int__ = __float__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __pow__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = refuse


TIME, BATCH = Symbolic("time", Lead.STEPS), Symbolic("batch", Lead.BATCH)
ROWS = Symbolic("time, batch", Lead.STEPS)
"""In a policy, time and batch count as one axis, so that a `dim` means the same while acting and while learning."""


class Size(Shape):
    """A tensor's shape. `lead` names its symbolic axes, and `dims` lists the fixed ones. It indexes like a tuple of all."""

    @property
    def leading(self) -> tuple[Symbolic, ...]:
        """The symbolic axes."""
        if self.lead == Lead.STEPS:
            return (ROWS,) if Applying.policy else (TIME, BATCH)
        return (BATCH,) if self.lead == Lead.BATCH else ()

    def __iter__(self) -> Iterator[Any]:
        return iter((*self.leading, *self.dims))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return len(self.leading) + len(self.dims)

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: Sequence[int]) -> tuple[Any, ...]:
        return (*self, *other)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape):
            return (self.lead, list(self.dims)) == (other.lead, list(other.dims))
        return isinstance(other, tuple | list) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def position(self, operation: str, dim: int, added: int = 0) -> int:
        """The fixed axis that PyTorch's `dim` names, once `added` more axes are there. A symbolic one is negative."""
        if isinstance(dim, bool):
            raise TypeError(f"`{operation}` takes an axis, not {dim}; pass options such as `keepdim` by name")
        dim, fixed = whole(dim, f"`dim` of `{operation}`", -(2**31)), len(self.dims) + added
        if -fixed <= dim < 0:
            return fixed + dim
        if 0 <= dim < len(self) + added:
            return dim - len(self.leading)
        if -len(self) - added <= dim < 0:
            raise IndexError(
                f"`{operation}`: {self} has no fixed axis {dim}, and an axis from the end never means the batch; "
                "`sum()` and `mean()` reduce the batch, and a distribution has summed each row's entries already"
            )
        raise IndexError(f"`{operation}`: {self} has no axis {dim}")

    def fixed(self, operation: str, dim: int, added: int = 0) -> int:
        """Like `position`, for an operation that cannot work along time or batch."""
        position = self.position(operation, dim, added)
        if position < 0:
            raise IndexError(
                f"`{operation}` cannot work along axis {dim} of {self}, which is [{self[dim]}]: as in PyTorch, "
                "`dim` counts that axis too; name a fixed axis, best from the end, such as `dim=-1`"
            )
        return position

    def dim_of_axis(self, operation: str, axis: int) -> int:
        """The `dim` for NumPy's keyword `axis`, unless it could also mean a fixed axis, as it does in `sum_along`."""
        if self.leading and 0 <= axis < len(self.dims):
            raise IndexError(
                f"`{operation}(axis={axis})` of {self} is ambiguous; count from the end, as `axis={axis - len(self.dims)}` "
                f"does for the fixed axis {axis}, or write `dim={axis}` to count the batch too, as PyTorch does"
            )
        return axis


def listed(sizes: tuple[Any, ...]) -> list[Any]:
    """The sizes of a call that takes either `f(2, 3)` or `f([2, 3])`."""
    if len(sizes) == 1 and type(sizes[0]) is Shape:
        return list(Size(sizes[0].lead, sizes[0].dims))
    return list(sizes[0] if len(sizes) == 1 and hasattr(sizes[0], "__iter__") else sizes)


def as_shape(*sizes: Any) -> Shape:
    """A `Shape` from another, or from sizes that may start with another tensor's symbolic ones."""
    if len(sizes) == 1 and isinstance(sizes[0], Shape):
        return sizes[0]
    given = listed(sizes)
    for leading in ([TIME, BATCH], [ROWS], [BATCH]):
        if given[: len(leading)] == leading:
            return Shape(leading[0].lead, given[len(leading) :])
    return Shape(Lead.NONE, given)
