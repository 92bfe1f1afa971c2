"""Deep Q-learning (Mnih et al., 2015), with double targets, dueling heads, n-step returns and prioritised replay.

It can also learn the quantiles of each return (Dabney et al., 2018), and train a recurrent network on sequences, with
stored states and a burn-in (Kapturowski et al., 2019).
"""

from collections.abc import Sequence
from typing import NamedTuple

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
    Memory,
    Network,
    Optimizer,
    Option,
    Pace,
    Program,
    Replay,
    ReplayNormalizerOptions,
    Request,
    Shape,
    StatefulNetwork,
    Tensor,
    Transitions,
)

USUAL_CORRECTION = 0.4
REWARD_SIZE = 0.05
"""The root mean square of normalised rewards. At 1, the Huber loss takes the error at an episode's end for an outlier."""
MEAN_ERROR_SHARE = 0.1
"""The share of a sequence's priority that comes from its mean error. The rest comes from its greatest."""


class Estimates(NamedTuple):
    """The estimated return of each action that is learned from, and its n-step target, as [batch, steps, quantiles]."""

    program: Program
    value: Tensor
    target: Tensor
    valid: Tensor | None
    """In a game, [batch, steps]: 0 where an agent was waiting or had left, so that there is nothing to learn."""


class Dqn(ReplayNormalizerOptions, Algorithm):
    """Deep Q-learning."""

    abilities = ("discrete", "masks", "recurrent", "agents")

    epsilon = Live([(0, 1.0), (50_000, 0.05)], "The chance of a random action while exploring.", min=0, max=1)
    noise_persistence = Option(0.0, "The chance that a random action is taken again at the next step.", min=0, max=1)
    rollout = Option(1, "The steps that each environment takes between updates.", min=1, max=2**30)
    replay = Option(100_000, "The most steps in the replay.", min=1, max=2**32 - 1)
    warmup = Option(1000, "The steps before learning starts.", min=0, max=2**32 - 1)
    updates_per_step = Option(
        0.25, "The gradient steps for each environment step.", min=0, max=1000, default_if={"recurrent": 0.03}
    )
    target_every = Option(1000, "The steps between copies of the network to its target.", min=1)
    minibatch = Option(64, "The transitions in one gradient step.", min=1, max=2**32 - 1, default_if={"recurrent": 512})
    sequence = Option(16, "The consecutive transitions that are learned at once.", min=1, max=256, only_if="recurrent")
    burn_in = Option(8, "The steps before a sequence that update its state.", min=0, max=256, only_if="recurrent")
    n_step = Option(3, "The most rewards that a target sums before it bootstraps.", min=1, max=100)
    double = Option(True, "Has the network choose the next action, and the target value it.")
    dueling = Option(False, "Splits each action's value into the state's value and an advantage.")
    quantiles = Option(0, "Learns this many quantiles of each action's return; 0 for the mean alone.", min=0, max=256)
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
        rows = max(self.quantiles, 1)
        heads = [Head("q", rows * self.space.choices)] + [Head("value", rows)] * self.dueling
        self.network = StatefulNetwork("q", Request(self.normalizer.observation.parts(), heads))
        batch, window = self.minibatch, self.n_step
        if self.network.is_recurrent:
            batch, window = self.minibatch // self.sequence, self.burn_in + self.sequence + self.n_step - 1
            if batch == 0:
                message = f"`sequence`, {self.sequence}, must fit in `minibatch`, {self.minibatch}"
                raise Error(message, option="sequence")
        self.target, self.in_game = self.network.copy("target"), context.in_game

        self.act(Acting())
        self.refresh_target = Program.over_batch("refresh target")
        self.target.follow(self.refresh_target, self.network)
        self.gradient_step, self.pace = self.learn(), Pace(context, self.rollout, self.warmup)
        return Replay(
            self.rollout, self.replay, -(-batch // context.agents), window, self.warmup, self.priority_exponent
        )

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
        heads = self.network.act(acting, self.normalizer.observation.read(acting, "obs"))
        values = self.returns(heads).mean_along(0)
        mask = acting[f"mask.{self.part}"] if self.space.masked else None
        greedy = values.argmax_among(mask)
        random = Distribution.categorical(Tensor.full(0, values.shape), mask).sample()
        explores = Tensor.uniform(Shape(Lead.BATCH, [])) < self.epsilon
        if self.noise_persistence > 0:
            # The state is the last action plus 1, if that was random. Otherwise it is 0, and -1 is never allowed.
            last = acting.state("random_action") - 1
            allowed = (Tensor.full(1, values.shape) if mask is None else mask).take(last)
            again = allowed * (Tensor.uniform(Shape(Lead.BATCH, [])) < self.noise_persistence)
            explores, random = explores.maximum(again), again.select(last, random)
            acting.carry("random_action", explores * (random + 1))
        acting.act(self.part, explores.select(random, greedy), greedy)

    def returns(self, heads: Sequence[Tensor]) -> Tensor:
        """The quantiles of each action's return, as [quantiles, actions]. Without `quantiles` the one row is the mean."""
        q = heads[0].reshape([max(self.quantiles, 1), self.space.choices])
        return heads[1].unsqueeze(-1) + q - q.mean_along().unsqueeze(-1) if self.dueling else q

    def returns_of(self, heads: Sequence[Tensor], action: Tensor) -> Tensor:
        """The quantiles of one action's return."""
        return self.returns(heads).take(action.broadcast(Shape(action.shape.lead, [max(self.quantiles, 1)])))

    def best_action(self, heads: Sequence[Tensor], mask: Tensor | None) -> Tensor:
        """The allowed action whose mean return is the greatest."""
        return self.returns(heads).mean_along(0).argmax_among(mask)

    def scaled(self, reward: Tensor) -> Tensor:
        """A reward, or a sum of rewards, in the units in which values are learned."""
        return REWARD_SIZE * self.normalizer.reward(reward) if self.normalize_reward else reward

    def transitions(self) -> Estimates:
        """Treats each window as one transition."""
        batch, observation = Transitions("learn", self.n_step, self.gamma), self.normalizer.observation
        now = observation.apply(batch.observation(observation.parts()))
        following = observation.apply(batch.next_observation(observation.parts()))
        next_mask = batch.last(f"next_mask.{self.part}") if self.space.masked else None
        next_action = self.best_action((self.network if self.double else self.target)(following), next_mask)
        target = self.scaled(batch.reward) + batch.discount * self.returns_of(self.target(following), next_action)
        value = self.returns_of(self.network(now), batch.first(f"action.{self.part}"))
        valid = batch.first("valid").unsqueeze(-1) if self.in_game else None
        return Estimates(batch.program, value.unsqueeze(-2), target.unsqueeze(-2), valid)

    def sequences(self) -> Estimates:
        """Treats each window as `burn_in` steps, `sequence` steps to learn from, and the steps that their targets need."""
        batch = Program.over_batch("learn")
        now, following = (self.normalizer.observation.read(batch, prefix) for prefix in ("obs", "next"))
        unrolled = self.network.recall(batch, now)
        target_heads = self.target.recall_after(self.target.recall(batch, now), following)
        choosing = self.network.recall_after(unrolled, following) if self.double else target_heads
        next_mask = batch[f"next_mask.{self.part}"] if self.space.masked else None
        next_value = self.returns_of(target_heads, self.best_action(choosing, next_mask))

        # Each round makes the returns one step longer, except where a truncation leaves only the next value.
        reward, discount = self.scaled(batch["reward"]), self.gamma * (1 - batch["terminated"])
        returns = reward + discount * next_value
        for _ in range(1, self.n_step):
            returns = reward + discount * batch["truncated"].select(next_value, returns.following())

        # The network goes through the learned steps once more, from a state through which no gradient flows.
        if self.burn_in:
            state = [part.step(self.burn_in - 1).detach() for part in unrolled.memory]
        else:
            state = [part.first() for part in self.network.stored_state(batch)]
        starts, taken, values = batch["start"], batch[f"action.{self.part}"], []
        for time in range(self.burn_in, self.burn_in + self.sequence):
            before = Memory([starts.step(time).select(0, part) for part in state])
            applied = self.network.apply([x.step(time) for x in now], before)
            values.append(self.returns_of(applied.outputs, taken.step(time)))
            state = list(applied.memory)
        valid = batch["valid"].slice_time(self.burn_in, self.sequence) if self.in_game else None
        return Estimates(batch, Tensor.stack(values, -2), returns.slice_time(self.burn_in, self.sequence), valid)

    def quantile_loss(self, value: Tensor, target: Tensor) -> Tensor:
        """Each step's quantile regression loss."""
        levels = ((Tensor.iota(self.quantiles) + 0.5) / self.quantiles).unsqueeze(-1)
        td_error = target.unsqueeze(-2) - value.unsqueeze(-1)
        # The loss is quadratic only up to the size of a reward. Over a wider range it would find no quantiles.
        kappa = REWARD_SIZE if self.normalize_reward else 1.0
        return (abs(levels - (td_error < 0)) * huber(td_error, kappa)).mean_along().sum_along()

    def learn(self) -> Program:
        """One gradient step on the Huber loss, or on the quantiles' loss."""
        program, value, target, valid = self.sequences() if self.network.is_recurrent else self.transitions()
        td_error = (value - target.detach()).mean_along()
        losses = self.quantile_loss(value, target.detach()) if self.quantiles else huber(td_error, 1)
        if valid is not None:
            td_error, losses = valid * td_error, valid * losses
        losses = losses.mean_along()
        if self.priority_exponent > 0:
            chance = program["chance"]
            chance = chance.first() if chance.shape.lead == Lead.STEPS else chance
            weight = (-self.priority_correction * chance.log()).exp()
            losses = losses * weight / weight.greatest()
            greatest, mean = abs(td_error).max_along(), abs(td_error).mean_along()
            program["error"] = greatest + MEAN_ERROR_SHARE * (mean - greatest)

        loss, optimizer = losses.mean(), Optimizer(self.optimizer, self.network.parameters())
        grad_norm = optimizer.minimize(program, loss, self.lr, self.max_grad_norm or None)
        program.report(grad_norm=grad_norm, loss=loss, q=value.mean_along().mean_along().mean())
        return program


def huber(td_error: Tensor, kappa: float) -> Tensor:
    """A loss that is quadratic in errors up to `kappa`, and has a slope of 1 beyond it."""
    error = abs(td_error)
    return (error < kappa).select(0.5 / kappa * error**2, error - 0.5 * kappa)


def action_values(network: Network, inputs: Sequence[Tensor]) -> Tensor:
    """The value of each action, by a network with neither quantiles nor a recurrent state. Subclasses may use it."""
    q, *value = network(inputs)
    return value[0] + q - q.mean_along() if value else q
