"""An algorithm in Python that uses each method of `Model`, and reports how far its steps are from the real ones."""

from sandlot import Acting, Algorithm, Context, Learner, Model, Program, Rollout, Variable


class Lookahead(Algorithm):
    """Takes the first of two actions unless the observation's first entry would then be further from 0."""

    abilities = ("discrete", "model")

    def setup(self, context: Context) -> Rollout:
        model, acting = Model(), Acting()
        left, right = (abs(model.observe(model.step(model.state(acting), way).state)[0][0]) for way in (0, 1))
        acting.act("action", right < left, right < left)

        self.compare = Program.over_batch("compare")
        state = model.state(self.compare)
        step = model.step(state, self.compare["action.action"])
        self.compare.report(state_error=abs(step.state - model.next_state(self.compare)).max_along().greatest())
        self.compare.report(turns=model.turns(state).sum_along().mean() + len(model.masks(state)))

        # No program assigns this variable, so only `set` can tell the host that the actors need it anew.
        self.version = Variable.progress("version")
        acting["version"] = self.version.read()
        self.compare.report(lag=(self.version.read() - self.compare["version"]).greatest())
        return Rollout(16)

    def update(self, learner: Learner) -> None:
        learner.run(self.compare)
        learner.set(self.version, [learner.updates + 1])
