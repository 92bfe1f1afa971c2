"""Random network distillation (Burda et al., 2018): a bonus for observations that a predictor has not learned yet."""

from sandlot import (
    Box,
    Context,
    Data,
    Head,
    Live,
    Network,
    Optimizer,
    Program,
    Request,
    RunningMoments,
    Tensor,
    encode,
)
from sandlot.ppo import Ppo

FEATURES = 32


class PpoRnd(Ppo):
    """PPO that is curious, by random network distillation."""

    value_heads = ("value", "curiosity")

    curiosity_weight = Live(1.0, "The weight of the bonus's advantages beside the reward's.", min=0)
    curiosity_gamma = Live(0.99, "The discount of future bonuses.", min=0, max=1)

    def setup(self, context: Context) -> Data:
        self.parts = context.spec.observation
        width = sum(space.choices for space in self.parts.values())
        request = Request({"seen": Box(width)}, [Head("features", FEATURES)])
        self.target, self.predictor = Network("target", request).frozen(), Network("predictor", request)
        self.seen, self.bonuses = RunningMoments("seen", [width]), RunningMoments("bonus")

        track, score = Program.over_batch("track what is seen"), Program.over_batch("score novelty")
        self.seen.update(track, self.flat(track))
        score["novelty"] = novelty = self.error(score)
        self.bonuses.update(score, novelty.accumulate_past(self.curiosity_gamma))
        score.report(novelty=novelty.mean())

        distil = Program.over_steps("distil", self.minibatch)
        Optimizer("adam", self.predictor.parameters(), name="distil").minimize(
            distil, self.error(distil).mean(), self.lr
        )

        data = super().setup(context)
        self.before = [track, score, *self.before]
        self.after.append(distil)
        return data

    def flat(self, batch: Program) -> Tensor:
        return Tensor.concat([encode(space, batch[f"next.{name}"]).flatten() for name, space in self.parts.items()])

    def error(self, batch: Program) -> Tensor:
        """How badly the predictor knows what each step led to."""
        seen = [self.seen.standardize(self.flat(batch))]
        return ((self.predictor(seen)[0] - self.target(seen)[0]) ** 2).mean_along()

    def advantage(self, batch: Program) -> Tensor:
        discount = self.curiosity_gamma * (1 - batch["terminated"])
        curious = self.gae(batch, "curiosity", self.bonuses.scale(batch["novelty"]), discount)
        return super().advantage(batch) + self.curiosity_weight * curious
