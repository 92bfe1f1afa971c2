"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation (2016)."""

from collections.abc import Sequence

from sandlot import (
    ActorCritic,
    ActorCriticOptions,
    Algorithm,
    Context,
    Data,
    Error,
    Learner,
    Live,
    Optimizer,
    Option,
    Program,
    Rollout,
    RunningMoments,
    Tensor,
    Variable,
)
from sandlot.normalizers import scale_reward, track_returns


class Ppo(ActorCriticOptions, Algorithm):
    """Proximal policy optimisation."""

    abilities = ActorCritic.ABILITIES
    value_heads: Sequence[str] = ("value",)

    rollout = Option(128, "The steps that each environment takes between updates.", min=1, max=2**30)
    minibatch = Option(256, "The most steps in one gradient step.", min=1, max=2**32 - 1)
    epochs = Option(10, "The passes over each rollout.", min=1, max=1000, default_if={"large-images": 4})
    sequence = Option(16, "The steps that gradients flow back through.", min=1, max=1024, only_if="recurrent")
    optimizer = Option("adam", "How gradients become steps.", choices=Optimizer.NAMES)
    lr = Live(3e-4, "The learning rate.", min=0)
    gae_lambda = Live(0.95, "How far advantages trust later rewards (1) rather than later values (0).", min=0, max=1)
    clip = Live(0.2, "How far an action's probability ratio may move from 1 and still gain.", min=0)
    value_weight = Live(0.5, "The weight of the squared value error in the loss.", min=0)
    entropy_weight = Live(0.0, "The weight of the entropy bonus in the loss.", min=0, default_if={"board-games": 0.2})
    max_grad_norm = Option(0.5, "Longer gradients are scaled down to this norm; 0 for never.", min=0)
    target_kl = Option(0.0, "Ends an update at the first minibatch with a greater KL divergence; 0 for never.", min=0)
    normalize_advantage = Option(True, "Brings each rollout's advantages to mean 0 and variance 1.")

    def setup(self, context: Context) -> Data:
        self.model = ActorCritic(
            context.spec,
            values=self.value_heads,
            shared=self.shared,
            normalize_obs=self.normalize_obs,
            log_std=self.log_std,
        )
        # This flag is 1 until the KL divergence passes its target.
        self.going = Variable.progress("going", init=1)
        self.returns = RunningMoments("return") if self.normalize_reward else None
        self.before = [self.track_returns(self.returns)] if self.returns else []
        self.before += [self.evaluate(), self.estimate()]
        self.epoch = self.learn()
        # The moments are updated last, so that the epochs see observations standardised as the actors did.
        self.after = [self.model.track_observations()] if self.model.moments or self.model.actions.boxes else []
        return Rollout(self.rollout)

    def update(self, learner: Learner) -> None:
        for program in self.before:
            learner.run(program)
        for _ in range(self.epochs):
            learner.run(self.epoch, shuffle=True)
            if self.target_kl > 0 and learner.get(self.going) == [0]:
                break
        for program in self.after:
            learner.run(program)

    def track_returns(self, returns: RunningMoments) -> Program:
        """Tracks the deviation of each episode's discounted return so far, by which rewards are divided."""
        return track_returns(returns, self.gamma)

    def evaluate(self) -> Program:
        """Computes the value of each observation and of the next, which at an episode's end is the final one."""
        wide = sum(space.width for space in self.model.spec.observation.values()) > 1024
        batch = Program.over_steps("evaluate", 256 if wide else 4096)
        for prefix, following in (("", False), ("next_", True)):
            for head, value in self.model.values(batch, following=following).items():
                batch[prefix + head] = value
        return batch

    def gae(self, batch: Program, head: str, reward: Tensor, discount: Tensor) -> Tensor:
        """One value head's advantages. It also writes the head's targets. A truncation bootstraps, and cuts the trace."""
        td_error = reward + discount * batch[f"next_{head}"] - batch[head]
        advantage = td_error.accumulate_future(discount * self.gae_lambda * (1 - batch["truncated"]))
        batch[f"{head}_target"] = batch[head] + advantage
        return advantage

    def advantage(self, batch: Program) -> Tensor:
        """How much better each action turned out than expected."""
        reward = scale_reward(batch["reward"], self.returns)
        advantage = self.gae(batch, "value", reward, self.gamma * (1 - batch["terminated"]))
        batch.report(explained_variance=1 - advantage.variance() / (batch["value"] + advantage).variance())
        return advantage

    def estimate(self) -> Program:
        batch = Program.over_batch("estimate")
        advantage = self.advantage(batch)
        if self.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.variance().sqrt() + 1e-8)
        batch["advantage"] = advantage
        batch.assign(self.going, 1)
        return batch

    def learn(self) -> Program:
        """One gradient step on the clipped objective."""
        batch = self.minibatches()
        policy, advantage = self.model.distribution(batch), batch["advantage"]

        log_ratio = policy.log_prob(self.model.actions.taken(batch)) - batch["log_prob"]
        ratio = log_ratio.exp()
        policy_loss = -(ratio * advantage).min(ratio.clamp(1 - self.clip, 1 + self.clip) * advantage).mean()
        errors = [((value - batch[f"{head}_target"]) ** 2).mean() for head, value in self.model.values(batch).items()]
        value_loss, entropy = sum(errors[1:], errors[0]), policy.entropy().mean()
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy

        approx_kl, gate = (ratio - 1 - log_ratio).mean(), None
        if self.target_kl > 0:
            gate = self.going.read() * (1 - (approx_kl > self.target_kl))
            batch.assign(self.going, gate)
        optimizer = Optimizer(self.optimizer, self.model.parameters())
        grad_norm = optimizer.minimize(batch, loss, self.lr, self.max_grad_norm or None, gate)

        batch.report(
            when=self.going.read(),
            policy_loss=policy_loss,
            value_loss=value_loss,
            entropy=entropy,
            approx_kl=approx_kl,
            clip_fraction=(abs(ratio - 1) > self.clip).mean(),
            grad_norm=grad_norm,
        )
        return batch

    def minibatches(self) -> Program:
        """A program over minibatches of steps or, for a recurrent network, of sequences with their stored states."""
        if not self.model.is_recurrent:
            return Program.over_steps("learn", self.minibatch)
        if self.rollout % self.sequence or self.minibatch < self.sequence:
            raise Error(
                f"`sequence`, {self.sequence}, must divide `rollout`, and fit in `minibatch`", option="sequence"
            )
        return Program.over_sequences("learn", self.sequence, self.minibatch // self.sequence)
