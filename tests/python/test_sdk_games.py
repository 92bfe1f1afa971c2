"""Games, tasks, scripted policies and pictures, outside a component."""

import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import sandlot
from sandlot import Box, Candidates, Canvas, Discrete, Optimizer, Option, Outcome, Spec, Turn
from sandlot.testing import GameHarness, Harness

ROOT = Path(__file__).parents[2]
RELAY: Any = runpy.run_path(str(ROOT / "tests/plugins/runners.py"))["Relay"]
BARGAINS: Any = runpy.run_path(str(ROOT / "tests/plugins/bargains.py"))["Bargains"]
SIGNAL = {"flags": [1, 0], "volume": [0.5]}


def changed(plugin: Any, **attributes: object) -> Any:
    return type("Changed", (plugin,), attributes)


def started(plugin: Any, **options: object) -> GameHarness[Any]:
    relay: GameHarness[Any] = GameHarness(plugin, **options)
    relay.reset()
    return relay


def test_the_examples_own_test_passes() -> None:
    folder = ROOT / "plugins/examples/tic-tac-toe"
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder], check=True)


def test_agents_take_turns_and_leave_one_by_one_until_the_time_limit() -> None:
    relay = started(RELAY, length=9)
    assert relay.step({0: 1, 1: 2, 2: SIGNAL}) == {0: Outcome(1), 1: Outcome(2), 2: Outcome(1)}
    assert relay.step({0: 0, 1: 0})[0] == Outcome(0, terminated=True)
    assert (relay.turns, relay.observe(2)["clock"]) == ([1, 2], 2)
    relay.game.clock = 3
    assert relay.step({1: 1}).keys() == {1, 2}
    relay.step({1: 0, 2: SIGNAL})
    relay.step({1: 0})
    assert not relay.is_over
    assert relay.step({1: 1, 2: SIGNAL}) == {1: Outcome(1, truncated=True), 2: Outcome(1, truncated=True)}
    assert (relay.is_over, relay.metrics) == (True, {"steps": 7})
    with pytest.raises(ValueError, match="call `reset`"):
        relay.step({})


@pytest.mark.parametrize(
    ("actions", "phrase"),
    [
        ({0: 1, 1: 1}, r"the turn of the agents \[0, 1, 2\]"),
        ({0: 0, 1: 1, 2: SIGNAL}, "the action `action` cannot be 0"),
        ({0: 1, 1: 1, 2: SIGNAL | {"flags": [0, 1]}}, "the action `flags`"),
    ],
)
def test_actions_that_sandlot_would_never_give_are_refused(actions: dict[int, Any], phrase: str) -> None:
    with pytest.raises(ValueError, match=phrase):
        started(RELAY).step(actions)


@pytest.mark.parametrize(
    ("returned", "phrase"),
    [(None, "must return a dict"), ({0: 1.0}, "must return a dict"), ({3: Outcome()}, "the agents are 0 to 2")],
)
def test_a_step_that_returns_no_outcomes_is_refused(returned: object, phrase: str) -> None:
    with pytest.raises((TypeError, ValueError), match=phrase):
        started(changed(RELAY, step=lambda self, actions: returned)).step({0: 1, 1: 1, 2: SIGNAL})


def test_a_bad_observation_names_its_agent_and_each_kind_names_its_harness() -> None:
    with pytest.raises(ValueError, match="for agent 2, of the group `coach`: the observation must be a dict"):
        started(changed(RELAY, observe=lambda self, agent: [0, 0, 0]))
    with pytest.raises(TypeError, match="`GameHarness`"):
        Harness(RELAY)
    with pytest.raises(TypeError, match="with `Harness`"):
        GameHarness(BARGAINS)


