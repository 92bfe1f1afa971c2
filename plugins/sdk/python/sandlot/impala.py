"""IMPALA (Espeholt et al., 2018): a policy gradient on fragments that older weights made, corrected by V-trace."""

from sandlot import ActorCriticOptions, Algorithm, Context, Data, Learner, Live, Option, VTraceOptions


class Impala(VTraceOptions, ActorCriticOptions, Algorithm):
    """An asynchronous actor-critic, with V-trace."""

    abilities = VTraceOptions.ABILITIES

    buffer = Option(1, "The batches that the learner takes turns with.", min=1, max=1024)
    uses = Option(1, "The updates that each batch is used for.", min=1, max=1000)
    entropy_weight = Live(0.01, "The weight of the entropy bonus in the loss.", min=0, default_if={"continuous": 0.0})
    gamma = Live(0.99, "The discount of future rewards.", min=0, max=1, default_if={"continuous": 0.98})

    def setup(self, context: Context) -> Data:
        data = self.fragments(self.buffer, self.uses)
        self.model = model = self.actor_critic(context.spec)

        self.learn = batch = self.minibatches()
        policy = model.distribution(batch)
        log_prob = policy.log_prob(model.actions.taken(batch))
        advantage, value_loss = self.estimate(batch, model, log_prob - batch["log_prob"])
        self.minimize(batch, model, -(log_prob * advantage).mean(), value_loss, policy.entropy().mean())
        return data

    def update(self, learner: Learner) -> None:
        self.run_epochs(learner, self.model, self.learn)
