"""`train`, `load` and `Agent`: results, callbacks, stopping, and refusals."""

import json
import math
import os
import pty
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nbformat
import numpy as np
import pytest
import sandlot
from desks import GUESS, SMALL, Desk, desk_fixture  # noqa: F401
from nbclient import NotebookClient
from sandlot_host.display import learning_curve
from sandlot_host.environments import assignments
from sandlot_host.process import binary

pytestmark = pytest.mark.usefixtures("desk")


def train(out: str = "run", **arguments: Any) -> sandlot.Agent:
    usual: dict[str, Any] = {"env": "cartpole", "steps": 256, "device": "cpu", "settings": SMALL}
    return sandlot.train(out=out, **usual | arguments)


def weights(agent: sandlot.Agent) -> str:
    assert agent.summary
    return str(agent.summary["weights_sha256"])


def command(*args: str) -> Any:
    return json.loads(subprocess.run([binary(), *args, "--json"], capture_output=True, check=True).stdout)


def test_training_and_evaluating_give_what_the_command_gives() -> None:
    sets = [f"--set={assignment}" for assignment in assignments(SMALL)]
    expected = command("train", "cartpole-ppo", "--steps=256", "--seed=3", "--device=cpu", "--out=other", *sets)
    agent = train(recipe="cartpole-ppo", env=None, seed=np.int64(3), callback=lambda row: None)
    assert (weights(agent), agent.step) == (expected["weights_sha256"], 256)
    assert agent.settings["run.seed"] == 3
    found = sandlot.load("run").evaluate(episodes=5, seed=7)
    assert found.mean_return == command("eval", "other", "--episodes=5", "--seed=7")["mean_return"]


def test_learning_on_gives_the_weights_of_one_long_run_and_predict_follows(desk: Desk) -> None:
    with train(steps=128) as agent:
        assert agent.action_space.contains(agent.predict(np.zeros(4, np.float32))[0])
        os.chdir("/")
        assert agent.learn(steps="0.256k") is agent
        assert not desk.processes(), "the predictor has the old weights, so it must have been closed"
    assert (agent.step, weights(agent)) == (256, weights(train(str(desk.path / "long"))))
    assert agent.learn().step == 256


def test_an_agent_can_be_an_earlier_checkpoint_be_exported_and_start_another_run() -> None:
    train()
    first = sandlot.load(Path("run@0"))
    assert (first.step, first.checkpoint) == (0, f"{Path.cwd()}/run@0")
    assert first.export("policy.wasm").read_bytes().startswith(b"\0asm")
    assert weights(train("tuned", init=sandlot.load("run"))) != weights(train("fresh"))
    with pytest.raises(sandlot.InputError, match="pdf"):
        first.export("policy", format="pdf")  # type: ignore[arg-type]
    with pytest.raises(sandlot.InputError, match="nowhere holds no run"):
        sandlot.load("nowhere")


def test_a_granted_folder_stays_granted_to_the_trained_agent_but_not_to_a_loaded_one(desk: Desk) -> None:
    Path("data").mkdir()
    expected = train(settings=SMALL | {"folders.env": Path("data")}).evaluate(2)
    with pytest.raises(sandlot.InputError, match=r"allow_dir=\[.*data"):
        sandlot.load("run").evaluate(2)
    assert sandlot.load("run", allow_dir=[desk.path]).evaluate(2) == expected


def test_a_callback_sees_the_rows_that_metrics_gives() -> None:
    rows: list[dict[str, Any]] = []
    agent = train(callback=rows.append)
    assert [row["step"] for row in rows if row["kind"] == "train"] == [64, 128, 192, 256]
    assert "eval" in {row["kind"] for row in rows}
    assert json.dumps(rows) == json.dumps(agent.metrics())


def test_a_callback_stops_the_run_after_a_checkpoint() -> None:
    steps: list[int] = []

    def watch(row: dict[str, Any]) -> Any:
        steps.append(row["step"])
        return np.int64(row["step"]) < 128

    agent = train(steps="1M", callback=watch)
    assert (steps, agent.step, sandlot.load("run").step) == ([64, 128], 192, 192)


def test_a_callback_sets_a_live_option_from_the_next_update_on() -> None:
    def slow_down(row: dict[str, Any]) -> dict[str, float] | None:
        return {"algorithm.lr": 0.125} if row["step"] == 128 else None

    first, second = (train(out, callback=slow_down) for out in ("first", "second"))
    assert [row["algorithm.lr"] == 0.125 for row in first.metrics() if row["kind"] == "train"] == [
        False,
        False,
        True,
        True,
    ]
    assert weights(first) == weights(second) != weights(train())


