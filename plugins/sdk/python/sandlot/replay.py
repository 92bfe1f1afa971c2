"""Learning from replay: windows as transitions, and how many to draw."""

from collections.abc import Iterable, Mapping

from .actions import unscale_action
from .algorithm import Context, Learner
from .program import Program
from .spaces import Box
from .tensor import Lead, Operand, Shape, Tensor

ALL = 2**32 - 1
"""As the size of a minibatch: the whole batch."""


class Transitions:
    """Each window of a batch as one transition, which ends with the window or with its episode. Results are [batch]."""

    def __init__(self, name: str, window: int, gamma: Operand) -> None:
        """Starts a program over windows of this length."""
        self.program = program = Program.over_steps(name, ALL) if window == 1 else Program.over_batch(name)
        """The program that reads the transitions."""
        self.reward = program["reward"]
        """The discounted sum of each transition's rewards."""
        self.discount = gamma * (1 - program["terminated"])
        """The discount of the value that follows: 0 after a termination, but not after a truncation."""
        self._is_last: Tensor | None = None
        if window > 1:
            ones = Tensor.full(1, Shape(Lead.STEPS, []))
            goes_on = (1 - program["terminated"].maximum(program["truncated"])) * ones.following()
            reached, weight = ((1 - ones.preceding()).accumulate_past(x * goes_on.preceding()) for x in (1.0, gamma))
            self._is_last = reached * (1 - goes_on)
            self.reward = (weight * self.reward).sum_time()
            self.discount = (weight * self._is_last * self.discount).sum_time()

    def first(self, column: str) -> Tensor:
        """A column's value at each transition's first step."""
        return self.program[column] if self._is_last is None else self.program[column].first()

    def unscaled_action(self, boxes: Mapping[str, Box]) -> Tensor:
        """The action that each transition starts with, as one vector between -1 and 1. Its parts must be bounded."""
        return Tensor.concat(
            [unscale_action(box, self.first(f"action.{name}")).flatten() for name, box in boxes.items()], 0
        )

    def last(self, column: str) -> Tensor:
        """A column's value at each transition's last step."""
        return self.program[column] if self._is_last is None else (self._is_last * self.program[column]).sum_time()

    def observation(self, parts: Iterable[str]) -> list[Tensor]:
        """These parts of the observation that each transition starts from."""
        return [self.first(f"obs.{part}") for part in parts]

    def next_observation(self, parts: Iterable[str]) -> list[Tensor]:
        """These parts of the observation that each transition leads to. At an episode's end it is the final one."""
        return [self.last(f"next.{part}") for part in parts]


class Pace:
    """Schedules work, such as gradient steps, by the count of environment steps.

    The amount of learning then does not depend on how many steps an update covers.
    """

    def __init__(self, context: Context, rollout: int, warmup: int = 0) -> None:
        """A pace for an update every `rollout` steps of each environment. Nothing is due in the first `warmup` steps."""
        self.steps_per_update, self.warmup = rollout * context.envs, warmup

    def due(self, learner: Learner, rate: float) -> int:
        """How many times an event is due in this update, if it happens `rate` times for each environment step."""
        return len(self.numbers_due(learner, rate))

    def numbers_due(self, learner: Learner, rate: float) -> range:
        """The events that are due in this update, numbered from 0 through the whole run.

        Use the numbers for work that follows only some events, such as every second gradient step.
        """

        def so_far(steps: int) -> int:
            # Adding 1e-9 keeps a rate such as 1/49 from falling short of its whole multiples.
            return int(max(steps - self.warmup, 0) * rate + 1e-9)

        steps = learner.steps
        return range(so_far(steps - self.steps_per_update), so_far(steps))
