"""Deep Q-learning (Mnih et al., 2015), with double targets, dueling heads, n-step returns and prioritised replay."""

import math
from collections.abc import Sequence

from sandlot import (
    Acting,
    Algorithm,
    Context,
    Data,
    Distribution,
    Error,
    Head,
    Lead,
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
    Shape,
    Tensor,
    Transitions,
)

USUAL_CORRECTION = 0.4
REWARD_SIZE = 0.05
"""The root mean square of normalised rewards. At 1, the Huber loss takes the error at an episode's end for an outlier."""


class Dqn(ReplayNormalizerOptions, Algorithm):
    """Deep Q-learning."""

    abilities = ("discrete", "masks")

    epsilon = Live([(0, 1.0), (50_000, 0.05)], "The chance of a random action while exploring.", min=0, max=1)
    noise_persistence = Option(0.0, "The chance that a random action is taken again at the next step.", min=0, max=1)
    rollout = Option(1, "The steps that each environment takes between updates.", min=1, max=2**30)
    replay = Option(100_000, "The most steps in the replay.", min=1, max=2**32 - 1)
    warmup = Option(1000, "The steps before learning starts.", min=0, max=2**32 - 1)
    updates_per_step = Option(0.25, "The gradient steps for each environment step.", min=0, max=1000)
    target_every = Option(1000, "The steps between copies of the network to its target.", min=1)
    minibatch = Option(64, "The transitions in one gradient step.", min=1, max=2**32 - 1)
    n_step = Option(3, "The most rewards that a target sums before it bootstraps.", min=1, max=100)
    double = Option(True, "Has the network choose the next action, and the target value it.")
    dueling = Option(False, "Splits each action's value into the state's value and an advantage.")
    priority_exponent = Option(0.0, "Draws transitions in proportion to their errors, raised to this.", min=0, max=1)
    priority_correction = Live(USUAL_CORRECTION, "How far the loss corrects for prioritised draws.", min=0, max=1)
    optimizer = Option("adam", "How gradients become steps.", choices=Optimizer.NAMES)
    lr = Live(5e-4, "The learning rate.", min=0)
    gamma = Live(0.99, "The discount of future rewards.", min=0, max=1)
    max_grad_norm = Option(10.0, "Longer gradients are scaled down to this norm; 0 for never.", min=0)

    def setup(self, context: Context) -> Data:
        if len(context.spec.action) != 1:
            raise Error("it needs an action of one part")
        if self.priority_exponent == 0 and self.current_value("priority_correction") != USUAL_CORRECTION:
            raise Error("`priority_correction` needs a `priority_exponent` above 0", option="priority_correction")
        ((self.part, self.space),) = context.spec.action.items()
        self.normalizer = self.replay_normalizer(context.spec.visible())
        heads = [Head("q", self.space.choices)] + [Head("value", 1)] * self.dueling
        self.network = Network("q", Request(self.normalizer.observation.parts(), heads))
        self.target = self.network.copy("target")

        self.act(Acting())
        self.refresh_target = Program.over_batch("refresh target")
        self.target.follow(self.refresh_target, self.network)
        self.gradient_step, self.pace = self.learn(), Pace(context, self.rollout, self.warmup)
        return Replay(self.rollout, self.replay, self.minibatch, self.n_step, self.warmup, self.priority_exponent)

    def update(self, learner: Learner) -> None:
        steps, refreshes = self.pace.due(learner, self.updates_per_step), self.pace.due(learner, 1 / self.target_every)
        for step in range(steps):
            if not self.normalizer.sample(learner):
                break
            learner.run(self.gradient_step)
            if self.priority_exponent > 0:
                learner.prioritize("error")
            # The refreshes are spread evenly among the steps, so that a long rollout loses none.
            if (step + 1) * refreshes // steps > step * refreshes // steps:
                learner.run(self.refresh_target)
        if steps == 0 and refreshes > 0:
            learner.run(self.refresh_target)

    def act(self, acting: Acting) -> None:
        """Epsilon-greedy, among the actions that are allowed."""
        values = action_values(self.network, self.normalizer.observation.read(acting, "obs"))
        mask = acting[f"mask.{self.part}"] if self.space.masked else None
        greedy, random = best(values, mask), Distribution.categorical(Tensor.full(0, values.shape), mask).sample()
        explores = Tensor.uniform(Shape(Lead.BATCH, [])) < self.epsilon
        if self.noise_persistence > 0:
            # The state is the last action plus 1, if that was random. Otherwise it is 0, and -1 is never allowed.
            last = acting.state("random_action") - 1
            allowed = (Tensor.full(1, values.shape) if mask is None else mask).take(last)
            again = allowed * (Tensor.uniform(Shape(Lead.BATCH, [])) < self.noise_persistence)
            explores, random = explores.maximum(again), again.select(last, random)
            acting.carry("random_action", explores * (random + 1))
        acting.act(self.part, explores.select(random, greedy), greedy)

    def learn(self) -> Program:
        """One gradient step on the Huber loss."""
        batch, observation = Transitions("learn", self.n_step, self.gamma), self.normalizer.observation
        now = observation.apply(batch.observation(observation.parts()))
        following = observation.apply(batch.next_observation(observation.parts()))
        next_mask = batch.last(f"next_mask.{self.part}") if self.space.masked else None
        next_action = best(action_values(self.network if self.double else self.target, following), next_mask)
        reward = REWARD_SIZE * self.normalizer.reward(batch.reward) if self.normalize_reward else batch.reward
        target = reward + batch.discount * action_values(self.target, following).take(next_action)

        value = action_values(self.network, now).take(batch.first(f"action.{self.part}"))
        error = abs(value - target.detach())
        losses = (error < 1).select(0.5 * error**2, error - 0.5)
        if self.priority_exponent > 0:
            weight = (-self.priority_correction * batch.first("chance").log()).exp()
            losses = losses * weight / weight.greatest()
            batch.program["error"] = error

        loss, optimizer = losses.mean(), Optimizer(self.optimizer, self.network.parameters())
        grad_norm = optimizer.minimize(batch.program, loss, self.lr, self.max_grad_norm or None)
        batch.program.report(grad_norm=grad_norm, loss=loss, q=value.mean())
        return batch.program


def action_values(network: Network, inputs: Sequence[Tensor]) -> Tensor:
    q, *value = network(inputs)
    return value[0] + q - q.mean_along() if value else q


def best(values: Tensor, mask: Tensor | None) -> Tensor:
    return (values if mask is None else mask.select(values, -math.inf)).argmax()
