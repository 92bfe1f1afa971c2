"""An environment with tasks, candidates and a context."""

from random import Random

from sandlot import Box, Candidates, Environment, Spec, Step, Task

BUDGET = 10


def offers(task):
    rng = Random(task)
    return [[rng.choice([-1, -0.5, 0.5, 1]), rng.random()] for _ in range(1 + task % 4)]


class Bargains(Environment):
    """Each pick lowers the cost by its `saving`. The baseline picks nothing."""

    abilities = ("deterministic",)

    def spec(self):
        observation = {"offers": Candidates(4, ["saving", "noise"]), "purse": Box(1, features=["spent"])}
        tasks = [Task(f"shop-{number}", "test" if number % 3 == 2 else "train", BUDGET) for number in range(12)]
        return Spec(observation, tasks=tasks, goal="min", metrics=["score"])

    def reset(self, rng, task=0):
        self.left, self.cost = offers(task), BUDGET
        return self.seen()

    def step(self, action):
        saving = self.left.pop(action)[0] if action < 4 else 0
        self.cost -= saving
        return Step(self.seen(), saving, terminated=action == 4)

    def seen(self):
        return {"offers": self.left, "purse": [self.cost / BUDGET]}

    def metrics(self):
        return {"score": self.cost}
