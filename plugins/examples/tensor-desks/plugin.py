from sandlot import Box, Discrete, Spec, Tensor, TensorEnvironment, TensorStep, draw


class Desks(TensorEnvironment):
    """Send each customer to one of three desks. Every waiting customer costs 1 in each step."""

    def spec(self) -> Spec:
        return Spec(observation=Box(3), action=Discrete(3, masked=True), time_limit=100, metrics=["waited"])

    def reset(self) -> None:
        self.queues = Tensor.constant([3], [0, 0, 0])
        self.waited = Tensor.constant([], [0])

    def observe(self) -> Tensor:
        return self.queues

    def mask(self) -> Tensor:
        return self.queues < 5

    def metrics(self) -> dict[str, Tensor]:
        return {"waited": self.waited}

    def step(self, action: Tensor) -> TensorStep:
        speeds = Tensor.constant([3], [0.02, 0.04, 0.08])

        def one_minute(_: Tensor, carried: list[Tensor]) -> list[Tensor]:
            return [(carried[0] - draw.chance(speeds)).relu()]

        [self.queues] = Tensor.iterate(10, [self.queues + action.one_hot(3)], one_minute)
        waiting = self.queues.sum_along(0)
        self.waited += waiting
        return TensorStep(reward=-waiting, terminated=waiting == 15)
