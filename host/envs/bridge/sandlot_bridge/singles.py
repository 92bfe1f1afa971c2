"""Gymnasium's `Env`: an instance for each slot."""

from collections.abc import Callable
from typing import Any

from .agent import Agent
from .batch import Batch, picture, reset_values, step_values
from .faults import Refusal, brief
from .instances import Instances, seed_globals
from .pipes import Columns
from .rows import Rows
from .values import number


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The environment's `action_masks`, under any wrappers."""
    try:
        found = env.get_wrapper_attr("action_masks") if hasattr(env, "get_wrapper_attr") else env.action_masks
    except AttributeError:
        return None
    return found if callable(found) else None


class Singles(Batch):
    """Steps its instances one after another."""

    def __init__(self, instances: Instances, envs: list[Any]) -> None:
        super().__init__(instances, len(envs))
        self.envs, self.asks, first = envs, [mask_method(env) for env in envs], envs[0]
        if any(base.__module__ == "sandlot.options" for base in type(first).__mro__):
            raise Refusal(
                f"`{self.options.id}` is written with the plugin SDK, so it runs in the sandbox: put it into `plugin.py`"
                " in a folder of its own and name that folder, or pass the class itself to `sandlot.train`"
            )
        for name in ("reset", "step", "observation_space", "action_space"):
            if getattr(first, name, None) is None:
                raise Refusal(f"`{self.options.id}` gave {brief(first)}, which has no `{name}` as an environment must")
        self.agents = [agent := Agent(first.observation_space, first.action_space, self.options)]
        for env in envs[1:]:
            if (env.observation_space.shape, env.action_space) != (first.observation_space.shape, first.action_space):
                raise Refusal("its instances have different spaces, and one policy must act in them all")
        self.time_limit = getattr(getattr(first, "spec", None), "max_episode_steps", None)
        observation, info = reset_values(first.reset(seed=0))
        agent.mask.look_for(info, self.asks[0] is not None)
        self.rows = Rows(agent, self.count)
        self.rows.observe(0, observation, "reset")
        self.rows.mask(0, observation, info, self.asks[0])

    def begin(self, slot: int, seed: int | None) -> None:
        """Begins an episode. With no seed, the instance goes on with its own random numbers."""
        if seed is not None:
            seed_globals(seed)
        observation, info = reset_values(self.envs[slot].reset(seed=seed))
        self.rows.observe(slot, observation, "reset")
        self.rows.mask(slot, observation, info, self.asks[slot])
        self.instances.pulse()

    def reset(self, seeds: dict[int, int]) -> Columns:
        for slot, seed in seeds.items():
            self.begin(slot, seed)
        return self.rows.columns(stepped=False)

    def step(self, actions: list[bytes], idle: set[int]) -> Columns:
        rows, pulse = self.rows, self.instances.pulse
        for slot, action in enumerate(self.agents[0].actions(actions)):
            if slot in idle:
                continue
            observation, reward, terminated, truncated, info = step_values(self.envs[slot].step(action))
            pulse()
            rows.observe(slot, observation, "step")
            rows.rewards[slot] = number(reward, "the reward")
            terminated, truncated = number(terminated, "`terminated`"), number(truncated, "`truncated`")
            rows.mask(slot, observation, info, self.asks[slot], ended := bool(terminated or truncated))
            if ended:
                rows.end(slot, terminated, truncated)
                self.metrics.add(info)
                if slot in self.upcoming:
                    self.begin(slot, self.next_seed(slot))
                self.episodes += 1
        return rows.columns(stepped=True) | self.metrics.columns()

    def draw(self, slot: int) -> Any:
        return picture(self.envs[slot])
