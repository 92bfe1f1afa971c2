"""What observations and actions look like."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .tasks import Goal, Task

NO_BOUND = 1e12
"""A bound this large is treated as no bound. Some environments write 1e20, or the greatest f32."""


@dataclass
class Space:
    """The values of one part. An action's may be `masked`, and an observation's hidden from all but critics."""

    masked: bool = field(default=False, kw_only=True)
    critic_only: bool = field(default=False, kw_only=True)

    @property
    def dims(self) -> list[int]:
        """The shape of one value."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many numbers one value holds."""
        return math.prod(self.dims)

    @property
    def choices(self) -> int:
        """The entries of a mask or of a one-hot encoding; for a box, its width."""
        return self.width

    def to_json(self) -> dict[str, object]:
        raise NotImplementedError


@dataclass
class Box(Space):
    """An array of "f32", "i32" or "u8". A bound is one number for all values, or a flat list."""

    shape: int | Sequence[int]
    low: float | Sequence[float] = -math.inf
    high: float | Sequence[float] = math.inf
    dtype: str = "f32"
    features: Sequence[str] = field(default=(), kw_only=True, compare=False, repr=False)
    """In an observation: a name for each entry of the last axis."""
    standardized: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """For a network's input: whether the algorithm has standardised it by running moments, which moves its zeros."""

    def __post_init__(self) -> None:
        if not all(isinstance(size, int) and size > 0 for size in as_list(self.shape)):
            raise ValueError(f"a Box's shape cannot be {self.shape}: write Box(shape, low, high)")

    @property
    def dims(self) -> list[int]:
        return [self.shape] if isinstance(self.shape, int) else list(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether it is [height, width, channels], and large enough for convolutions: 4x4 or more."""
        return len(self.dims) == 3 and min(self.dims[:2]) >= 4

    @property
    def is_bounded(self) -> bool:
        """Whether each number has two bounds."""
        return all(is_range(low, high) for low, high in self.bounds())

    @property
    def candidates(self) -> int | None:
        """If it is a set of candidates, which are rows of named features: how many there can be at most."""
        return self.dims[0] if self.features and len(self.dims) == 2 else None

    def bounds(self) -> list[tuple[float, float]]:
        """The lower and the upper bound of each number in the box."""
        low, high = (own * (self.width // len(own)) for own in map(as_list, (self.low, self.high)))
        return list(zip(low, high, strict=True))

    def to_json(self) -> dict[str, object]:
        low, high = ([x if math.isfinite(x) else None for x in as_list(own)] for own in (self.low, self.high))
        return {"type": "box", "dtype": self.dtype, "shape": self.dims, "low": low, "high": high}


class Candidates(Box):
    """A set of up to `most` candidates, each with the named features. The action picks one's position, or `most` to stop.

    Observe it as a list with the features of each candidate on offer. The SDK pads that list, and masks the action.
    """

    def __init__(self, most: int, features: Sequence[str]) -> None:
        super().__init__([most, len(features)], features=list(features))


@dataclass
class Discrete(Space):
    """One integer, from 0 to `n` - 1."""

    n: int

    @property
    def dims(self) -> list[int]:
        return []

    @property
    def choices(self) -> int:
        return self.n

    def to_json(self) -> dict[str, object]:
        return {"type": "discrete", "n": self.n}


@dataclass
class MultiDiscrete(Space):
    """An integer for each of several choices."""

    sizes: Sequence[int]

    @property
    def dims(self) -> list[int]:
        return [len(self.sizes)]

    @property
    def choices(self) -> int:
        return sum(self.sizes)

    def to_json(self) -> dict[str, object]:
        return {"type": "multi-discrete", "sizes": list(self.sizes)}


@dataclass
class MultiBinary(Space):
    """`n` switches."""

    n: int

    @property
    def dims(self) -> list[int]:
        return [self.n]

    def to_json(self) -> dict[str, object]:
        return {"type": "multi-binary", "n": self.n}


Parts = dict[str, Space]


def as_list(bound: float | Sequence[float]) -> list[float]:
    return list(bound) if isinstance(bound, Sequence) else [bound]


def is_range(low: float, high: float) -> bool:
    return low > -NO_BOUND and high < NO_BOUND


def parts_to_json(parts: Parts) -> list[dict[str, object]]:
    return [
        {"name": name, "space": space.to_json(), "masked": space.masked, "critic_only": space.critic_only}
        | ({"features": list(space.features)} if isinstance(space, Box) and space.features else {})
        | ({"standardized": True} if isinstance(space, Box) and space.standardized else {})
        for name, space in parts.items()
    ]


def parts_from_json(parts: list[dict[str, Any]]) -> Parts:
    def read(own: dict[str, Any]) -> Space:
        match own["type"]:
            case "box":
                low, high = ([none if x is None else x for x in own[key]] for key, none in BOUNDS)
                return Box(list(own["shape"]), low, high, own["dtype"])
            case "discrete":
                return Discrete(own["n"])
            case "multi-discrete":
                return MultiDiscrete(list(own["sizes"]))
            case _:
                return MultiBinary(own["n"])

    spaces = {part["name"]: read(part["space"]) for part in parts}
    for part, space in zip(parts, spaces.values(), strict=True):
        space.masked, space.critic_only = part.get("masked", False), part.get("critic_only", False)
        if isinstance(space, Box):
            space.features, space.standardized = part.get("features", ()), part.get("standardized", False)
    return spaces


BOUNDS = (("low", -math.inf), ("high", math.inf))


class Spec:
    """An environment's spaces: one each, or several by name. Episodes are truncated after `time_limit` steps.

    An observation that has `Candidates` needs no `action`. With `tasks`, `goal` says which way a score is better.
    """

    def __init__(
        self,
        observation: Space | Mapping[str, Space],
        action: Space | Mapping[str, Space] | None = None,
        *,
        time_limit: int | None = None,
        metrics: Sequence[str] = (),
        max_slots: int | None = None,
        tasks: Sequence[Task] = (),
        goal: Goal = "max",
    ) -> None:
        only = "candidates" if isinstance(observation, Candidates) else "obs"
        self.observation: Parts = {only: observation} if isinstance(observation, Space) else dict(observation)
        offers = [name for name, space in self.observation.items() if isinstance(space, Candidates)]
        if len(offers) != (action is None):
            raise ValueError("a spec needs either an `action`, or one part of the observation that is `Candidates`")
        self.offer = offers[0] if offers else None
        """The name of the part that is `Candidates`, if there is one."""
        if action is None:
            action = Discrete(self.observation[offers[0]].dims[0] + 1, masked=True)
        self.action: Parts = {"action": action} if isinstance(action, Space) else dict(action)
        self.named = (not isinstance(observation, Space), not isinstance(action, Space))
        """Whether the observation, and whether the action, is a dict of parts."""
        self.time_limit, self.metrics, self.max_slots = time_limit, list(metrics), max_slots
        self.tasks, self.goal = list(tasks), goal
        if not all(isinstance(task, Task) for task in self.tasks):
            raise TypeError('each of a spec\'s `tasks` must be a Task, such as Task("level-1", "train", baseline=10)')

    @staticmethod
    def from_json(document: dict[str, Any]) -> "Spec":
        return Spec(
            parts_from_json(document["observation"]),
            parts_from_json(document["action"]),
            time_limit=document.get("time_limit"),
            metrics=document.get("metrics") or (),
            max_slots=document.get("max_slots"),
            tasks=[
                Task(own["id"], own.get("split", "train"), own.get("baseline")) for own in document.get("tasks") or ()
            ],
            goal=document.get("goal") or "max",
        )

    def visible(self) -> Parts:
        """The parts of the observation that the policy may see, which are those that are not `critic_only`."""
        return {name: space for name, space in self.observation.items() if not space.critic_only}

    def masked(self) -> Parts:
        """The parts of the action that have masks."""
        return {name: space for name, space in self.action.items() if space.masked}

    def to_json(self) -> dict[str, object]:
        document: dict[str, object] = {
            "format": 1,
            "observation": parts_to_json(self.observation),
            "action": parts_to_json(self.action),
            "time_limit": self.time_limit,
            "metrics": self.metrics,
            "max_slots": self.max_slots,
        }
        if self.tasks or self.goal != "max":
            document |= {"tasks": [task._asdict() for task in self.tasks], "goal": self.goal}
        return document


def is_allowed(space: Space, numbers: Sequence[Any], mask: Sequence[int] | None) -> bool:
    """Whether an action's numbers lie within their space, and pass its mask."""
    if isinstance(space, Box):
        return all(
            low - 1e-6 * abs(low) <= x <= high + 1e-6 * abs(high)
            for x, (low, high) in zip(numbers, space.bounds(), strict=True)
        )
    if isinstance(space, Discrete | MultiDiscrete):
        sizes = [space.n] if isinstance(space, Discrete) else space.sizes
        return all(
            0 <= x < size and (mask is None or mask[sum(sizes[:index]) + x])
            for index, (x, size) in enumerate(zip(numbers, sizes, strict=True))
        )
    return all(x == 0 or (x == 1 and (mask is None or mask[index])) for index, x in enumerate(numbers))
