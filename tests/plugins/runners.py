"""A game with two groups of unlike spaces, whose agents act together and leave at different times."""

from sandlot import Box, Discrete, Game, GameSpec, Group, MultiBinary, Option, Outcome


class Relay(Game):
    """Runner 0 leaves after two steps, and runner 1 after `length`. The coach acts in every other step."""

    length = Option(4, min=3)

    def spec(self):
        runners = Group("runner", [0, 1], Box(3), Discrete(3, masked=True))
        signal = {"flags": MultiBinary(2, masked=True), "volume": Box(1, 0, 1)}
        coach = Group("coach", [1], {"clock": Discrete(7), "dice": Box(1, critic_only=True)}, signal)
        return GameSpec([runners, coach], time_limit=6, metrics=["steps"])

    def reset(self, rng):
        self.clock, self.dice = 0, rng.random()

    def has_turn(self, agent):
        return agent < 2 or self.clock % 2 == 0

    def observe(self, agent):
        return [agent, self.clock, self.dice] if agent < 2 else {"clock": self.clock, "dice": [self.dice]}

    def mask(self, agent):
        return [choice != self.clock % 3 for choice in range(3)] if agent < 2 else [True, False]

    def step(self, actions):
        self.clock += 1
        outcomes = {agent: Outcome(actions.get(agent, 9), self.clock == (2, self.length)[agent]) for agent in (0, 1)}
        return outcomes | {2: Outcome(actions[2]["flags"][0] if 2 in actions else -1, self.clock == self.length)}

    def metrics(self):
        return {"steps": self.clock}
