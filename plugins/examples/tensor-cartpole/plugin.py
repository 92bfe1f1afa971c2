import math

from sandlot import Box, Discrete, Option, Spec, Tensor, TensorEnvironment, TensorStep, draw

GRAVITY, POLE_MASS, TOTAL_MASS, HALF_LENGTH, FORCE, TIME_STEP = 9.8, 0.1, 1.1, 0.5, 10.0, 0.02
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


class CartPole(TensorEnvironment):
    """Balance a pole on a cart. It records the same math as the built-in `tensor-cartpole`, which is in Rust."""

    name = "python-cartpole"
    time_limit = Option(500, "The steps after which an episode is truncated; 0 for never.", min=0)

    def spec(self) -> Spec:
        bounds = [2 * MAX_POSITION, math.inf, 2 * MAX_ANGLE, math.inf]
        return Spec(Box(4, [-bound for bound in bounds], bounds), Discrete(2), time_limit=self.time_limit or None)

    def reset(self) -> None:
        self.position, self.velocity, self.angle, self.spin = (draw.uniform(-0.05, 0.05) for _ in range(4))

    def observe(self) -> list[Tensor]:
        return [self.position, self.velocity, self.angle, self.spin]

    def step(self, action: Tensor) -> TensorStep:
        force, sin, cos = action.select(FORCE, -FORCE), self.angle.sin(), self.angle.cos()
        push = (force + POLE_MASS * HALF_LENGTH * self.spin**2 * sin) / TOTAL_MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cos**2)
        angular_acceleration = (GRAVITY * sin - cos * push) / inertia
        acceleration = push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * angular_acceleration * cos

        self.position += TIME_STEP * self.velocity
        self.velocity += TIME_STEP * acceleration
        self.angle += TIME_STEP * self.spin
        self.spin += TIME_STEP * angular_acceleration
        fallen = (abs(self.position) > MAX_POSITION).maximum(abs(self.angle) > MAX_ANGLE)
        return TensorStep(reward=1, terminated=fallen)
