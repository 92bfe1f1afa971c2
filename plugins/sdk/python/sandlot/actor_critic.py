"""A stochastic policy and value functions over any spaces, for the algorithms that learn both."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .actions import ActionDistribution, ActionModel
from .algorithm import Learner
from .network import Head, Memory, Request, StatefulNetwork
from .normalizers import ObservationNormalizer, RunningMoments, scale_reward, track_returns
from .options import Error, Live, Option
from .program import Acting, Program
from .spaces import Spec
from .tensor import Operand, Tensor
from .variable import Variable

__all__ = ["ActorCritic", "ActorCriticOptions", "DiscountedActorCritic", "RunningMoments", "StochasticPolicy"]


class StochasticPolicy(NamedTuple):
    """A policy network, and the model that turns its heads into a distribution over actions."""

    network: StatefulNetwork
    actions: ActionModel


class ActorCritic:
    """The networks `policy` and `value`, with the normalisers of their inputs. It records the acting program.

    The acting program stores each `log_prob`. The value network has a head for each of `values`, unless `shared`.
    """

    ABILITIES = (
        "discrete",
        "multi-discrete",
        "multi-binary",
        "continuous",
        "integer-box",
        "masks",
        "recurrent",
        "agents",
    )

    def __init__(
        self,
        spec: Spec,
        *,
        values: Sequence[str] = ("value",),
        shared: bool = False,
        normalize_obs: bool = False,
        log_std: float = 0.0,
    ) -> None:
        self.spec, self.names, self.actions = spec, values, ActionModel(spec.action, log_std)
        self.observation = ObservationNormalizer(spec.observation, normalize_obs)
        self.moments = self.observation.moments
        heads, whole = [Head(name, 1) for name in values], self.observation.parts(for_critic=True)
        self.policy = StatefulNetwork("policy", Request(self.observation.parts(), self.actions.heads + heads * shared))
        self.critic = self.policy if shared else StatefulNetwork("value", Request(whole, heads))
        if spec.visible().keys() != spec.observation.keys() and (shared or self.critic.states):
            problem = "an observation for critics only needs a value network that is neither shared nor recurrent"
            raise Error(f'{problem}; set `shared = false`, and `networks.value.plugin = "mlp"`', option="shared")
        self.is_recurrent = bool(self.policy.states or self.critic.states)

        acting = Acting()
        inputs = self.inputs(acting, "obs", for_critic=False)
        acting["log_prob"] = self.actions.act(
            acting, self.actions.distribution(acting, self.policy.act(acting, inputs))
        )
        if not shared and self.critic.states:
            self.critic.act(acting, inputs)

    def inputs(self, program: Program, prefix: str, *, for_critic: bool = True) -> list[Tensor]:
        """Reads each part of `obs` or of `next`, and standardises it as the networks expect."""
        return self.observation.read(program, prefix, for_critic=for_critic)

    def distribution(self, program: Program, policy: StochasticPolicy | None = None) -> ActionDistribution:
        """The distribution over actions for a program's rows: the policy's own, or that of a copy of it."""
        network, actions = policy or (self.policy, self.actions)
        applied = network.recall(program, self.inputs(program, "obs", for_critic=False))
        return actions.distribution(program, applied.outputs)

    def copy_policy(self, name: str) -> tuple[StochasticPolicy, Program]:
        """Returns a frozen copy of the policy, and a program that copies the policy's current weights into it."""
        actions, network, follow = self.actions.copy(name), self.policy.copy(name), Program.over_batch("follow")
        network.follow(follow, self.policy)
        for own, original in zip(actions.parameters(), self.actions.parameters(), strict=True):
            follow.assign(own, original.read())
        return StochasticPolicy(network, actions), follow

    def values(self, program: Program, *, following: bool = False) -> dict[str, Tensor]:
        """The output of each value head for each row's observation, or for its next observation."""
        applied = self.critic.recall(program, self.inputs(program, "obs"))
        if following:
            applied = self.critic.apply(self.inputs(program, "next"), Memory(applied.memory))
        return {name: head[0] for name, head in zip(self.names, applied.outputs[-len(self.names) :], strict=True)}

    def parameters(self) -> list[Variable]:
        """All the parameters that an optimiser must train."""
        own = [] if self.critic is self.policy else self.critic.parameters()
        return [*self.actions.parameters(), *self.policy.parameters(), *own]

    def track_observations(self) -> Program:
        """A program that updates the observations' moments from a batch, and reports saturated actions."""
        batch = Program.over_batch("track observations")
        self.observation.track(batch)
        self.actions.report_saturation(batch)
        return batch


class DiscountedActorCritic(ActorCritic):
    """An `ActorCritic` that also discounts and scales rewards, and keeps its own running moments up to date."""

    def __init__(
        self,
        spec: Spec,
        gamma: Operand,
        *,
        values: Sequence[str] = ("value",),
        shared: bool = False,
        normalize_obs: bool = False,
        normalize_reward: bool = True,
        log_std: float = 0.0,
    ) -> None:
        super().__init__(spec, values=values, shared=shared, normalize_obs=normalize_obs, log_std=log_std)
        self.gamma, self.returns = gamma, RunningMoments("return") if normalize_reward else None
        self.before = [track_returns(self.returns, gamma)] if self.returns else []
        self.after = [self.track_observations()] if self.moments or self.actions.boxes else []

    def reward(self, program: Program) -> Tensor:
        """Each row's reward, normalised if that was asked for."""
        return scale_reward(program["reward"], self.returns)

    def discount(self, program: Program) -> Tensor:
        """The discount of the value that follows each row: 0 after a termination, but not after a truncation."""
        return self.gamma * (1 - program["terminated"])

    @contextlib.contextmanager
    def updating(self, learner: Learner) -> Iterator[None]:
        """Surrounds the learning from a batch. The reward scale is updated first, and the observations' moments last.

        The programs that run in between therefore see observations as the actors did.
        """
        for program in self.before:
            learner.run(program)
        yield
        for program in self.after:
            learner.run(program)


class ActorCriticOptions:
    """The options of a `DiscountedActorCritic`. An algorithm takes them in by listing this among its base classes."""

    gamma = Live(0.99, "The discount of future rewards.", min=0, max=1)
    shared = Option(False, "Gives the policy network a value head, in place of a value network.")
    normalize_obs = Option(False, "Standardises observations by running moments.", default_if={"boxes": True})
    normalize_reward = Option(True, "Divides rewards by the running deviation of the discounted return.")
    log_std = Option(0.0, "The first log deviation of continuous actions.", min=-20, max=5, only_if="continuous")

    def actor_critic(self, spec: Spec, values: Sequence[str] = ("value",)) -> DiscountedActorCritic:
        """Builds the networks under these options, and records the acting program."""
        return DiscountedActorCritic(
            spec,
            self.gamma,
            values=values,
            shared=self.shared,
            normalize_obs=self.normalize_obs,
            normalize_reward=self.normalize_reward,
            log_std=self.log_std,
        )
