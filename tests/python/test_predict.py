"""`predict` acts as evaluation does, in the environment's own spaces."""

import csv
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pytest
import sandlot
from acting_envs import CarriesMask, ChannelsFirst, ChannelsLast, Chase, Masked, Nested, Noise, Tips
from sandlot_host.errors import InputError, TrapError
from sandlot_host.prediction import Predictor

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
SMALL = {"run.envs": 4, "run.threads": 1, "eval.every": 0}
PPO = {"algorithm.rollout": 16, "algorithm.minibatch": 64, "algorithm.epochs": 2, "algorithm.lr": 3e-3}
CNN = {"policy.channels": [4], "policy.kernels": [3], "policy.strides": [2], "policy.hidden": [8]}
RUNS: dict[str, tuple[Any, dict[str, Any]]] = {
    "plain": (Noise, {}),
    "nested": (Nested, {}),
    "channels-first": (ChannelsFirst, CNN | {"preprocess.frame_stack": 2}),
    "channels-last": (ChannelsLast, CNN),
    "masked": (Masked, {}),
    "carries-mask": (CarriesMask, {}),
    "lstm": (Noise, {"policy.plugin": "lstm", "preprocess.frame_stack": 3}),
    "repeated": (Noise, {"policy.plugin": "gru", "preprocess.action_repeat": 3, "preprocess.frame_stack": 2}),
    "game": (Chase, {"env.teams": "one"}),
    "hidden": ("cartpole", {"wrappers": [{"plugin": "hide-observations", "entries": [1, 3]}]}),
}
"""Each is trained briefly, so that no bias is zero and its actions still vary."""

Trained = Callable[[str], sandlot.Agent]


@pytest.fixture(scope="module")
def trained(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Trained]:
    """Gives the agent of one of `RUNS`, which is trained when it is first asked for."""
    agents = []

    @cache
    def train(name: str) -> sandlot.Agent:
        (env, settings), out = RUNS[name], tmp_path_factory.mktemp(name) / "run"
        settings = SMALL | PPO | settings
        agents.append(sandlot.train(env=env, steps=256, device="cpu", out=out, settings=settings, verbose=False))
        return agents[-1]

    yield train
    for agent in agents:
        agent.close()


def evaluated(agent: sandlot.Agent, folder: Path, episodes: int = 5) -> tuple[list[int], list[float]]:
    """The seed and the return of each episode of an evaluation."""
    agent.evaluate(episodes, csv=folder / "episodes.csv")
    rows = list(csv.DictReader((folder / "episodes.csv").read_text().splitlines()))
    return [int(row["seed"]) for row in rows], [float(row["return"]) for row in rows]


def play(agent: sandlot.Agent, env: gym.Env[Any, Any], seed: int) -> float:
    """The return of one episode, with one observation at a time."""
    (observation, info), state, reward, total, ended = env.reset(seed=seed), None, 0.0, 0.0, False
    while not ended:
        action, state = agent.predict(observation, state, action_masks=info.get("action_mask"), last_reward=reward)
        observation, earned, ended, _, info = env.step(action)
        reward = float(earned)
        total += reward
    return total


@pytest.mark.parametrize("name", list(RUNS)[:-2])
def test_it_earns_what_evaluation_does_in_each_episode(trained: Trained, name: str, tmp_path: Path) -> None:
    agent, env = trained(name), RUNS[name][0]()
    seeds, returns = evaluated(agent, tmp_path)
    assert [play(agent, env, seed) for seed in seeds] == pytest.approx(returns, abs=1e-4)
    assert len(set(returns)) > 1
    assert (agent.observation_space, agent.action_space) == (env.observation_space, env.action_space)


