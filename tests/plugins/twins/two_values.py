"""The twin of `probe-values`."""

from sandlot import ActorCritic, ActorCriticOptions, Algorithm, Optimizer, Option, Program, Rollout

SETTINGS = {
    "adamw": {"betas": (0.5, 0.8), "epsilon": 1e-3, "weight_decay": 0.3},
    "rmsprop": {"decay": 0.7, "epsilon": 1e-3, "momentum": 0.4},
    "sgd": {"momentum": 0.2},
}


class TwoValues(ActorCriticOptions, Algorithm):
    abilities = ActorCritic.ABILITIES
    optimizer = Option("adamw", choices=list(SETTINGS))

    def setup(self, context):
        self.model = model = self.actor_critic(context.spec, values=["value", "time"])
        self.learn = batch = Program.over_batch("learn")
        values, following, discount = model.values(batch), model.values(batch, following=True), model.discount(batch)
        td_error = (model.reward(batch) + discount * following["value"]).detach() - values["value"]
        time_error = (1 + discount * following["time"]).detach() - values["time"]
        log_prob = model.distribution(batch).log_prob(model.actions.taken(batch))
        loss = (td_error**2 + time_error**2 - log_prob * td_error.detach()).mean()
        Optimizer(self.optimizer, model.parameters(), **SETTINGS[self.optimizer]).minimize(batch, loss, 0.01)
        return Rollout(8)

    def update(self, learner):
        with self.model.updating(learner):
            learner.run(self.learn)
