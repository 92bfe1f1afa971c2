"""Brings observations and rewards of any scale to the size that networks learn from best."""

from collections.abc import Sequence

from .algorithm import Learner
from .decisions import decide, warn
from .options import Option
from .program import Acting, Program
from .spaces import Box, Parts
from .tensor import Operand, Shape, Tensor
from .variable import Variable

LEAST_SPREAD = 0.2
"""Rewards are divided by no less than this share of the mean return, or large and steady ones would all be clipped."""


class RunningMoments:
    """The mean and variance of everything seen so far. They are weights, so they travel wherever the network does."""

    LIMIT = 10.0
    """Results are kept within this many standard deviations."""

    def __init__(self, name: str, dims: Sequence[int] = ()) -> None:
        self.mean = Variable.statistic(f"{name}.mean", dims)
        self.variance = Variable.statistic(f"{name}.variance", dims, 1.0)
        self.count = Variable.statistic(f"{name}.count", (), 1e-20)

    def update(self, program: Program, x: Tensor) -> None:
        """Makes a program update the moments from its rows of `x`. Any extra leading axes of `x` are pooled."""

        def mean(values: Tensor) -> Tensor:
            values = values.mean()
            for _ in x.shape.dims[len(self.mean.read().shape.dims) :]:
                values = values.mean_along(0)
            return values

        rows = Tensor.full(1, Shape(x.shape.lead, [])).sum()
        count, middle = self.count.read() + rows, mean(x)
        share, shift, spread = rows / count, middle - self.mean.read(), mean((x - middle) ** 2)
        program.assign(self.mean, self.mean.read() + share * shift)
        program.assign(self.variance, (1 - share) * (self.variance.read() + share * shift**2) + share * spread)
        program.assign(self.count, count)

    def deviation(self) -> Tensor:
        """The standard deviation. It is never 0, nor less than the rounding error of the mean."""
        return (self.variance.read() + (1e-7 * self.mean.read()) ** 2 + 1e-24).sqrt()

    def root_mean_square(self) -> Tensor:
        """The root of the mean square. It is never 0."""
        return (self.variance.read() + self.mean.read() ** 2 + 1e-24).sqrt()

    def scale(self, x: Tensor, least: Tensor | None = None) -> Tensor:
        """`x` in standard deviations, or in units of `least` if that is greater, without moving its zero."""
        unit = self.deviation() if least is None else self.deviation().max(least)
        return (x * (1 / unit)).clamp(-self.LIMIT, self.LIMIT)

    def standardize(self, x: Tensor) -> Tensor:
        """`x` in standard deviations from the mean."""
        return self.scale(x - self.mean.read())


class ObservationNormalizer:
    """Standardises each box of an observation by its running mean and variance. Unless `enabled`, it changes nothing.

    An image has moments for each channel, and any other box for each entry. Choices are left to the network.
    """

    def __init__(self, parts: Parts, enabled: bool = True) -> None:
        boxes = {name: space for name, space in parts.items() if isinstance(space, Box)}
        if enabled and not boxes:
            warn("`algorithm.normalize_obs` has no effect, since the observation has only choices and no box")
        for name, space in boxes.items():
            how = "standardised channel by channel" if space.is_image else "standardised entry by entry"
            decide(f"the observation `{name}` is {how if enabled else 'not standardised'}")
        self.moments = {
            name: RunningMoments(f"obs.{name}", space.dims[2 * space.is_image :])
            for name, space in boxes.items()
            if enabled
        }
        self.seen = parts | {
            name: Box(box.dims, features=box.features, critic_only=box.critic_only, standardized=True)
            for name, box in boxes.items()
            if enabled
        }

    def parts(self, *, for_critic: bool = False) -> Parts:
        """The inputs to ask a network for. A standardised part has become a box of "f32" with no bounds."""
        return {name: space for name, space in self.seen.items() if for_critic or not space.critic_only}

    def apply(self, observation: Sequence[Tensor], *, for_critic: bool = False) -> list[Tensor]:
        """Standardises an observation that has a tensor for each of `parts`."""
        named = zip(self.parts(for_critic=for_critic), observation, strict=True)
        return [self.moments[name].standardize(x) if name in self.moments else x for name, x in named]

    def read(self, program: Program, prefix: str, *, for_critic: bool = False) -> list[Tensor]:
        """Reads `obs` or `next` from a program's rows, and standardises it."""
        return self.apply(program.read_parts(prefix, self.parts(for_critic=for_critic)), for_critic=for_critic)

    def track(self, program: Program) -> None:
        """Makes a program merge its rows into the moments."""
        for name, moments in self.moments.items():
            moments.update(program, program[f"obs.{name}"])


class ReplayNormalizer:
    """The normalisers of an algorithm that learns from replay. The replay keeps values as the environment gave them."""

    def __init__(self, parts: Parts, *, normalize_obs: bool = False, normalize_reward: bool = True) -> None:
        self.observation = ObservationNormalizer(parts, normalize_obs)
        self.rewards = RunningMoments("reward") if normalize_reward else None
        decide(f"rewards are {'divided by their root mean square' if normalize_reward else 'not scaled'}")
        self.track = Program.over_batch("track scales") if self.observation.moments or self.rewards else None
        if self.track:
            self.observation.track(self.track)
            if self.rewards:
                self.rewards.update(self.track, self.track["reward"])

    def reward(self, reward: Tensor) -> Tensor:
        """Scales a reward, or a sum of rewards, into the units in which values are learned."""
        return reward / self.rewards.root_mean_square() if self.rewards else reward

    def sample(self, learner: Learner) -> bool:
        """Loads a new batch as `Learner.sample` does, and updates the running moments from it before any learning."""
        sampled = learner.sample()
        if sampled:
            self.update(learner)
        return sampled

    def update(self, learner: Learner) -> None:
        """Updates the running moments from the batch that is loaded, for an algorithm that learns from rollouts."""
        if self.track:
            learner.run(self.track)


class ReplayNormalizerOptions:
    """The options of a `ReplayNormalizer`. An algorithm takes them in by listing this among its base classes."""

    normalize_obs = Option(False, "Standardises observations by running moments.", default_if={"boxes": True})
    normalize_reward = Option(True, "Measures rewards in units of their running root mean square.")

    def replay_normalizer(self, parts: Parts) -> ReplayNormalizer:
        """Makes the normalisers for these parts of the observation, under these options."""
        return ReplayNormalizer(parts, normalize_obs=self.normalize_obs, normalize_reward=self.normalize_reward)


def track_returns(returns: RunningMoments, gamma: Operand) -> Program:
    """A program that tracks the moments of each episode's discounted return so far, by which rewards are divided."""
    decide("rewards are divided by the deviation of the discounted return")
    acting, batch = Acting(), Program.over_batch("track returns")
    acting["earned"] = earned = gamma * acting.state("earned") + acting["last_reward"]
    acting.carry("earned", earned)
    returns.update(batch, gamma * batch["earned"] + batch["reward"])
    return batch


def scale_reward(reward: Tensor, returns: RunningMoments | None) -> Tensor:
    """A reward in deviations of the discounted return, if that is tracked."""
    return returns.scale(reward, least=LEAST_SPREAD * abs(returns.mean.read())) if returns else reward
