"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

With `critics = 1`, `policy_delay = 1` and `target_noise = 0` it is DDPG (Lillicrap et al., 2016).
"""

import math
from collections.abc import Sequence

from sandlot import (
    Acting,
    Algorithm,
    Box,
    Context,
    Data,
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

USUAL_NOISE_CLIP = 0.5
SQUASHED = "squashed"
"""The action before it is scaled, with all its parts in one vector between -1 and 1."""


class Td3(ReplayNormalizerOptions, Algorithm):
    """Twin delayed deep deterministic policy gradient."""

    abilities = ("continuous", "integer-box", "agents")

    rollout = Option(1, "The steps that each environment takes between updates.", min=1, max=2**30)
    replay = Option(1_000_000, "The most steps in the replay.", min=1, max=2**32 - 1)
    warmup = Option(1000, "The steps before learning starts, which a new agent takes at random.", min=0, max=2**32 - 1)
    updates_per_step = Option(1.0, "The critics' gradient steps for each environment step.", min=0, max=1000)
    minibatch = Option(256, "The transitions in one gradient step.", min=1, max=2**32 - 1)
    critics = Option(2, "The number of critics. A target takes the least of their values.", min=1, max=10)
    policy_delay = Option(2, "The critics' gradient steps for each step of the policy and the targets.", min=1)
    tau = Option(0.005, "The share of the way that the targets move at each step of the policy.", min=0, max=1)
    exploration_noise = Live(0.1, "The deviation of the exploring noise, in units of half the action's range.", min=0)
    noise_persistence = Option(0.0, "The correlation of the exploring noise from one step to the next.", min=0, max=1)
    target_noise = Option(0.2, "The deviation of the noise that smooths the action in a target.", min=0)
    target_noise_clip = Option(USUAL_NOISE_CLIP, "The greatest size of the noise in a target.", min=0)
    lr = Live(1e-3, "Adam's learning rate, for the policy and the critics.", min=0)
    gamma = Live(0.99, "The discount of future rewards.", min=0, max=1)

    def setup(self, context: Context) -> Data:
        if self.target_noise == 0 and self.target_noise_clip != USUAL_NOISE_CLIP:
            raise Error("`target_noise_clip` needs a `target_noise` above 0", option="target_noise_clip")
        self.boxes: dict[str, Box] = {}
        for name, space in context.spec.action.items():
            if not (isinstance(space, Box) and space.is_bounded):
                raise Error(f"the action `{name}` needs finite bounds, to be squashed into")
            warn_if_wide(name, space, 1)
            self.boxes[name] = space
        self.size = sum(space.width for space in self.boxes.values())
        self.normalizer = self.replay_normalizer(context.spec.observation)
        self.observation = observation = self.normalizer.observation

        self.policy = Network("policy", Request(observation.parts(), [Head("mean", self.size, gain=0.01)]))
        request = Request(observation.parts(for_critic=True) | {SQUASHED: Box(self.size, -1, 1)}, [Head("q", 1)])
        self.online = [Network(f"critic{number + 1}", request) for number in range(self.critics)]
        self.targets = [critic.copy(f"target{number}") for number, critic in enumerate(self.online, start=1)]
        self.target_policy = self.policy.copy("target_policy")
        # This flag is a weight, so that a fine-tuned agent does not start at random.
        self.has_learned = Variable.statistic("has_learned")

        self.act(Acting())
        self.critic_step, self.delayed = self.learn_values(context), [self.learn_policy(), self.follow()]
        self.pace = Pace(context, self.rollout, self.warmup)
        return Replay(self.rollout, self.replay, -(-self.minibatch // context.agents), warmup=self.warmup)

    def update(self, learner: Learner) -> None:
        for step in self.pace.numbers_due(learner, self.updates_per_step):
            if not self.normalizer.sample(learner):
                break
            learner.run(self.critic_step)
            if (step + 1) % self.policy_delay == 0:
                for program in self.delayed:
                    learner.run(program)

    def action(self, policy: Network, program: Program, prefix: str) -> Tensor:
        """The squashed action of the policy or of its target, for `obs` or for `next`."""
        return policy(self.observation.read(program, prefix))[0].tanh()

    def values(self, critics: Sequence[Network], program: Program, prefix: str, action: Tensor) -> Tensor:
        """Each critic's value of an action, for `obs` or for `next`, as [critics]."""
        inputs = [*self.observation.read(program, prefix, for_critic=True), action]
        return Tensor.concat([critic(inputs)[0] for critic in critics])

    def act(self, acting: Acting) -> None:
        """Explores with uniformly random actions until learning starts, and then with Gaussian noise on the policy's."""
        greedy = self.action(self.policy, acting, "obs")
        kept, noise = self.noise_persistence, Tensor.normal(greedy.shape)
        if kept > 0:
            blended = kept * acting.state("noise", [self.size]) + math.sqrt(1 - kept * kept) * noise
            noise = acting["start"].select(noise, blended)
            acting.carry("noise", noise)
        noisy = (greedy + self.exploration_noise * noise).clamp(-1, 1)
        exploring = self.has_learned.read().select(noisy, Tensor.uniform_between(-1, 1, greedy.shape))
        acting[SQUASHED], start = exploring, 0
        for name, space in self.boxes.items():
            own = (x.slice(-1, start, space.width).reshape(space.dims) for x in (exploring, greedy))
            acting.act(name, *(scale_action(space, x) for x in own))
            start += space.width

    def descend(self, program: Program, name: str, parameters: Sequence[Variable], loss: Tensor) -> None:
        Optimizer("adam", parameters, name=f"adam.{name}", epsilon=1e-8).minimize(program, loss, self.lr)
        program.report(**{f"{name}_loss": loss})

    def learn_values(self, context: Context) -> Program:
        """Moves every critic towards the least of the targets' values for a smoothed next action."""
        batch = Transitions("learn values", 1, self.gamma)
        taken = batch.unscaled_action(self.boxes) if context.has_data else batch.first(SQUASHED)
        next_action = self.action(self.target_policy, batch.program, "next")
        if self.target_noise > 0:
            noise, clip = self.target_noise * Tensor.normal(next_action.shape), self.target_noise_clip
            next_action = (next_action + noise.clamp(-clip, clip)).clamp(-1, 1)
        next_value = self.values(self.targets, batch.program, "next", next_action).min_along()
        target = (self.normalizer.reward(batch.reward) + batch.discount * next_value).detach()

        values = self.values(self.online, batch.program, "obs", taken)
        parameters = [own for critic in self.online for own in critic.parameters()]
        self.descend(batch.program, "critic", parameters, ((values - target) ** 2).sum_along().mean())
        batch.program.report(q=values[..., 0].mean())
        return batch.program

    def learn_policy(self) -> Program:
        """Moves the policy up the first critic."""
        batch = Program.over_steps("learn policy", 2**32 - 1)
        action = self.action(self.policy, batch, "obs")
        value = self.values(self.online[:1], batch, "obs", action)[..., 0]
        self.descend(batch, "policy", self.policy.parameters(), -value.mean())
        batch.assign(self.has_learned, 1)
        report_saturation(batch, self.boxes.values(), action)
        return batch

    def follow(self) -> Program:
        """Moves each target network part of the way to its original."""
        program = Program.over_batch("follow")
        for target, original in zip([self.target_policy, *self.targets], [self.policy, *self.online], strict=True):
            target.follow(program, original, self.tau)
        return program
