"""A tensor game of two groups, whose agents take turns and leave one by one. `fault` misuses the SDK in one way."""

import functools
import random
from typing import Any

from sandlot import Box, Discrete, GameSpec, Group, Live, Option, Tensor, TensorGame, TensorStep, draw


@functools.cache
def kept() -> Tensor:
    return Tensor.constant([], [7.0])


class Relay(TensorGame):
    """Runner 0 and the judge act in even steps, and runner 1 and the judge in odd ones. Runner 0 leaves in step 3."""

    prize = Live(1.0, "The judge's reward in each step.")
    fault = Option("none")

    def spec(self) -> GameSpec:
        self.calls = [kept() if self.fault == "spec" else 0]
        runners = Group("runner", [0, 0], Box(3), Discrete(3, masked=True))
        judge = Group("judge", [1], {"total": Box(1), "board": Box([1, 2, 1], 0, 9, "u8")}, {"a": Box(2, -1, 1)})
        return GameSpec([runners, judge], time_limit=5, metrics=["total"])

    def reset(self) -> None:
        self.steps: Any = 0
        self.total = draw.below(3)
        self.board: Any = [0, 0] if self.fault == "list" else draw.below(10, [1, 2, 1])

    def has_turn(self, agent: int) -> Any:
        return agent == 2 or self.steps - 2 * (self.steps / 2).floor() == agent

    def observe(self, agent: int) -> Any:
        if self.fault == "observe":
            self.steps += 1
        return {"total": self.total, "board": self.board} if agent == 2 else [agent, self.steps, self.total]

    def mask(self, agent: int) -> Any:
        return [0, 1, agent]

    def step(self, actions: list[Any]) -> Any:
        if self.fault == "new":
            self.last = actions[0]
        if self.fault == "branch" and actions[0] == 1:
            self.steps = 0
        if self.fault == "cache":
            self.total += kept()
        if self.fault == "count":
            self.calls[0] += 1
            self.total += self.calls[0]
        if self.fault == "random":
            self.total += random.random()
        if self.fault == "loop":
            Tensor.iterate(3, [0], lambda _, carried: setattr(self, "steps", 1) or carried)
        self.steps += 1
        self.total += actions[0] + actions[1]
        steps = [TensorStep(actions[0], self.steps == 3), TensorStep(10 * actions[1]), TensorStep(self.prize)]
        return steps[0] if self.fault == "return" else steps

    def metrics(self) -> dict[str, Tensor]:
        return {"other" if self.fault == "metric" else "total": self.total}

    def render(self) -> Any:
        return [[[int(cell[0]), int(self.steps), 0] for cell in row] for row in self.board]
