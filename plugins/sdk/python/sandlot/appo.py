"""Asynchronous PPO, as IMPACT (Luo et al., 2020) has it: a clipped objective around a target policy, with V-trace."""

import math

from sandlot import (
    ActorCriticOptions,
    Algorithm,
    Context,
    Data,
    Error,
    Learner,
    Live,
    Option,
    Tensor,
    Variable,
    VTraceOptions,
)

KL_TARGET = 0.01
KL_WEIGHTS = (1e-8, 1e8)
"""The KL weight stays within these, so that it can always come back."""


class Appo(VTraceOptions, ActorCriticOptions, Algorithm):
    """Asynchronous proximal policy optimisation."""

    abilities = VTraceOptions.ABILITIES

    buffer = Option(4, "The batches that the learner takes turns with.", min=1, max=1024)
    uses = Option(2, "The updates that each batch is used for.", min=1, max=1000)
    clip = Live(0.4, "How far an action's probability ratio may move from 1 and still gain.", min=0)
    target_clip = Option(2.0, "The most that the acting policy counts for, as a multiple of the target.", min=1)
    kl_weight = Option(0.0, "The first weight of the KL divergence from the target in the loss; 0 for none.", min=0)
    kl_target = Option(KL_TARGET, "The divergence that the weight of the KL divergence is steered to.", min=0)

    def setup(self, context: Context) -> Data:
        if self.kl_weight == 0 and self.kl_target != KL_TARGET:
            raise Error("`kl_target` does not apply while `kl_weight` is 0", option="kl_target")
        data = self.fragments(self.buffer, self.uses)
        self.model = model = self.actor_critic(context.spec)
        frozen, self.follow = model.copy_policy("target")

        self.learn = batch = self.minibatches()
        policy, target = model.distribution(batch), model.distribution(batch, frozen)
        taken, behaviour = model.actions.taken(batch), batch["log_prob"]
        log_weight = target.log_prob(taken) - behaviour
        advantage, value_loss = self.estimate(batch, model, log_weight)

        ratio = ((-log_weight).minimum(math.log(self.target_clip)) + policy.log_prob(taken) - behaviour).exp()
        policy_loss = -(ratio * advantage).minimum(ratio.clamp(1 - self.clip, 1 + self.clip) * advantage).mean()
        kl = target.kl(policy).mean()
        if self.kl_weight > 0:
            policy_loss += self.adaptive_weight(kl) * kl
        self.minimize(batch, model, policy_loss, value_loss, policy.entropy().mean())
        batch.report(kl=kl, clip_fraction=(abs(ratio - 1) > self.clip).mean())
        return data

    def update(self, learner: Learner) -> None:
        self.run_epochs(learner, self.model, self.learn)
        if (learner.updates + 1) % (2 * self.buffer * self.uses) == 0:
            learner.run(self.follow)

    def adaptive_weight(self, kl: Tensor) -> Tensor:
        """The KL weight, which adapts when the target follows, to the mean divergence since it last did."""
        weight = Variable.progress("kl_weight", init=self.kl_weight)
        total, count = Variable.progress("kl_sum"), Variable.progress("kl_count")
        self.learn.assign(total, total.read() + kl)
        self.learn.assign(count, count.read() + 1)
        self.learn.report(kl_weight=weight.read())

        mean = total.read() / count.read()
        factor = (mean > 2 * self.kl_target).select(1.5, (mean < 0.5 * self.kl_target).select(0.5, 1))
        self.follow.assign(weight, (factor * weight.read()).clamp(*KL_WEIGHTS))
        self.follow.assign(total, 0)
        self.follow.assign(count, 0)
        return weight.read()
