"""Programs: what to compute from experience, and where the results go."""

import math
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
    "muon": {"momentum": 0.95, "weight_decay": 0.0},
}
"""Each optimiser's settings besides `epsilon`, with their defaults."""
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
"""The coefficients of the odd polynomial with which Muon pushes a matrix's singular values towards 1."""
NEWTON_SCHULZ_ROUNDS = 5
MUON_STEP_SIZE = 0.2
"""The root mean square of Muon's step at a rate of 1. It is about Adam's, so that the same rates suit both."""
ROUNDING = 1e-20
"""Adding and subtracting this rounds the momentum of a dead unit to 0, before it becomes a slow subnormal number."""


class Program:
    """Runs once for each minibatch. `program["reward"]` reads a column, and assigning to it writes one."""

    def __init__(self, handle: int, agent: int | None = None) -> None:
        self.handle, self.agent = handle, agent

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

    def of_agent(self, agent: int) -> "Program":
        """The same program, but reading the columns of one of a team's agents, for an algorithm with the ability "team"."""
        return Program(self.handle, agent)

    def __getitem__(self, column: str) -> Tensor:
        if self.agent is not None:
            team = Tensor(programs.read(self.handle, f"team.{column}"))
            return team[(..., self.agent, *[slice(None)] * (len(team.shape.dims) - 1))]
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

    The settings default to those usual in RL. One that the method does not have is refused. Muon trains each
    parameter of two or more axes as a matrix whose columns are the last axis, and leaves the others to AdamW.
    """

    NAMES = ("adam", "adamw", "rmsprop", "sgd", "muon")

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
        self.muon: Muon | None = None
        if method == "muon" and any(len(Variable(one).read().shape.dims) >= 2 for one in own):
            self.muon = Muon(name, [Variable(one) for one in sorted(set(own))], epsilon, **settings)
        elif method == "muon":
            self.handle = optimizers.adam(f"{name}.adam", own, 0.9, 0.999, epsilon, float(settings["weight_decay"]))
        elif method == "sgd":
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
        if self.muon:
            return self.muon.minimize(program, loss, rate, max_norm, gate)
        operands = (loss.handle, handle(rate), optional(max_norm), optional(gate))
        return Tensor(optimizers.minimize(program.handle, self.handle, *operands))


class Muon:
    """What `Optimizer("muon", ...)` keeps between steps (Jordan et al., 2024). It is composed of tensor math."""

    def __init__(
        self, name: str, parameters: Sequence[Variable], epsilon: float, momentum: float, weight_decay: float
    ) -> None:
        if not (0 <= momentum < 1 and weight_decay >= 0):
            raise ValueError("Muon takes a `momentum` from 0 to below 1, and a `weight_decay` of 0 or more")
        self.momentum, self.weight_decay = momentum, weight_decay
        self.matrices = [own for own in parameters if len(own.read().shape.dims) >= 2]
        self.others = [own for own in parameters if own not in self.matrices]
        # Plain gradient descent moves the matrices against the directions that are worked out here.
        self.descent = Optimizer("sgd", self.matrices, name=name, momentum=0)
        if self.others:
            self.adam = Optimizer("adamw", self.others, name=f"{name}.adam", epsilon=epsilon, weight_decay=weight_decay)
        self.velocities = [
            Variable.progress(f"{name}.momentum.{index}", matrix.read().shape.dims)
            for index, matrix in enumerate(self.matrices)
        ]

    def minimize(
        self, program: Program, loss: Tensor, rate: Operand, max_norm: Operand | None, gate: Tensor | None
    ) -> Tensor:
        gradients = {own: loss.grad(own.read()) for own in [*self.matrices, *self.others]}
        norm = sum((total(x * x) for x in gradients.values()), Tensor.zeros()).sqrt()
        clip = 1.0 if max_norm is None else (max_norm / (norm + 1e-6)).minimum(1)
        applies = (total(loss) + norm).is_finite()
        applies = applies if gate is None else total(gate).select(applies, 0)

        def surrogate(directions: dict[Variable, Tensor]) -> Tensor:
            """A number whose gradient is these directions, and which is finite only if the loss and its gradient are."""
            terms = (total(own.read() * direction.detach()) for own, direction in directions.items())
            return sum(terms, (total(loss) + norm).detach())

        directions = {}
        for matrix, velocity in zip(self.matrices, self.velocities, strict=True):
            gradient = clip * gradients[matrix]
            following = self.momentum * velocity.read() + gradient + ROUNDING - ROUNDING
            program.assign(velocity, applies.select(following, velocity.read()))
            directions[matrix] = orthogonalize(gradient + self.momentum * following) + self.weight_decay * matrix.read()
        self.descent.minimize(program, surrogate(directions), rate, gate=gate)
        if self.others:
            clipped = {own: clip * gradients[own] for own in self.others}
            self.adam.minimize(program, surrogate(clipped), rate, gate=applies)
        return norm


def total(x: Tensor) -> Tensor:
    """The sum of all the values of a tensor that has no batch."""
    return x.reshape([math.prod(x.shape.dims)]).sum_along()


def orthogonalize(direction: Tensor) -> Tensor:
    """Brings the singular values of a matrix, whose columns are the last axis, close to each other."""
    (a, b, c), dims = NEWTON_SCHULZ, direction.shape.dims
    rows, columns = math.prod(dims[:-1]), dims[-1]
    # The Gram matrix is smaller along the shorter side.
    x = direction.reshape([rows, columns])
    x = (x.T if rows > columns else x) / total(direction * direction).sqrt().maximum(1e-7)
    for _ in range(NEWTON_SCHULZ_ROUNDS):
        gram = x @ x.T
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return MUON_STEP_SIZE * math.sqrt(max(rows, columns)) * (x.T if rows > columns else x).reshape(dims)