def test_a_callback_is_heard_before_the_next_update_of_a_run_that_stays_on_a_gpu() -> None:
    def freeze(row: dict[str, Any]) -> dict[str, float] | None:
        return {"algorithm.lr": 0} if row["step"] == 16 else None

    settings = {"run.envs": 4, "run.log_every": 1, "algorithm.rollout": 2, "policy.hidden": [], "eval.every": 0}
    agent = sandlot.train(env="tensor-cartpole", steps=32, device="gpu", settings=settings, callback=freeze)
    assert [abs(row["approx_kl"]) < 1e-12 for row in agent.metrics()] == [False, False, True, True]


@pytest.mark.parametrize(
    ("result", "named"),
    [
        ({"algorithm.lrr": 0.1}, "algorithm.lrr"),
        ({"algorithm.lr": -1}, "algorithm.lr"),
        ({"algorithm.lr": "x"}, "'x'"),
        (7, "7"),
    ],
)
def test_a_callback_that_asks_for_nonsense_is_told_so_after_a_checkpoint(result: Any, named: str) -> None:
    with pytest.raises(sandlot.InputError, match=named) as caught:
        train(steps="1M", callback=lambda row: result)
    assert caught.value.agent and caught.value.agent.step == 128


def test_a_wrong_live_option_is_refused_after_the_last_update_too() -> None:
    with pytest.raises(sandlot.InputError, match=r"no live option `algorithm\.lrr`"):
        train(steps=64, callback=lambda row: {"algorithm.lrr": 0.1})
    assert train("right", steps=64, callback=lambda row: {"algorithm.lr": 0.1}).step == 64


def test_advice_names_a_folder_as_python_would() -> None:
    train("it's mine", steps=64)
    with pytest.raises(sandlot.InputError) as caught:
        train("it's mine")
    assert '`sandlot.load("it\'s mine").learn(steps)`' in str(caught.value)


def test_an_exception_in_a_callback_comes_back_itself_after_a_checkpoint(
    desk: Desk, capsys: pytest.CaptureFixture[str]
) -> None:
    def faulty(row: dict[str, Any]) -> None:
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine") as caught:
        train(steps="1M", callback=faulty)
    assert traceback.extract_tb(caught.tb)[-1].name == "faulty"
    assert not desk.processes()
    assert f"sandlot.load('{desk.path}/run')" in capsys.readouterr().err
    assert sandlot.load("run").step == 128


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"settings": {"algorithm.lrr": 1}}, "`lrr`"),
        ({"settings": {"algorithm.lr": "fast"}}, "`lr`.*fast"),
        ({"settings": {"algorithm.lr": math.nan}}, "`algorithm.lr`"),
        ({"settings": {"algorithm": {"lr": None}}}, "`algorithm.lr`"),
        ({"settings": {"policy.hidden": [[64]]}}, "`hidden`"),
        ({"settings": {"algorithm.lr": lambda left: left}}, "a schedule is a list"),
        ({"settings": ["algorithm.lr=1"]}, "`settings`"),
        ({"steps": 1.5}, "`steps`"),
        ({"steps": [1]}, "`steps`"),
        ({"seed": -1}, "`seed`"),
        ({"algorithm": dict}, "`algorithm`"),
        ({"algorithm": "pop"}, "`pop`"),
        ({"recipe": "--help"}, "`--help`"),
        ({"callback": []}, "`callback`"),
        ({"callback": lambda locals_, globals_: True}, "`callback` takes a function of one row"),
        ({"recipe": dict}, r"sandlot\.train\(env=dict\)"),
        ({"recipe": "CartPole-v1"}, 'use `env="CartPole-v1"`'),
        ({"lr": 0.5}, 'no argument `lr`\nhelp: pass `settings={"algorithm.lr": 0.5}`'),
        ({"n_steps": 8}, '"algorithm.rollout": 8}`, the steps of each'),
        ({"policy.hidden": [8]}, r'settings={"policy.hidden": \[8\]}'),
        ({"total_timesteps": 8}, "did you mean `steps`"),
        ({"calback": print}, "did you mean `callback`"),
        ({"tensorboard_log": "logs"}, "its arguments are recipe, env, "),
        ({"env": 3}, "`env`"),
        ({"env": lambda: 3}, "`lambda` gave 3"),
        ({"env": lambda source=(step for step in [1]): source}, "`lambda` cannot be pickled"),
    ],
)
def test_a_wrong_argument_is_named_and_leaves_nothing(desk: Desk, arguments: dict[str, Any], named: str) -> None:
    with pytest.raises(sandlot.InputError, match=named):
        train(**arguments)
    assert [path.name for path in desk.path.iterdir() if path.name != ".data"] == []
    assert not desk.processes()


def test_a_second_ctrl_c_does_not_wait_for_an_environment_that_hangs(desk: Desk) -> None:
    hanging = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
