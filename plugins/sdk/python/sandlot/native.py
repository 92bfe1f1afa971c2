"""Stand-ins for the generated bindings, so that the SDK imports outside a component. The types mirror those of `wit/`."""

from dataclasses import dataclass
from enum import Enum
from typing import Any


class Absent:
    """An interface of the host. Asking it for any function raises an error, in which `what` names the thing in use."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __getattr__(self, name: str) -> Any:
        # `inspect`, `copy` and test runners probe for such names.
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError(
            f"{self.what} works only inside a plugin that Sandlot runs, and this is ordinary Python; "
            "pass the plugin to `sandlot.train`, or test its folder with `sandlot plugin check`"
        )


class Lead(Enum):
    """The leading axes of a tensor: none, [batch], or [time, batch]."""

    NONE = 0
    BATCH = 1
    STEPS = 2


@dataclass
class Shape:
    """A tensor's leading axes, and the lengths of its fixed axes."""

    lead: Lead
    dims: list[int]


@dataclass
class Start:
    """The beginning of an episode in a slot."""

    slot: int
    seed: int
    task: int | None


@dataclass
class Init_Fill:
    """Every entry is this value."""

    value: float


@dataclass
class Init_Values:
    """These entries, in row-major order."""

    value: list[float]


@dataclass
class Init_Uniform:
    """Uniform between minus and plus this bound."""

    value: float


@dataclass
class Init_Normal:
    """Normal, with this standard deviation."""

    value: float


@dataclass
class Init_Orthogonal:
    """An orthogonal matrix, times this gain."""

    value: float


@dataclass
class Init_CopyOf:
    """The first value of the variable with this handle."""

    value: int


Init = Init_Fill | Init_Values | Init_Uniform | Init_Normal | Init_Orthogonal | Init_CopyOf
