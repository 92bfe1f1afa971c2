from random import Random

from sandlot import Box, Discrete, Environment, Option, Spec, Step


class Walk(Environment):
    """Walk home along a line. Each step costs 1."""

    reach = Option(10, "How far from home a walk may start.", min=1, max=1000)

    def spec(self) -> Spec:
        return Spec(observation=Box(1), action=Discrete(2), time_limit=50)

    def reset(self, rng: Random) -> list[float]:
        self.position = rng.choice([-1, 1]) * rng.randint(1, self.reach)
        return [self.position]

    def step(self, action: int) -> Step:
        self.position += 1 if action == 1 else -1
        return Step([self.position], reward=-1, terminated=self.position == 0)
