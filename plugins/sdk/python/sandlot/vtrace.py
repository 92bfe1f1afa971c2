"""Learning from fragments that older weights made, with V-trace (Espeholt et al., 2018)."""

from typing import NamedTuple

from .actor_critic import ActorCritic, DiscountedActorCritic
from .algorithm import Fragments, Learner
from .options import Error, Live, Option
from .program import Optimizer, Program
from .replay import ALL
from .tensor import Tensor

REPLAY_CAPACITY = 50_000


class VTrace(NamedTuple):
    """The advantages and the value loss that V-trace computes for a minibatch."""

    advantage: Tensor
    """The advantage of each step. No gradient flows through it."""
    value_loss: Tensor
    """Half the mean squared error of the values."""


class VTraceOptions:
    """The options and the steps that IMPALA and APPO share. An algorithm lists this among its base classes."""

    ABILITIES = (*ActorCritic.ABILITIES, "asynchronous")

    rollout = Option(50, "The steps in a fragment, which gradients also flow back through.", min=1, max=ALL)
    batch = Option(500, "The steps in a batch, in whole fragments.", min=1, max=ALL)
    # Continuous actions are learned only from good values, which take more steps to fit.
    minibatch = Option(
        0, "The steps in one gradient step; 0 for the whole batch.", min=0, max=ALL, default_if={"continuous": 100}
    )
    epochs = Option(1, "The passes over a batch in one update.", min=1, max=1000)
    replay_proportion = Option(0.0, "The replayed fragments in a batch for each fresh one.", min=0)
    replay_capacity = Option(REPLAY_CAPACITY, "The most steps that are kept to be replayed.", min=1, max=ALL)
    optimizer = Option("adam", "How gradients become steps.", choices=Optimizer.NAMES)
    lr = Live(5e-4, "The learning rate.", min=0)
    lambda_ = Live(
        1.0,
        "How far targets trust later rewards (1) rather than later values (0).",
        min=0,
        max=1,
        default_if={"continuous": 0.9},
        name="lambda",
    )
    rho_clip = Option(1.0, "The greatest importance weight of a step's own error, in value targets.", min=0)
    trace_clip = Option(1.0, "The greatest importance weight that a trace passes on.", min=0)
    advantage_clip = Option(1.0, "The greatest importance weight of an advantage.", min=0)
    value_weight = Live(0.5, "The weight of half the squared value error in the loss.", min=0)
    entropy_weight = Live(0.01, "The weight of the entropy bonus in the loss.", min=0)
    max_grad_norm = Option(
        40.0, "Longer gradients are scaled down to this norm; 0 for never.", min=0, default_if={"continuous": 0.5}
    )

    def fragments(self, buffer: int = 1, uses: int = 1) -> Fragments:
        """The data to ask the host for: a circular buffer of `buffer` batches, which are each used `uses` times."""
        if self.batch % self.rollout:
            raise Error(f"`batch`, {self.batch}, must be a multiple of `rollout`, {self.rollout}", option="batch")
        if self.replay_proportion == 0 and self.replay_capacity != REPLAY_CAPACITY:
            raise Error("`replay_capacity` does not apply while `replay_proportion` is 0", option="replay_capacity")
        count, capacity = self.batch // self.rollout, -(-self.replay_capacity // self.rollout)
        if self.replay_proportion > count - 1:
            problem = f"a batch of {count} fragments allows a `replay_proportion` of at most {count - 1}"
            raise Error(problem, option="replay_proportion")
        return Fragments(self.rollout, count, buffer, uses, self.replay_proportion, capacity)

    def minibatches(self) -> Program:
        """Starts the program that learns. A minibatch is rounded down to one or more whole fragments."""
        count = max(self.minibatch // self.rollout, 1) if self.minibatch else ALL
        return Program.over_sequences("learn", self.rollout, count)

    def estimate(self, batch: Program, model: DiscountedActorCritic, log_weight: Tensor) -> VTrace:
        """`log_weight` is the log of each action's importance weight. Any episode's end cuts the trace."""
        value, next_value = (model.values(batch, following=own)[model.names[0]] for own in (False, True))
        weight, discount, goes_on = log_weight.exp(), model.discount(batch), 1 - batch["truncated"]

        td_error = model.reward(batch) + discount * next_value - value
        decay = discount * self.lambda_ * weight.minimum(self.trace_clip) * goes_on
        correction = (weight.minimum(self.rho_clip) * td_error).accumulate_future(decay)
        batch.report(explained_variance=1 - correction.variance() / (value + correction).variance())
        advantage = weight.minimum(self.advantage_clip) * (td_error + discount * goes_on * correction.following())
        return VTrace(advantage.detach(), 0.5 * ((value - (value + correction).detach()) ** 2).mean())

    def minimize(
        self, batch: Program, model: ActorCritic, policy_loss: Tensor, value_loss: Tensor, entropy: Tensor
    ) -> None:
        """Takes a gradient step on a policy's loss, the value loss and the entropy bonus, and reports them."""
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        optimizer = Optimizer(self.optimizer, model.parameters())
        grad_norm = optimizer.minimize(batch, loss, self.lr, self.max_grad_norm or None)
        batch.report(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy, grad_norm=grad_norm)

    def run_epochs(self, learner: Learner, model: DiscountedActorCritic, learn: Program) -> None:
        """Runs `learn` on the batch, once for each epoch, and updates the model's running moments."""
        with model.updating(learner):
            for _ in range(self.epochs):
                learner.run(learn, shuffle=True)
