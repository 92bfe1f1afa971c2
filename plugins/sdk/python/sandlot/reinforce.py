"""REINFORCE (Williams, 1992). Each task is played several times from one start, and judged against those others."""

import math

from sandlot import (
    Acting,
    ActionModel,
    ActorCritic,
    Algorithm,
    Box,
    Context,
    Data,
    Episodes,
    Error,
    Learner,
    Live,
    Optimizer,
    Option,
    Program,
    Request,
    Spec,
    StatefulNetwork,
    Tensor,
    Variable,
)

UNSEEN = -1e30
"""The best return of a task that has not been played."""


class Reinforce(Algorithm):
    """A policy gradient on whole episodes."""

    abilities = ("episodes", *(ability for ability in ActorCritic.ABILITIES if ability != "agents"))

    rollouts = Option(8, "The episodes for each task in a round. A round has `run.envs` episodes.", min=1, max=2**30)
    baseline = Option("mean", "What a return is compared with, among its task's others.", choices=["mean", "best"])
    max_steps = Option(0, "The steps after which an episode is cut short; 0 for the time limit.", min=0, max=100_000)
    optimizer = Option("adam", "How gradients become steps.", choices=Optimizer.NAMES)
    lr = Live(0.02, "The learning rate.", min=0)
    entropy_weight = Live(0.0, "The weight of the entropy bonus in the loss.", min=0)
    max_grad_norm = Option(0.0, "Longer gradients are scaled down to this norm; 0 for never.", min=0)

    def setup(self, context: Context) -> Data:
        actions, parts, acting = ActionModel(context.spec.action), context.spec.visible(), Acting()
        network = StatefulNetwork("policy", Request(parts, actions.heads))
        actions.act(acting, actions.distribution(acting, network.act(acting, acting.read_parts("obs", parts))))

        self.learn = batch = Program.over_batch("learn")
        policy = actions.distribution(batch, network.recall(batch, batch.read_parts("obs", parts)).outputs)
        earned = batch["reward"].sum_time()
        advantage, entropy = earned - self.expected(context, batch, earned), policy.entropy().mean()
        policy_loss = -(advantage * (policy.log_prob(actions.taken(batch)) * batch["valid"]).sum_time()).mean()
        loss = policy_loss - self.entropy_weight * entropy

        optimizer = Optimizer(self.optimizer, actions.parameters() + network.parameters())
        grad_norm = optimizer.minimize(batch, loss, self.lr, self.max_grad_norm or None)
        batch.report(policy_loss=policy_loss, entropy=entropy, advantage=advantage.mean(), grad_norm=grad_norm)
        return Episodes(self.length(context.spec), self.rollouts)

    def update(self, learner: Learner) -> None:
        learner.run(self.learn)

    def expected(self, context: Context, batch: Program, earned: Tensor) -> Tensor:
        """Each episode's baseline. It does not depend on the episode's own return, so it does not bias the gradient."""
        group = batch["group"].first().one_hot(math.ceil(context.envs / self.rollouts))

        def within_group(x: Tensor) -> Tensor:
            return (group * (group * x.reshape([1])).sum()).sum_along()

        others = within_group(Tensor.full(1, earned.shape)) - 1
        mean = (others > 0).select((within_group(earned) - earned) / others.maximum(1), earned)
        if self.baseline == "mean":
            if self.rollouts < 2:
                raise Error("the baseline `mean` needs at least 2 rollouts", option="rollouts")
            return mean
        if not context.spec.tasks:
            raise Error("the baseline `best` needs an environment that has tasks", option="baseline")
        task, count = batch["task"].first(), len(context.spec.tasks)
        best = Variable.progress("best", [count], UNSEEN)
        batch.assign(best, best.read().maximum(task.one_hot(count).select(earned.reshape([1]), UNSEEN).greatest()))
        before = best.read().reshape([count, 1]).embedding(task)[0]
        return (before > UNSEEN).select(before, mean)

    def length(self, spec: Spec) -> int:
        """The most steps in an episode. Candidates allow one pick each, and then a stop."""
        picks = (own.candidates + 1 for own in spec.observation.values() if isinstance(own, Box) and own.candidates)
        if steps := self.max_steps or spec.time_limit or next(picks, 0):
            return steps
        raise Error("the environment has no time limit, so set `max_steps`", option="max_steps")
