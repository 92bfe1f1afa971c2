"""A stochastic policy and value functions over any spaces, for the algorithms that learn both."""

from collections.abc import Sequence

from .actions import ActionDistribution, ActionModel
from .network import Head, Memory, Request, StatefulNetwork
from .options import Error
from .program import Acting, Program
from .spaces import Box, Spec
from .tensor import Shape, Tensor
from .variable import Variable


class RunningMoments:
    """The mean and variance of everything seen so far. They are weights, so they travel wherever the network does."""

    LIMIT = 10.0
    """Results are kept within this many standard deviations."""

    def __init__(self, name: str, dims: Sequence[int] = ()) -> None:
        self.mean = Variable.statistic(f"{name}.mean", dims)
        self.variance = Variable.statistic(f"{name}.variance", dims, 1.0)
        self.count = Variable.statistic(f"{name}.count", (), 1e-4)

    def update(self, program: Program, x: Tensor) -> None:
        """Makes a program merge its rows of `x` in."""
        rows = Tensor.full(1, Shape(x.shape.lead, [])).sum()
        count = self.count.read() + rows
        share, shift = rows / count, x.mean() - self.mean.read()
        program.assign(self.mean, self.mean.read() + share * shift)
        program.assign(self.variance, (1 - share) * (self.variance.read() + share * shift**2) + share * x.variance())
        program.assign(self.count, count)

    def scale(self, x: Tensor) -> Tensor:
        """`x` in standard deviations, without moving its zero."""
        return (x * (1 / (self.variance.read() + 1e-8).sqrt())).clamp(-self.LIMIT, self.LIMIT)

    def standardize(self, x: Tensor) -> Tensor:
        """`x` in standard deviations from the mean."""
        return self.scale(x - self.mean.read())


class ActorCritic:
    """The networks `policy` and `value`, and what their inputs go through. It records the acting program.

    That stores each action's `log_prob`. The value network has a head for each of `values`, unless it is `shared`.
    """

    ABILITIES = ("discrete", "multi-discrete", "multi-binary", "continuous", "masks", "recurrent", "agents")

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
        heads = [Head(name, 1) for name in values]
        self.policy = StatefulNetwork("policy", Request(spec.visible(), self.actions.heads + heads * shared))
        self.critic = self.policy if shared else StatefulNetwork("value", Request(spec.observation, heads))
        if spec.visible().keys() != spec.observation.keys() and (shared or self.critic.states):
            problem = "an observation for critics only needs a value network that is neither shared nor recurrent"
            raise Error(f'{problem}; set `shared = false`, and `networks.value.plugin = "mlp"`', option="shared")
        self.moments = {
            name: RunningMoments(f"obs.{name}", space.dims)
            for name, space in spec.observation.items()
            if normalize_obs and isinstance(space, Box) and space.dtype == "f32"
        }
        self.is_recurrent = bool(self.policy.states or self.critic.states)

        acting = Acting()
        inputs = self.inputs(acting, "obs", for_critic=False)
        acting["log_prob"] = self.actions.act(
            acting, self.actions.distribution(acting, self.policy.act(acting, inputs))
        )
        if not shared and self.critic.states:
            self.critic.act(acting, inputs)

    def inputs(self, program: Program, prefix: str, *, for_critic: bool = True) -> list[Tensor]:
        """Each part of `obs` or of `next`, as the networks see it."""
        raw = {
            name: program[f"{prefix}.{name}"] for name in (self.spec.observation if for_critic else self.spec.visible())
        }
        return [self.moments[name].standardize(x) if name in self.moments else x for name, x in raw.items()]

    def distribution(self, program: Program) -> ActionDistribution:
        """What the policy makes of a program's rows."""
        applied = self.policy.recall(program, self.inputs(program, "obs", for_critic=False))
        return self.actions.distribution(program, applied.outputs)

    def values(self, program: Program, *, following: bool = False) -> dict[str, Tensor]:
        """Each value of each observation; or of the one that truly followed it."""
        applied = self.critic.recall(program, self.inputs(program, "obs"))
        if following:
            applied = self.critic.apply(self.inputs(program, "next"), Memory(applied.memory))
        return {name: head[0] for name, head in zip(self.names, applied.outputs[-len(self.names) :], strict=True)}

    def parameters(self) -> list[Variable]:
        """What an optimiser must train."""
        own = [] if self.critic is self.policy else self.critic.parameters()
        return [*self.actions.log_stds.values(), *self.policy.parameters(), *own]

    def track_observations(self) -> Program:
        """A program that merges a batch's observations into their moments."""
        batch = Program.over_batch("track observations")
        for name, moments in self.moments.items():
            moments.update(batch, batch[f"obs.{name}"])
        return batch
