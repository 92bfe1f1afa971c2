"""Programs: what to compute from experience, and where the results go."""

from collections.abc import Iterable, Sequence
from typing import Any

from .bindings import acting, optimizers, programs
from .tensor import Operand, Tensor, handle, optional
from .variable import Variable

SETTINGS: dict[str, dict[str, Any]] = {
    "adam": {"betas": (0.9, 0.999)},
    "adamw": {"betas": (0.9, 0.999), "weight_decay": 0.01},
    "rmsprop": {"decay": 0.99, "momentum": 0.0},
    "sgd": {"momentum": 0.9},
}
"""Each optimiser's settings besides `epsilon`, with their defaults."""


class Program:
    """Runs once for each minibatch. `program["reward"]` reads a column, and assigning to it writes one."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @staticmethod
    def over_batch(name: str) -> "Program":
        """A program that sees the whole batch at once, as [time, batch]."""
        return Program(programs.over_batch(name))

    @staticmethod
    def over_steps(name: str, count: int) -> "Program":
        """A program that sees minibatches of `count` steps, as [batch]."""
        return Program(programs.over_steps(name, count))

    @staticmethod
    def over_sequences(name: str, length: int, count: int) -> "Program":
        """A program that sees minibatches of `count` sequences of `length` steps, as [time, batch]."""
        return Program(programs.over_sequences(name, length, count))

    def __getitem__(self, column: str) -> Tensor:
        return Tensor(programs.read(self.handle, column))

    def __setitem__(self, column: str, x: Operand) -> None:
        programs.write(self.handle, column, handle(x))

    def read_parts(self, prefix: str, parts: Iterable[str]) -> list[Tensor]:
        """The column `PREFIX.PART` of each part. The host's prefixes are `obs`, `next`, `action` and `mask`."""
        return [self[f"{prefix}.{part}"] for part in parts]

    def assign(self, variable: Variable, x: Operand) -> None:
        """Gives a variable a new value, at the program's end."""
        programs.assign(self.handle, variable.handle, handle(x))

    def report(self, *, when: Tensor | None = None, **metrics: Tensor) -> None:
        """Adds a number to each metric, unless `when` is zero. A metric is logged as the mean of those added."""
        for name, x in metrics.items():
            programs.report(self.handle, name, x.handle, optional(when))


class Acting(Program):
    """The program that chooses actions. What it writes is stored with each step."""

    def __init__(self) -> None:
        super().__init__(acting.get_program())

    def state(self, name: str, dims: Sequence[int] = ()) -> Tensor:
        """Values that each agent keeps from step to step; zeros when an episode starts."""
        return Tensor(acting.state(name, list(dims)))

    def carry(self, name: str, following: Tensor) -> None:
        """Sets the value that a state will have at the agent's next step."""
        acting.carry(name, following.handle)

    def act(self, part: str, exploring: Tensor, greedy: Tensor) -> None:
        """Sets one part of the action, for exploring and for greedy play. The host clamps a box to its bounds."""
        acting.act(part, exploring.handle, greedy.handle)

    def exploring(self) -> Tensor:
        """1 when exploring, 0 when greedy."""
        return Tensor(acting.exploring())


class Optimizer:
    """Trains a set of parameters by one of `NAMES`, as PyTorch defines it. Several need names of their own.

    The settings default to those usual in RL. One that the method does not have is refused.
    """

    NAMES = ("adam", "adamw", "rmsprop", "sgd")

    def __init__(
        self,
        method: str,
        parameters: Iterable[Variable],
        *,
        name: str = "",
        epsilon: float = 1e-5,
        betas: tuple[float, float] | None = None,
        weight_decay: float | None = None,
        decay: float | None = None,
        momentum: float | None = None,
    ) -> None:
        """`SETTINGS` has each method's settings, and their defaults. RMSprop's `decay` is PyTorch's `alpha`."""
        if method not in SETTINGS:
            raise ValueError(f"there is no optimiser `{method}`; there are {', '.join(self.NAMES)}")
        given: dict[str, Any] = {"betas": betas, "weight_decay": weight_decay, "decay": decay, "momentum": momentum}
        settings = SETTINGS[method] | {key: value for key, value in given.items() if value is not None}
        if extra := settings.keys() - SETTINGS[method].keys():
            others = " or ".join(f'"{other}"' for other in self.NAMES if min(extra) in SETTINGS[other])
            raise ValueError(f'the optimiser "{method}" has no `{min(extra)}`; leave it out, or use {others}')
        own, name = [parameter.handle for parameter in parameters], name or method
        if method == "sgd":
            self.handle = optimizers.sgd(name, own, float(settings["momentum"]))
        elif method == "rmsprop":
            self.handle = optimizers.rmsprop(name, own, float(settings["decay"]), epsilon, float(settings["momentum"]))
        else:
            first, second = map(float, settings["betas"])
            self.handle = optimizers.adam(name, own, first, second, epsilon, float(settings.get("weight_decay", 0)))

    def minimize(
        self, program: Program, loss: Tensor, rate: Operand, max_norm: Operand | None = None, gate: Tensor | None = None
    ) -> Tensor:
        """Makes a program take one step, unless `gate` is zero. Returns the gradient's norm before clipping."""
        operands = (loss.handle, handle(rate), optional(max_norm), optional(gate))
        return Tensor(optimizers.minimize(program.handle, self.handle, *operands))
