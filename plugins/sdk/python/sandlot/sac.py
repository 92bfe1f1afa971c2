"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned weight of entropy."""

import math
from collections.abc import Sequence

from sandlot import (
    Acting,
    Algorithm,
    Box,
    Context,
    Data,
    Distribution,
    Error,
    Head,
    Learner,
    Live,
    Network,
    Optimizer,
    Option,
    Pace,
    Program,
    Replay,
    ReplayNormalizerOptions,
    Request,
    Tensor,
    Transitions,
    Variable,
    report_saturation,
    scale_action,
    warn_if_wide,
)

LOG_STD_RANGE = (-20.0, 2.0)
SQUASHED = "squashed"
"""The action before it is scaled, with all its parts in one vector between -1 and 1."""


class Sac(ReplayNormalizerOptions, Algorithm):
    """Soft actor-critic."""

    abilities = ("continuous", "integer-box", "agents")

    rollout = Option(1, "The steps that each environment takes between updates.", min=1, max=2**30)
    replay = Option(1_000_000, "The most steps in the replay.", min=1, max=2**32 - 1)
    warmup = Option(100, "The steps before learning starts.", min=0, max=2**32 - 1)
    updates_per_step = Option(1.0, "The gradient steps for each environment step.", min=0, max=1000)
    minibatch = Option(256, "The transitions in one gradient step.", min=1, max=2**32 - 1)
    tau = Option(0.005, "The share of the way that the targets move to the critics at each step.", min=0, max=1)
    entropy_weight = Option(1.0, "The first weight of entropy. A checkpoint brings its own.", min=1e-9)
    target_entropy = Live(-1.0, "The entropy that the weight is steered to, for each number of the action.")
    noise_persistence = Option(0.0, "The correlation of the exploring noise from one step to the next.", min=0, max=1)
    lr = Live(3e-4, "Adam's learning rate, for the policy, the critics and the weight of entropy.", min=0)
    gamma = Live(0.99, "The discount of future rewards.", min=0, max=1)

    def setup(self, context: Context) -> Data:
        self.boxes: dict[str, Box] = {}
        for name, space in context.spec.action.items():
            if not (isinstance(space, Box) and space.is_bounded):
                raise Error(f"the action `{name}` needs finite bounds, to be squashed into")
            warn_if_wide(name, space, 1)
            self.boxes[name] = space
        self.size = sum(space.width for space in self.boxes.values())
        self.normalizer = self.replay_normalizer(context.spec.observation)
        self.observation = observation = self.normalizer.observation

        heads = [Head(name, self.size, gain=0.01) for name in ("mean", "log_std")]
        self.policy = Network("policy", Request(observation.parts(), heads))
        inputs = observation.parts(for_critic=True) | {SQUASHED: Box(self.size, -1, 1)}
        self.critics = [Network(f"critic{number}", Request(inputs, [Head("q", 1)])) for number in (1, 2)]
        self.targets = [critic.copy(f"target{number}") for number, critic in enumerate(self.critics, start=1)]
        self.log_weight = Variable.parameter("log_entropy_weight", init=math.log(self.entropy_weight))

        self.has_data = context.has_data
        self.act(Acting())
        self.programs, self.pace = [self.learn_values(), self.learn_policy()], Pace(context, self.rollout, self.warmup)
        return Replay(self.rollout, self.replay, -(-self.minibatch // context.agents), warmup=self.warmup)

    def update(self, learner: Learner) -> None:
        for _ in range(self.pace.due(learner, self.updates_per_step)):
            if not self.normalizer.sample(learner):
                break
            for program in self.programs:
                learner.run(program)

    def gaussian(self, program: Program, prefix: str) -> tuple[Tensor, Tensor]:
        """The policy's mean and log deviation for `obs` or for `next`, before squashing."""
        mean, log_std = self.policy(self.observation.read(program, prefix))
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def draw(self, program: Program, prefix: str) -> tuple[Tensor, Tensor]:
        """A squashed action that gradients flow through, and its log-density."""
        mean, log_std = self.gaussian(program, prefix)
        noise = Tensor.normal(mean.shape)
        raw, zeros = mean + log_std.exp() * noise, Tensor.full(0, mean.shape)
        # The density comes from the noise itself, since `raw - mean` would lose its digits as the deviation shrinks.
        log_density = Distribution.gaussian(zeros, zeros).log_prob(noise) - log_std.sum_along()
        return raw.tanh(), log_density - Distribution.tanh_log_slope(raw)

    def values(self, critics: Sequence[Network], program: Program, prefix: str, action: Tensor) -> list[Tensor]:
        """Each critic's value of an action, for `obs` or for `next`."""
        inputs = [*self.observation.read(program, prefix, for_critic=True), action]
        return [critic(inputs)[0][0] for critic in critics]

    def act(self, acting: Acting) -> None:
        """However long the noise persists, each step's is standard normal, so the action is a draw from the policy."""
        mean, log_std = self.gaussian(acting, "obs")
        kept, noise = self.noise_persistence, Tensor.normal(mean.shape)
        if kept > 0:
            blended = kept * acting.state("noise", [self.size]) + math.sqrt(1 - kept * kept) * noise
            noise = acting["start"].select(noise, blended)
            acting.carry("noise", noise)
        acting[SQUASHED] = drawn = (mean + log_std.exp() * noise).tanh()
        start = 0
        for name, space in self.boxes.items():
            own = (x[start : start + space.width].reshape(space.dims) for x in (drawn, mean.tanh()))
            acting.act(name, *(scale_action(space, x) for x in own))
            start += space.width

    def descend(self, program: Program, name: str, parameters: Sequence[Variable], loss: Tensor) -> None:
        Optimizer("adam", parameters, name=f"adam.{name}", epsilon=1e-8).minimize(program, loss, self.lr)
        program.report(**{f"{name}_loss": loss})

    def learn_values(self) -> Program:
        """Moves both critics towards the soft value of what followed."""
        batch = Transitions("learn values", 1, self.gamma)
        taken = batch.unscaled_action(self.boxes) if self.has_data else batch.first(SQUASHED)
        next_action, log_density = self.draw(batch.program, "next")
        one, other = self.values(self.targets, batch.program, "next", next_action)
        soft_value = one.minimum(other) - self.log_weight.read().exp() * log_density
        target = (self.normalizer.reward(batch.reward) + batch.discount * soft_value).detach()

        one, other = self.values(self.critics, batch.program, "obs", taken)
        loss = 0.5 * ((one - target) ** 2 + (other - target) ** 2).mean()
        self.descend(batch.program, "critic", [own for critic in self.critics for own in critic.parameters()], loss)
        batch.program.report(q=one.mean())
        return batch.program

    def learn_policy(self) -> Program:
        """Moves the policy up the new critics, the weight of entropy to its target, and the targets after the critics."""
        batch = Program.over_steps("learn policy", 2**32 - 1)
        action, log_density = self.draw(batch, "obs")
        one, other = self.values(self.critics, batch, "obs", action)
        log_weight, entropy = self.log_weight.read(), -log_density.mean()
        loss = (log_weight.exp() * log_density - one.minimum(other)).mean()
        self.descend(batch, "policy", self.policy.parameters(), loss)

        surplus = entropy - self.target_entropy * self.size
        self.descend(batch, "entropy", [self.log_weight], log_weight * surplus.detach())
        for target, critic in zip(self.targets, self.critics, strict=True):
            target.follow(batch, critic, self.tau)
        report_saturation(batch, self.boxes.values(), action)
        batch.report(entropy=entropy, entropy_weight=log_weight.exp())
        return batch
