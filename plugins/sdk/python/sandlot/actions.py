"""A stochastic policy over any action space."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, islice

from .decisions import warn
from .distribution import Distribution
from .network import Head
from .program import Acting, Program
from .spaces import Box, MultiBinary, MultiDiscrete, Parts, Space, is_range
from .tensor import Tensor
from .variable import Init, Variable

HEAD_GAIN = 0.01
"""The gain of the action heads is small, so that every action is about equally likely at first."""
WIDE_SPREAD = 20
"""The spread of the first actions from which the user is warned that their bounds probably mean "any value"."""
NEAR = 0.99
"""An action counts as being at a bound once it is this share of the way from the middle to it."""


class ActionDistribution:
    """A distribution over whole actions: a product of independent factors."""

    def __init__(self, factors: list[Distribution]) -> None:
        self.factors = factors

    def log_prob(self, draw: Sequence[Tensor]) -> Tensor:
        """The log-probability of a sampled action."""
        return total(factor.log_prob(value) for factor, value in zip(self.factors, draw, strict=True))

    def entropy(self) -> Tensor:
        """The entropy."""
        return total(factor.entropy() for factor in self.factors)

    def kl(self, other: "ActionDistribution") -> Tensor:
        """KL(self || other)."""
        return total(own.kl(theirs) for own, theirs in zip(self.factors, other.factors, strict=True))


class ActionModel:
    """Turns a network's heads into a distribution over actions.

    A box gets a Gaussian with a learned deviation, in units where -1 and 1 are the bounds if both are finite. A box
    of integers is rounded to the nearest.
    """

    def __init__(self, parts: Parts, log_std: float = 0.0) -> None:
        boxes = {name: space for name, space in parts.items() if isinstance(space, Box)}
        for name, space in boxes.items():
            warn_if_wide(name, space, math.exp(log_std))
        self.parts, self.boxes = parts, boxes
        self.log_stds = {name: Variable.parameter(f"log_std.{name}", own.dims, log_std) for name, own in boxes.items()}
        self.heads = [Head(f"action.{name}", space.choices, HEAD_GAIN) for name, space in parts.items()]

    def parameters(self) -> list[Variable]:
        """The Gaussians' log deviations, which must be trained together with the network's parameters."""
        return list(self.log_stds.values())

    def copy(self, name: str) -> "ActionModel":
        """A frozen copy, whose `parameters` change only by assignment. They are in the order of the original's."""
        other = copy.copy(self)
        other.log_stds = {
            part: Variable.statistic(f"{name}.log_std.{part}", self.boxes[part].dims, Init.copy_of(own))
            for part, own in self.log_stds.items()
        }
        return other

    def distribution(self, program: Program, heads: Sequence[Tensor]) -> ActionDistribution:
        """The distribution that these heads describe, under the masks of the program's rows. Extra heads are ignored."""
        factors = []
        for (name, space), head in zip(self.parts.items(), heads, strict=False):
            mask = program[f"mask.{name}"] if space.masked else None
            match space:
                case Box():
                    factors.append(Distribution.gaussian(head.reshape(space.dims), self.log_stds[name].read()))
                case MultiBinary():
                    factors.append(Distribution.bernoulli(head, mask))
                case MultiDiscrete():
                    for end, size in zip(accumulate(space.sizes), space.sizes, strict=True):
                        own = slice(end - size, end)
                        factors.append(Distribution.categorical(head[own], None if mask is None else mask[own]))
                case _:
                    factors.append(Distribution.categorical(head, mask))
        return ActionDistribution(factors)

    def act(self, acting: Acting, policy: ActionDistribution) -> Tensor:
        """Samples the action when exploring, and takes the mode when greedy. Returns the sample's log-probability."""
        draw = [factor.sample() for factor in policy.factors]
        both = zip(draw, [factor.mode() for factor in policy.factors], strict=True)
        for name, space in self.parts.items():
            drawn, modes = zip(*islice(both, len(space.sizes) if isinstance(space, MultiDiscrete) else 1), strict=True)
            if isinstance(space, Box):
                acting[f"draw.{name}"] = drawn[0]
            acting.act(name, as_action(space, drawn), as_action(space, modes))
        return policy.log_prob(draw)

    def report_saturation(self, program: Program) -> None:
        """Reports the share of actions at a bound as `at_bounds`, and at their commoner bound as `at_one_bound`."""
        if self.boxes:
            draws = Tensor.concat([program[f"draw.{name}"].flatten() for name in self.boxes])
            report_saturation(program, self.boxes.values(), draws)

    def taken(self, program: Program) -> list[Tensor]:
        """The actions that were sampled when a program's rows were collected, before scaling and clamping."""
        draws = []
        for name, space in self.parts.items():
            stored = program[f"draw.{name}" if isinstance(space, Box) else f"action.{name}"]
            draws += [stored[index] for index in range(space.width)] if isinstance(space, MultiDiscrete) else [stored]
        return draws


def _units(space: Box) -> tuple[Tensor, Tensor]:
    """For each number of a box, the middle of its range, and half the range's length."""
    units = [
        ((low + high) / 2, (high - low) / 2) if is_range(low, high) else (min(max(0, low), high), 1)
        for low, high in space.bounds()
    ]
    middle, reach = (Tensor.constant(space.dims, own) for own in zip(*units, strict=True))
    return middle, reach


def unscale_action(space: Box, x: Tensor) -> Tensor:
    """Takes a box's values to the units that `scale_action` takes them from."""
    middle, reach = _units(space)
    return (x - middle) / reach.max(2.0**-126)


def scale_action(space: Box, x: Tensor) -> Tensor:
    """Takes a box's values from units in which -1 and 1 are its bounds, wherever it has both. Integers are rounded."""
    middle, reach = _units(space)
    scaled = middle + reach * x
    return scaled if space.dtype == "f32" else (scaled + 0.5).floor()


def warn_if_wide(name: str, space: Box, deviation: float) -> None:
    """Warns of an action whose bounds probably mean "any value". `deviation` is the first, in half the range's units."""
    reach = max((high for low, high in space.bounds() if low == -high and is_range(low, high)), default=0)
    if space.dtype == "f32" and reach * deviation > WIDE_SPREAD:
        warn(
            f"the action `{name}` has bounds of ±{reach:g}, and the first actions spread over that whole range. If good"
            " actions are much smaller, narrow the action space, or lower `algorithm.log_std` where the algorithm has it"
        )


def report_saturation(program: Program, boxes: Iterable[Box], actions: Tensor) -> None:
    """Reports the share of actions at a bound as `at_bounds`, and at their commoner bound as `at_one_bound`.

    `actions` has the entries of all the boxes, in units where -1 and 1 are the bounds.
    """
    counts = [float(is_range(low, high) and low < high) for own in boxes for low, high in own.bounds()]
    weights = Tensor.constant([len(counts)], counts) / max(sum(counts), 1)
    upper, lower = (actions > NEAR).mean(), (actions < -NEAR).mean()
    program.report(
        at_bounds=(weights * (upper + lower)).sum_along(), at_one_bound=(weights * upper.max(lower)).sum_along()
    )


def total(terms: Iterable[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, terms)


def as_action(space: Space, factors: Sequence[Tensor]) -> Tensor:
    """Joins the sampled factors of one part of the action into the value that the environment takes."""
    if isinstance(space, MultiDiscrete):
        return Tensor.concat([factor.flatten() for factor in factors])
    return scale_action(space, factors[0]) if isinstance(space, Box) else factors[0]
