"""Uses all of the SDK, as the gauge in each other language does. It can also go wrong in the ways that authors do."""

import random

from sandlot import Box, Canvas, Discrete, Environment, Error, MultiBinary, MultiDiscrete, Option, Spec, Task

FAULTS = ["none", "bounds", "short", "nan", "global", "seedless", "shared", "stale", "forgetful", "mask", "read"]
FAULTS += ["info", "metric", "restless"]
shared = {"steps": 0}


class Gauge(Environment):
    """Shows what it was "given"."""

    length = Option(4, "The steps in an episode.", min=1, max=1000)
    pay = Option(1.0, live=True)
    label = Option("plain")
    negate = Option(False)
    levels = Option("none", choices=["none", "two"])
    fault = Option("none", choices=FAULTS)
    age = 0

    def spec(self):
        if self.length == 13:
            raise Error("13 is unlucky", option="length")
        return Spec(
            observation={
                "seen": Box(4, [-99] * 4, [99, 98, 97, 96], features=["one", "several", "switches", "dial"]),
                "picture": Box([2, 2, 1], dtype="u8"),
                "dice": Discrete(100, critic_only=True),
            },
            action={
                "one": Discrete(3, masked=True),
                "several": MultiDiscrete([2, 3]),
                "switches": MultiBinary(2),
                "dial": Box(1, 0, 1),
            },
            time_limit=6,
            metrics=["letters"],
            tasks=[Task("easy", baseline=0), Task("hard", split="test")] if self.levels == "two" else [],
            goal="min" if self.levels == "two" else "max",
        )

    def reset(self, rng, task=0):
        self.rng = {"global": random, "seedless": random.Random(1)}.get(self.fault, rng)
        self.steps, self.last, self.task = 0, [0, 0, 0, 0], task
        return self.show()

    def show(self):
        seen = {"bounds": [0, 100, 0, 0], "short": [0], "nan": [float("nan")] * 4}.get(self.fault, self.last)
        drift = {"shared": shared["steps"], "stale": min(self.age, 50)}.get(self.fault, 0)
        return {
            "seen": seen,
            "picture": [[[self.steps], [1]], [[2], [255]]],
            "dice": (self.rng.randrange(100) + drift) % 100,
        }

    def mask(self):
        return [choice != self.steps % 3 and self.fault != "mask" for choice in range(3)]

    def step(self, action):
        self.steps, self.age, shared["steps"] = self.steps + 1, self.age + 1, shared["steps"] + 1
        self.last = [action["one"], action["several"][1], sum(action["switches"]), action["dial"][0]]
        if self.label == "raise":
            self.stumble()
        if self.fault == "read":
            with open("/data/level") as level:
                print("the level is", level.read())
        if self.fault == "info":
            return self.show(), 0.0, False, {"lives": 3}
        return self.show(), self.task + (-self.pay if self.negate else self.pay), self.steps == self.length

    def render(self):
        canvas = Canvas(24, (-1, 0), (5, 4))
        canvas.rectangle((-2, 0), (self.steps, 1), Canvas.INK)
        canvas.disc((self.steps, 3), 1.1, Canvas.BLUE)
        canvas.line((0, 1), (4, self.steps), 0.6, Canvas.ORANGE)
        canvas.polygon([(-1, 4), (1, 3), (0, 1.4)], Canvas.INK)
        return canvas

    def stumble(self):
        return {}["missing"]

    def metrics(self):
        return {"leters" if self.fault == "metric" else "letters": len(self.label)}

    def __getstate__(self):
        if self.fault == "restless":
            self.rng.random()
        return vars(self) | ({"rng": random.Random(0)} if self.fault == "forgetful" else {})
