"""The parallelised Q-network (Gallici et al., 2025): Q(lambda) on fresh rollouts, with no replay and no target network.

Many environments take the place of the replay, and layer normalisation in the policy takes that of the target.
"""

from sandlot import (
    Acting,
    Algorithm,
    Context,
    Data,
    Distribution,
    Error,
    Head,
    Learner,
    Live,
    Optimizer,
    Option,
    Program,
    ReplayNormalizerOptions,
    Request,
    Rollout,
    StatefulNetwork,
    Tensor,
)

REWARD_SIZE = 0.05
"""The root mean square of normalised rewards. At 1, values reach 100, which takes a network long to learn."""


class Pqn(ReplayNormalizerOptions, Algorithm):
    """Q-learning from parallel environments."""

    abilities = ("discrete", "masks", "recurrent", "agents")

    epsilon = Live([(0, 1.0), (100_000, 0.05)], "The chance of a random action while exploring.", min=0, max=1)
    rollout = Option(32, "The steps that each environment takes between updates.", min=1, max=2**30)
    minibatch = Option(128, "The most steps in one gradient step.", min=1, max=2**32 - 1)
    epochs = Option(4, "The passes over each rollout.", min=1, max=1000)
    sequence = Option(16, "The steps that gradients flow back through.", min=1, max=1024, only_if="recurrent")
    lambda_ = Live(0.65, "How far targets trust later rewards rather than the next value.", min=0, max=1, name="lambda")
    optimizer = Option("adam", "How gradients become steps.", choices=Optimizer.NAMES)
    lr = Live(3e-4, "The learning rate.", min=0)
    gamma = Live(0.99, "The discount of future rewards.", min=0, max=1)
    max_grad_norm = Option(10.0, "Longer gradients are scaled down to this norm; 0 for never.", min=0)

    def setup(self, context: Context) -> Data:
        if len(context.spec.action) != 1:
            raise Error("it needs an action of one part")
        ((self.part, self.space),) = context.spec.action.items()
        self.normalizer = self.replay_normalizer(context.spec.visible())
        self.observation = self.normalizer.observation
        self.network = StatefulNetwork("q", Request(self.observation.parts(), [Head("q", self.space.choices)]))
        self.act(Acting())
        self.before, self.epoch = [self.evaluate(), self.estimate()], self.learn()
        return Rollout(self.rollout)

    def update(self, learner: Learner) -> None:
        self.normalizer.update(learner)
        for program in self.before:
            learner.run(program)
        for _ in range(self.epochs):
            learner.run(self.epoch, shuffle=True)

    def mask(self, program: Program, prefix: str) -> Tensor | None:
        """The column `mask` or `next_mask` of the action, if it has masks."""
        return program[f"{prefix}.{self.part}"] if self.space.masked else None

    def act(self, acting: Acting) -> None:
        """Epsilon-greedy, among the actions that are allowed."""
        values, mask = self.network.act(acting, self.observation.read(acting, "obs"))[0], self.mask(acting, "mask")
        greedy = values.argmax_among(mask)
        random = Distribution.categorical(Tensor.full(0, values.shape), mask).sample()
        explores = Tensor.uniform(greedy.shape) < self.epsilon
        acting.act(self.part, explores.select(random, greedy), greedy)

    def evaluate(self) -> Program:
        """Values the best action in the observation that truly followed each step."""
        batch = Program.over_steps("evaluate", self.minibatch)
        now = self.network.recall(batch, self.observation.read(batch, "obs"))
        values = self.network.recall_after(now, self.observation.read(batch, "next"))[0]
        batch["next_value"] = values.take(values.argmax_among(self.mask(batch, "next_mask")))
        return batch

    def estimate(self) -> Program:
        """The lambda-return of each step. A truncation bootstraps and a termination does not, but both cut the trace."""
        batch = Program.over_batch("estimate")
        reward = REWARD_SIZE * self.normalizer.reward(batch["reward"]) if self.normalize_reward else batch["reward"]
        discount = self.gamma * (1 - batch["terminated"])

        has_successor = Tensor.ones_like(reward).following()
        trace = self.lambda_ * (1 - batch["truncated"]) * has_successor
        batch["target"] = (reward + discount * (1 - trace) * batch["next_value"]).accumulate_future(discount * trace)
        return batch

    def learn(self) -> Program:
        """One gradient step on half the squared error."""
        batch = self.minibatches()
        values = self.network.recall(batch, self.observation.read(batch, "obs")).outputs[0]
        value = values.take(batch[f"action.{self.part}"])
        loss = 0.5 * ((value - batch["target"]) ** 2).mean()
        optimizer = Optimizer(self.optimizer, self.network.parameters())
        grad_norm = optimizer.minimize(batch, loss, self.lr, self.max_grad_norm or None)
        batch.report(grad_norm=grad_norm, loss=loss, q=value.mean())
        return batch

    def minibatches(self) -> Program:
        """A program over minibatches of steps or, for a recurrent network, of sequences with their stored states."""
        if not self.network.is_recurrent:
            return Program.over_steps("learn", self.minibatch)
        if self.rollout % self.sequence or self.minibatch < self.sequence:
            message = f"`sequence`, {self.sequence}, must divide `rollout`, and fit in `minibatch`"
            raise Error(message, option="sequence")
        return Program.over_sequences("learn", self.sequence, self.minibatch // self.sequence)