Guess.step = lambda self, action: print("hanging") or time.sleep(3600)
callback = None
"""
    with desk.start(ENDLESS, GUESS + hanging) as script:
        assert script.stderr and any("hanging" in line for line in script.stderr)
        while script.poll() is None:
            script.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                script.wait(0.5)
    desk.wait_for_no_process()
    assert sandlot.load("run").step == 0


def test_settings_keep_their_types_and_their_text() -> None:
    values = {"a": 'é "1"\n', "b": np.float32(0.5), "c": (True, np.arange(2)), "d": {"x y": Path("p")}}
    assert assignments(values) == ['a="é \\"1\\"\\n"', "b=0.5", "c=[true, [0, 1]]", 'd={"x y" = "p"}']


ENDLESS = """
    try:
        sandlot.train(env=Guess, steps="1000M", device="cpu", out="run", settings=SMALL, callback=callback)
    except KeyboardInterrupt as stop:
        print("interrupted at", stop.agent.step, stop.agent.evaluate(episodes=1).mean_return)
"""


@pytest.mark.parametrize("callback", ["None", "lambda row: None"])
def test_ctrl_c_saves_and_raises_with_the_agent(desk: Desk, callback: str) -> None:
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with desk.start(ENDLESS, f"{GUESS}\n{heed}\ncallback = {callback}") as script:
        assert script.stderr and any("writing to" in line for line in script.stderr)
        os.killpg(script.pid, signal.SIGINT)
        output, errors = script.communicate()
    step = sandlot.load("run").step
    assert step > 0 and output == f"interrupted at {step} 1.0\n", errors


def test_a_killed_interpreter_leaves_a_saved_run_and_no_process_even_if_it_has_forked(desk: Desk) -> None:
    callback = """
import os, signal, sys
def callback(row):
    if not (fork := os.fork()):
        signal.pause()
    print(fork)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    with desk.start(ENDLESS, GUESS + callback) as script:
        assert script.stdout
        fork = int(script.stdout.readline())
    try:
        desk.wait_for_no_process(but=fork)
    finally:
        os.kill(fork, signal.SIGKILL)
    assert sandlot.load("run").step == 128


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the host in /proc")
@pytest.mark.parametrize(("number", "said"), [(signal.SIGTERM, "signal 15 has stopped"), (signal.SIGKILL, "signal 9")])
def test_a_host_that_is_stopped_from_outside_raises(desk: Desk, number: int, said: str) -> None:
    with pytest.raises(sandlot.TrapError, match=said) as caught:
        train(steps="1000M", callback=lambda row: os.kill(desk.processes()[0], number) if row["step"] == 64 else None)
    assert caught.value.agent


def test_a_terminal_gets_a_bar_and_a_quiet_run_says_nothing(capfd: pytest.CaptureFixture[str]) -> None:
    screen, terminal = pty.openpty()
    code = f"import sandlot; sandlot.train(env='cartpole', steps=256, device='cpu', settings={SMALL})"
    shown = b""
    with subprocess.Popen([sys.executable, "-c", code], stderr=terminal), suppress(OSError):
        os.close(terminal)
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert b"100%" in shown and b"return=" in shown and b"writing to runs/cartpole-ppo" in shown
    train(verbose=False)
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("returns", [[], [math.nan], [0.0], [-3e6, -3e6], [float(step % 7) for step in range(5000)]])
def test_any_run_has_a_learning_curve(returns: list[float]) -> None:
    rows = [{"kind": "train", "step": step, "mean_return": value} for step, value in enumerate(returns)]
    picture = ElementTree.fromstring(learning_curve("<a> & b", rows))
    assert "<a> & b" in list(picture.itertext())
    counts = [len(line.attrib["points"].split()) for line in picture.findall("{*}polyline")]
    assert len(counts) == any(map(math.isfinite, returns)) and all(count <= 400 for count in counts)


def test_the_example_notebook_runs_and_its_run_works_in_a_later_process() -> None:
    notebook = nbformat.read(Path(__file__).resolve().parents[2] / "docs/python.ipynb", as_version=4)  # type: ignore[no-untyped-call]
    NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("100%" in output.get("text", "") for output in outputs)
    assert any("<polyline" in output.get("data", {}).get("image/svg+xml", "") for output in outputs)
    assert sandlot.load("runs/Corridor-ppo").evaluate(episodes=5).mean_return > 0.9


def test_arrays_are_a_data_set_of_which_the_run_keeps_a_copy() -> None:
    seen = np.random.default_rng(0).normal(size=(500, 2))
    ends = {"rewards": [0] * 500, "terminals": np.ones(500), "timeouts": np.zeros(500)}
    data = {"observations": seen, "actions": (seen[:, 0] > 0).astype(int)} | ends
    agent = sandlot.train(data=data, algorithm="bc", steps=200, device="cpu", out="clone")
    agent.learn(steps=300)
    assert agent.step == 300
    assert list(agent.predict(np.array([[-1.0, 0.5], [1.0, 0.5]]))[0]) == [0, 1]
    with pytest.raises(sandlot.InputError, match="`rewards` has 2 rows"):
        sandlot.train(data=data | {"rewards": [0, 1]}, algorithm="bc")
