from sandlot import Box, Discrete, Option, Spec, Tensor, TensorEnvironment, TensorStep, draw


class Walk(TensorEnvironment):
    """Walk home along a line. Each step costs 1.

    These methods run only at start-up. They record tensor math, which Sandlot runs for all episodes at once.
    """

    reach = Option(10, "How far from home a walk may start.", min=1, max=1000)

    def spec(self) -> Spec:
        return Spec(observation=Box(1), action=Discrete(2), time_limit=50)

    def reset(self) -> None:
        self.position = draw.chance(0.5).select(1, -1) * (1 + draw.below(self.reach))

    def observe(self) -> list[Tensor]:
        return [self.position]

    def step(self, action: Tensor) -> TensorStep:
        self.position += action.select(1, -1)
        return TensorStep(reward=-1, terminated=self.position == 0)
