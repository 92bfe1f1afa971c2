"""Values that last from one run of a program to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import bindings
from .bindings import variables
from .tensor import Tensor, handle


class Init:
    """A variable's first value. A random one depends on the run's seed and the variable's name alone."""

    fill = bindings.Init_Fill
    values = bindings.Init_Values
    uniform = bindings.Init_Uniform
    normal = bindings.Init_Normal
    orthogonal = bindings.Init_Orthogonal

    @staticmethod
    def copy_of(variable: "Variable") -> bindings.Init:
        """Another variable's first value."""
        return bindings.Init_CopyOf(variable.handle)


First = bindings.Init | float


def first(init: First) -> bindings.Init:
    return Init.fill(float(init)) if isinstance(init, int | float) else init


class Variable:
    """A checkpointed value. Its name must be the same in every run."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @staticmethod
    def parameter(name: str, dims: Sequence[int] = (), init: First = 0.0) -> "Variable":
        """A weight that an optimiser trains."""
        return Variable(variables.parameter(name, list(dims), first(init)))

    @staticmethod
    def statistic(name: str, dims: Sequence[int] = (), init: First = 0.0) -> "Variable":
        """A weight that is learned by assignment, such as a running mean. Fine-tuning keeps it."""
        return Variable(variables.statistic(name, list(dims), first(init)))

    @staticmethod
    def progress(name: str, dims: Sequence[int] = (), init: First = 0.0) -> "Variable":
        """A value that tracks one run's progress, such as a flag or a counter. Fine-tuning resets it."""
        return Variable(variables.progress(name, list(dims), first(init)))

    def read(self) -> Tensor:
        """Its value when a program starts."""
        return Tensor(variables.read(self.handle))

    def keep(self, x: Tensor) -> None:
        """In a policy's `apply`: gives this statistic a new value at the program's end, if `learning()` is 1."""
        variables.keep(self.handle, handle(x))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            cure = f"; write `variable.read().{name}`" if hasattr(Tensor, name) else ""
            raise AttributeError(f"a variable has no `{name}`{cure}")