def test_a_task_is_given_to_reset_and_only_its_candidates_can_be_picked() -> None:
    shop: Harness[Any] = Harness(BARGAINS)
    assert [len(shop.reset(task=task)["offers"]) for task in (3, 1)] == [4, 2]
    with pytest.raises(ValueError, match="masked"):
        shop.step(2)
    saving = shop.step(1).reward
    assert shop.step(4).terminated
    assert shop.metrics == {"score": 10 - saving}
    with pytest.raises(ValueError, match="there is no task 12"):
        shop.reset(task=12)
    with pytest.raises(TypeError, match="`reset` must take one"):
        Harness(changed(BARGAINS, reset=lambda self, rng: None))


@pytest.mark.parametrize(
    ("offers", "phrase"), [([[0, 0]] * 5, "has room for 4"), ([[0], [0, 0, 0]], "2 numbers for each")]
)
def test_candidates_that_do_not_fit_are_refused(offers: object, phrase: str) -> None:
    with pytest.raises(ValueError, match=phrase):
        Harness(changed(BARGAINS, seen=lambda self: {"offers": offers, "purse": [0]})).reset()


def test_a_spec_has_an_action_or_candidates() -> None:
    assert Spec(Candidates(3, ["size"])).action == {"action": Discrete(4, masked=True)}
    for arguments in [(Box(1), None), (Candidates(3, ["size"]), Discrete(4))]:
        with pytest.raises(ValueError, match="either an `action`, or"):
            Spec(*arguments)


def test_a_scripted_policy_is_tested_with_a_turn() -> None:
    minimax = runpy.run_path(str(ROOT / "plugins/examples/tic-tac-toe-minimax/plugin.py"))["Minimax"]()
    board = [0] * 18
    board[2 * 4] = board[2 * 0 + 1] = board[2 * 1 + 1] = 1
    assert minimax.act(Turn({"board": board})) == 2


def test_a_canvas_clips_shapes_and_has_y_upwards() -> None:
    canvas = Canvas(4, (0, 0), (2, 1))
    canvas.rectangle((-5, 0.5), (1, 9), Canvas.BLUE)
    canvas.disc((9, 9), 1, Canvas.INK)
    canvas.line((1.75, -3), (1.75, 0.2), 0.2, Canvas.ORANGE)
    blue, paper, orange = Canvas.BLUE, Canvas.PAPER, Canvas.ORANGE
    pixels = [[canvas.pixel(column, row) for column in range(4)] for row in range(2)]
    assert pixels == [[blue, blue, paper, paper], [paper, paper, paper, orange]]


def test_a_polygon_may_have_a_notch() -> None:
    canvas = Canvas(3, (0, 0), (3, 2))
    canvas.polygon([(-1, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (-1, 2)], Canvas.INK)
    filled = [[canvas.pixel(column, row) == Canvas.INK for column in range(3)] for row in range(2)]
    assert filled == [[True, False, True], [True, True, True]]


@pytest.mark.parametrize("picture", [None, [], [[(0, 0, 0)], []], [[(0.5, 0, 0)]], [[(256, 0, 0)]], [[0]]])
def test_what_is_no_picture_is_refused(picture: object) -> None:
    with pytest.raises(sandlot.Error, match="`render` must return a Canvas"):
        started(changed(RELAY, render=lambda self: picture)).render()


def test_an_option_may_be_required_or_have_another_name() -> None:
    plugin = changed(
        RELAY, length=Option.required(int, min=3), for_=Option(1, name="for"), sizes=Option.required(list[str])
    )
    declared = {own["name"]: own for own in plugin.describe("relay")["options"]}
    assert ["default" in declared[name] for name in ("length", "for")] == [False, True]
    assert (declared["sizes"]["type"], started(plugin, **{"for": 5}).game.for_) == ("strings", 5)
    with pytest.raises(sandlot.Error, match="`length` has no default"):
        started(plugin).step({0: 1, 1: 1, 2: SIGNAL})


def test_a_setting_that_an_optimiser_lacks_is_refused() -> None:
    with pytest.raises(ValueError, match='"adam" has no `weight_decay`; leave it out, or use "adamw"'):
        Optimizer("adam", [], weight_decay=0.1)
