"""What an `Agent` keeps from one call to the next, and the advice that its errors give."""

import copy
import signal
from pathlib import Path
from typing import Any

import pytest
import sandlot
from acting_envs import Nested
from desks import GUESS, SMALL, Desk, desk_fixture  # noqa: F401
from sandlot_host.wording import for_python

pytestmark = pytest.mark.usefixtures("desk")


def train(out: str = "run", **arguments: Any) -> sandlot.Agent:
    usual: dict[str, Any] = {"env": "pendulum", "steps": 64, "device": "cpu", "settings": SMALL}
    return sandlot.train(out=out, **usual | arguments)


def test_a_copy_keeps_its_weights_while_the_run_trains_on() -> None:
    def behaviour(agent: sandlot.Agent) -> list[object]:
        with agent:
            action = agent.predict([1, 0, 0.5])[0].item()
        return [action, agent.evaluate(1), agent.export("policy.onnx").read_bytes()]

    agent = train()
    frozen, before = copy.deepcopy(agent), behaviour(agent)
    agent.learn(256)
    assert behaviour(frozen) == before
    assert all(new != old for new, old in zip(behaviour(agent), before, strict=True))


def test_a_raised_limit_stays_raised_for_the_trained_agent_and_a_loaded_one_is_told_how(
    capsys: pytest.CaptureFixture[str],
) -> None:
    def messages(agent: sandlot.Agent) -> str:
        with agent:
            agent.predict([1, 0, 0])
        agent.evaluate(1)
        agent.export("policy.onnx")
        return capsys.readouterr().err

    agent = train(settings=SMALL | {"limits.call_seconds": 300}, verbose=False)
    assert "limits" not in messages(agent.learn(128, settings={"limits.handles": 300}, verbose=False))
    assert 'pass `limits={"handles": 300}` to `sandlot.load`' in messages(sandlot.load("run"))
    assert "limits" not in messages(sandlot.load("run", limits={"call_seconds": 300, "handles": 300}))


def test_a_folder_that_holds_a_run_is_kept_and_the_advice_is_python() -> None:
    rows = len(train().metrics())
    with pytest.raises(sandlot.InputError, match="run already holds a run") as caught:
        train()
    assert caught.value.help == 'go on with `sandlot.load("run").learn(steps)`, or choose another `out`'
    assert len(sandlot.load("run").metrics()) == rows


def test_calls_in_the_manner_of_stable_baselines3_get_advice() -> None:
    agent: Any = train()
    with pytest.raises(TypeError, match="did you mean `steps`"):
        agent.learn(total_timesteps=128)
    with pytest.raises(sandlot.InputError, match="did you mean `episodes`"):
        agent.evaluate(n_eval_episodes=3)
    with pytest.raises(sandlot.InputError, match="too many positional arguments\nhelp: pass them by name"):
        sandlot.train("MlpPolicy", "cartpole")  # type: ignore[call-arg]
    with pytest.raises(sandlot.InputError, match='add `format="onnx"`'):
        agent.export("policy.zip")
    with pytest.raises(sandlot.InputError, match=r"policy\.onnx is a file"):
        sandlot.load(agent.export("policy.onnx"))
    assert not Path("runs").exists()


def test_an_observation_in_a_common_wrong_form_gets_advice() -> None:
    seen = Nested().reset(seed=0)
    with train(env=Nested) as agent:
        with pytest.raises(sandlot.InputError, match="pass only the first"):
            agent.predict(seen)
        with pytest.raises(sandlot.InputError, match="a batch is one dict"):
            agent.predict([seen[0], seen[0]])


@pytest.mark.parametrize(
    ("said", "reworded"),
    [
        ("use `--device cpu`, or raise `--steps`", 'use `device="cpu"`, or raise `steps`'),
        ("add `--set stages=[]` with `--set`", 'add `settings={"stages": []}` with `settings`'),
        ("there is no recipe `--help`", "there is no recipe `--help`"),
    ],
)
def test_flags_become_arguments(said: str, reworded: str) -> None:
    assert for_python(said) == reworded


def test_a_heuristics_host_ends_with_a_killed_interpreter_while_the_environment_hangs(desk: Desk) -> None:
    hanging = "import os, time\nGuess.step = lambda *_, me=os.getpid(): os.kill(me, 9) or time.sleep(3600)"
    code = 'sandlot.evaluate(lambda _: 0, Guess, 1, settings={"limits.call_seconds": 3600})'
    with desk.start(code, GUESS + hanging) as script:
        assert script.wait() == -signal.SIGKILL
    desk.wait_for_no_process()