@pytest.mark.parametrize("name", ["plain", "lstm", "repeated"])
def test_the_calls_of_evaluate_policy_agree_with_evaluation(trained: Trained, name: str, tmp_path: Path) -> None:
    """Stable-Baselines3's `evaluate_policy` passes a batch, and marks each row's new episodes with `episode_start`."""
    agent, envs = trained(name), [Noise() for _ in range(3)]
    seeds, returns = evaluated(agent, tmp_path, 9)
    waiting = iter(seeds)
    playing = [next(waiting) for _ in envs]
    observations = np.stack([env.reset(seed=seed)[0] for env, seed in zip(envs, playing, strict=True)])
    states, starts, totals, ended = None, np.ones(3, bool), dict.fromkeys([*seeds, 0], 0.0), set[int]()
    while not ended.issuperset(seeds):
        actions, states = agent.predict(observations, state=states, episode_start=starts, deterministic=True)
        for row, env in enumerate(envs):
            observations[row], reward, starts[row], _, _ = env.step(actions[row])
            totals[playing[row]] += reward
            if starts[row]:
                ended.add(playing[row])
                playing[row] = next(waiting, 0)
                observations[row] = env.reset(seed=playing[row])[0]
    assert [totals[seed] for seed in seeds] == pytest.approx(returns, abs=1e-4)
    assert (states is None) == (name == "plain")


@pytest.mark.parametrize("name", ["nested", "channels-first", "carries-mask"])
def test_a_batch_of_any_size_acts_as_its_rows_do(trained: Trained, name: str) -> None:
    agent, env = trained(name), RUNS[name][0]()
    observations = [env.reset(seed=seed)[0] for seed in range(300)]
    singles = [gym.spaces.flatten(env.action_space, agent.predict(own)[0]) for own in observations]
    for size in (1, 3, 300):
        room: Any = gym.vector.utils.create_empty_array(env.observation_space, size)
        actions = agent.predict(gym.vector.utils.concatenate(env.observation_space, observations[:size], room))[0]
        space = gym.vector.utils.batch_space(env.action_space, size)
        assert space.contains(actions)
        rows = [gym.spaces.flatten(env.action_space, own) for own in gym.vector.utils.iterate(space, actions)]
        np.testing.assert_allclose(np.array(rows), np.array(singles[:size]), atol=1e-6)


def test_drawn_actions_vary_by_call_and_by_row_and_obey_each_form_of_mask(trained: Trained) -> None:
    agent, observation, mask = trained("masked"), np.zeros(3, np.float32), np.array([1, 0, 1, 0, 1, 1, 0])
    allowed = {(0, 1), (0, 2), (2, 1), (2, 2)}
    forms = [mask, mask.tolist(), mask.astype(bool), (mask[:3], mask[3:])] * 25
    assert {tuple(agent.predict(observation, deterministic=False, action_masks=own)[0]) for own in forms} == allowed
    batch = agent.predict(np.zeros((512, 3)), deterministic=False, action_masks=np.tile(mask, (512, 1)))[0]
    assert set(map(tuple, batch)) == allowed and (batch[:256] != batch[256:]).any()


def test_a_state_is_a_value_that_can_be_used_again(trained: Trained) -> None:
    agent, observation = trained("lstm"), np.array([0.5, -0.5, 1])
    first, state = agent.predict(observation)
    kept, second = state.copy(), agent.predict(observation, state)[0]
    assert (first != second).all() and (agent.predict(observation, state)[0] == second).all()
    assert (agent.predict(observation, state, episode_start=True)[0] == first).all() and (state == kept).all()


def test_a_policy_that_reads_the_last_reward_gets_its_sum_over_the_repeats(tmp_path: Path) -> None:
    probe = Path(os.environ["SANDLOT_COMPONENTS"]) / "probe-algorithm.wasm"
    settings = SMALL | {"algorithm.fault": "echo-reward", "preprocess.action_repeat": 2}
    with sandlot.train(
        env=Tips, algorithm=probe, steps=32, device="cpu", out=tmp_path / "run", settings=settings
    ) as agent:
        seeds, returns = evaluated(agent, tmp_path)
        assert [play(agent, Tips(), seed) for seed in seeds] == returns
        state = agent.predict(np.zeros(3))[1]
        with pytest.raises(InputError, match="needs `last_reward`"):
            agent.predict(np.zeros(3), state)
        with pytest.raises(InputError, match="`last_reward` is not finite"):
            agent.predict(np.zeros(3), state, last_reward=np.nan)


