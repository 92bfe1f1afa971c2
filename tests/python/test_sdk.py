"""The plugin SDK outside a component: importing it, its types, its harness, and building with it installed."""

import subprocess
import sys
from random import Random
from typing import Any

import pytest
import sandlot
import sandlot_host
from sandlot import Box, Discrete, Environment, MultiBinary, MultiDiscrete, Option, Spec, Step
from sandlot.testing import Harness


class Dice(Environment):
    sides = Option(6, min=2)
    stake = Option(1.0, max=5)
    colour = Option("red", choices=["red", "blue"])
    bonuses = Option([0.5])

    def spec(self) -> Spec:
        action = {
            "guess": Discrete(Dice.sides, masked=True),
            "bet": Box(1, 0, 0.1),
            "pair": MultiDiscrete([2, 2], masked=True),
            "switches": MultiBinary(2),
        }
        return Spec(Box(1), action, time_limit=2)

    def reset(self, rng: Random) -> list[float]:
        self.shown = [rng.random()]
        return self.shown

    def step(self, action: Any) -> Step:
        self.action = action
        return Step(self.shown, self.stake)

    def mask(self) -> Any:
        return {"guess": [side > 0 for side in range(self.sides)], "pair": [1, 1, 1, 0]}


ACTION = {"guess": 1, "bet": [0.1], "pair": [1, 0], "switches": [0, 1]}


def python(code: str) -> str:
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_importing_the_package_loads_neither_the_driver_nor_its_dependencies() -> None:
    loaded = python("import sys, sandlot, sandlot.ppo, sandlot.testing; print(*sys.modules)").split()
    assert "sandlot.tensor" in loaded
    assert not {"numpy", "gymnasium", "tqdm", "cloudpickle", "sandlot_host", "sandlot_gymnasium"} & set(loaded)


def test_the_package_has_every_name_of_the_driver_and_no_other() -> None:
    for name in sandlot_host.__all__:
        assert getattr(sandlot, name) is getattr(sandlot_host, name)
    assert {*sandlot_host.__all__, "make", "Environment"} <= set(sandlot.__all__) <= set(dir(sandlot))
    assert all(hasattr(sandlot, name) for name in sandlot.__all__)
    assert not hasattr(sandlot, "trian")


def test_a_tensor_says_that_it_needs_the_host() -> None:
    with pytest.raises(RuntimeError, match=r"a tensor works only inside a plugin.*sandlot plugin check"):
        sandlot.Tensor.uniform(sandlot.Shape(sandlot.Lead.BATCH, [2]))
    with pytest.raises(RuntimeError, match="a tensor works only inside a plugin"):
        sandlot.Variable.parameter("weight", [2], sandlot.Init.normal(1.0))


def test_options_belong_to_one_harness() -> None:
    small, large = Harness(Dice, sides=2, stake=3, bonuses=(1, 2)), Harness(Dice, sides=20)
    assert [own.spec.action["guess"].choices for own in (small, large)] == [2, 20]
    assert (small.environment.sides, large.environment.sides, Dice().sides) == (2, 20, 6)
    assert repr((small.environment.stake, small.environment.bonuses)) == "(3.0, [1.0, 2.0])"


@pytest.mark.parametrize(
    ("name", "value"),
    [("side", 3), ("sides", 1), ("sides", 2.0), ("sides", True), ("stake", 6), ("colour", "green"), ("bonuses", 1.0)],
)
def test_a_bad_option_is_refused_by_name(name: str, value: object) -> None:
    with pytest.raises(sandlot.Error, match=f"`{name}`"):
        Harness(Dice, **{name: value})


def test_an_episode_has_the_sandboxs_random_numbers_actions_and_time_limit() -> None:
    dice = Harness(Dice)
    assert dice.reset(seed=5) == [Random(5).random()]
    assert [dice.step(ACTION).truncated for _ in range(2)] == [False, True]
    assert dice.environment.action == {"guess": 1, "bet": (pytest.approx(0.1),), "pair": (1, 0), "switches": (0, 1)}
    with pytest.raises(ValueError, match="call `reset`"):
        dice.step(ACTION)


@pytest.mark.parametrize(
    ("name", "value"),
    [("guess", 0), ("guess", 6), ("bet", [0.2]), ("bet", [0, 0]), ("pair", [0, 1]), ("switches", [2, 0])],
)
def test_an_action_that_sandlot_would_never_give_is_refused(name: str, value: object) -> None:
    dice = Harness(Dice)
    dice.reset()
    with pytest.raises(ValueError, match=f"the action `{name}`"):
        dice.step(ACTION | {name: value})


def test_an_observation_that_does_not_fit_is_refused() -> None:
    dice = Harness(Dice)
    dice.reset()
    dice.environment.shown = [1, 2]
    with pytest.raises(ValueError, match="has 2 values, where its space has 1"):
        dice.step(ACTION)
