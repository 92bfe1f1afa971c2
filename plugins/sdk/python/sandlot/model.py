"""A tensor environment's own rules, for an algorithm that plans with them."""

from collections.abc import Sequence
from typing import NamedTuple

from .bindings import model
from .program import Program
from .tensor import Operand, Tensor, handles, wrapped


class ModelStep(NamedTuple):
    """What a step of a `Model` leads to. All but the state are vectors with an entry for each agent."""

    state: Tensor
    """The next state. No new episode begins in it."""
    rewards: Tensor
    terminated: Tensor
    """1 for each agent whose episode this step ends by the environment's rules."""
    truncated: Tensor
    """1 for each agent whose episode this step cuts short, as the time limit does."""


class Model:
    """Records the environment's rules on states of the algorithm's own. The algorithm must list the ability "model".

    A state is a vector for each row. Agents are numbered through a game's groups, and any other environment has one.
    """

    def __init__(self) -> None:
        self.state_size: int = model.state_size()
        """The number of values in a state."""
        self.teams: list[int] = model.teams()
        """The team of each agent."""

    def state(self, program: Program) -> Tensor:
        """The state in which the agent acts: while acting the present one, and in any other program each stored step's."""
        return program["obs.env-state"]

    def next_state(self, program: Program) -> Tensor:
        """The state that each stored step truly led to. In a game, that is the state at the agent's next turn or its end."""
        return program["next.env-state"]

    def turns(self, state: Tensor) -> Tensor:
        """A vector that is 1 for each agent that acts in the next step."""
        return Tensor(model.turns(state.handle))

    def observe(self, state: Tensor, agent: int = 0) -> list[Tensor]:
        """Each part of an agent's observation."""
        return wrapped(model.observe(state.handle, agent))

    def masks(self, state: Tensor, agent: int = 0) -> list[Tensor]:
        """The mask of each masked part of an agent's action."""
        return wrapped(model.masks(state.handle, agent))

    def step(self, state: Tensor, *action: Operand) -> ModelStep:
        """Takes a step in which every agent that has the turn takes this action, given by its parts."""
        return self.step_each(state, [action] * len(self.teams))

    def step_each(self, state: Tensor, actions: Sequence[Sequence[Operand]]) -> ModelStep:
        """Takes a step with the parts of an action for each agent. Those of agents without the turn are ignored."""
        step = model.step(state.handle, [handles(parts) for parts in actions])
        return ModelStep(*wrapped([step.state, step.rewards, step.terminated, step.truncated]))