def test_each_group_of_a_game_has_its_policy(trained: Trained) -> None:
    game = trained("game")
    with sandlot.load(game.path, group="cat") as cat, sandlot.load(game.path, group="mouse") as mouse:
        functions = {"cat": lambda seen: cat.predict(seen)[0], "mouse": lambda seen: mouse.predict(seen)[0]}
        found = sandlot.evaluate(functions, Chase, episodes=5, seed=3, settings={"env.teams": "one"})
    assert found.mean_return == pytest.approx(game.evaluate(5, seed=3).mean_return, abs=1e-5)
    with pytest.raises(InputError, match="a policy for each of: cat, mouse"):
        game.predict(np.zeros(3))
    with pytest.raises(InputError, match="no group `dog`"):
        Predictor(game.checkpoint, "dog")
    with pytest.raises(InputError, match="no group `dog`"):
        sandlot.load(game.path, group="dog")
    with pytest.raises(InputError, match="`group` does not apply"):
        sandlot.load(trained("plain").path, group="cat")
    with pytest.raises(InputError, match="`group` does not apply"):
        Predictor(trained("plain").checkpoint, "cat")


def test_wrappers_that_change_observations_are_refused_unless_the_bare_policy_is_wanted(trained: Trained) -> None:
    with pytest.raises(InputError, match=r"(?s)`hide-observations` changes observations.*bare=True"):
        trained("hidden").predict(np.zeros(4))
    with sandlot.load(trained("hidden").path, bare=True) as bare:
        assert bare.predict(bare.observation_space.sample())[0] in (0, 1)


def test_a_strangers_run_predicts_without_consent_and_without_its_environment(trained: Trained, tmp_path: Path) -> None:
    config = Path(shutil.copytree(trained("plain").path, tmp_path / "run")) / "config.toml"
    config.write_text(config.read_text().replace("Noise", "Gone"))
    with sandlot.load(tmp_path / "run") as agent:
        assert (agent.predict(np.ones(3))[0] == trained("plain").predict(np.ones(3))[0]).all()
        with pytest.raises(InputError, match="allow_programs"):
            agent.evaluate(1)
    stored = config.with_name("spaces.json")
    stored.write_text(stored.read_text().replace('"float32"', '"nonsense"'))
    with pytest.raises(InputError, match="has stored are damaged"):
        agent.predict(np.ones(3))


def nested(**changes: Any) -> dict[str, Any]:
    return {key: own for key, own in (Nested().reset(seed=0)[0] | changes).items() if own is not None}


ZEROS, ONES = np.zeros(3), np.ones(7)


@pytest.mark.parametrize(
    ("name", "observation", "arguments", "phrase"),
    [
        ("plain", np.zeros(4), {}, "the observation has shape (4,), but must have shape (3,)"),
        ("plain", np.zeros((0, 3)), {}, "no rows"),
        ("plain", "abc", {}, "must be made of numbers, but is the str 'abc'"),
        ("plain", None, {}, "NoneType"),
        ("plain", (ZEROS, {}), {}, "`reset` gives `(observation, info)`"),
        ("plain", [[0, 0, 0], [0, np.nan, 0]], {}, "in row 1 of the batch, the observation `obs` is NaN at entry 1"),
        ("plain", ZEROS, {"action_masks": ONES}, "`action_masks` does not apply"),
        ("plain", ZEROS, {"state": ZEROS}, "`state` must be None"),
        ("plain", ZEROS, {"episode_start": [True, False]}, "`episode_start` has shape (2,)"),
        ("lstm", ZEROS, {"state": (ZEROS, ZEROS)}, "`state` is the tuple"),
        ("lstm", ZEROS, {"state": np.zeros(3, np.uint8)}, "`state` has shape (3,)"),
        ("channels-first", np.zeros((9, 8, 2), np.uint8), {}, "must have shape (2, 9, 8)"),
        ("channels-first", np.full((2, 9, 8), 0.5), {}, "the float64 value 0.5"),
        ("channels-first", np.full((2, 9, 8), 256), {}, "the int64 value 256"),
        ("nested", nested(stock=None), {}, "has no ['stock']; it has the keys ['a b', 'dials', 'flags']"),
        ("nested", ZEROS, {}, "has no ['a b'][0]"),
        ("nested", nested(**{"a b": (2, 0.0)}), {}, "['a b'][0] has the int64 value 2, which is not in Discrete(3"),
        ("nested", nested(flags=np.zeros((5, 2, 2))), {}, "['flags'] has shape (5, 2, 2)"),
        ("masked", ZEROS, {}, "needs `action_masks`"),
        ("masked", ZEROS, {"action_masks": [1, 1, 1, 0, 0, 0, 0]}, "the action mask allows no value of `action`"),
        ("masked", ZEROS, {"action_masks": ONES[:5]}, "has 5 entries, where the action has 7 choices"),
        ("masked", ZEROS, {"action_masks": ONES * np.nan}, "must be made of 0 and 1"),
        ("masked", np.zeros((7, 3)), {"action_masks": ONES}, "needs a row for each of 7"),
        ("carries-mask", {"observation": ZEROS}, {}, "the key 'action_mask'"),
    ],
)
def test_bad_input_is_named_and_the_agent_goes_on(
    trained: Trained, name: str, observation: Any, arguments: dict[str, Any], phrase: str
) -> None:
    agent, env = trained(name), RUNS[name][0]()
    before = play(agent, env, 1)
    with pytest.raises(InputError) as caught:
        agent.predict(observation, **arguments)
    assert phrase in str(caught.value) and play(agent, env, 1) == before


def test_threads_and_forks_share_a_predictor_and_a_dead_child_is_replaced(trained: Trained) -> None:
    predictor = Predictor(trained("plain").checkpoint)
    observations = np.random.default_rng(0).normal(size=(200, 3))
    expected = predictor.predict(observations)[0]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda own: predictor.predict(own)[0], observations))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    if (fork := os.fork()) == 0:
        try:
            os._exit(int((predictor.predict(observations)[0] != expected).any()))
        finally:
            os._exit(1)
    assert os.waitpid(fork, 0)[1] == 0 and predictor.process
    predictor.process.child.send_signal(signal.SIGKILL)
    with pytest.raises(TrapError, match="signal 9"):
        predictor.predict(observations)
    assert (predictor.predict(observations)[0] == expected).all()
    child = predictor.process.child
    predictor.close()
    assert child.returncode == 0


@pytest.mark.parametrize("run", ["on-policy", "replay", "self-play"])
def test_a_released_run_predicts_as_it_evaluates(run: str, tmp_path: Path) -> None:
    with sandlot.load(shutil.copytree(RELEASED / run, tmp_path / run)) as agent:
        env = "connect-four" if run == "self-play" else "cartpole"
        found = sandlot.evaluate(lambda seen, mask: agent.predict(seen, action_masks=mask)[0], env, episodes=4, seed=2)
        assert found.mean_length == agent.evaluate(4, seed=2).mean_length


def test_a_released_run_of_python_code_needs_consent_to_learn_its_spaces(tmp_path: Path) -> None:
    config = Path(shutil.copytree(RELEASED / "gymnasium", tmp_path / "run")) / "config.toml"
    shutil.copy(RELEASED / "courier.py", tmp_path)
    config.write_text(config.read_text().replace("/tmp/fixture", str(tmp_path)))
    with pytest.raises(InputError, match=r"(?s)has not stored its spaces.*allow_programs=True"):
        Predictor(str(tmp_path / "run"))
    with sandlot.load(tmp_path / "run", allow_programs=True) as agent:
        assert agent.predict(agent.observation_space.sample())[0] in (0, 1)
