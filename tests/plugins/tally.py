"""A game that uses all of the SDK's support for games, as the tally in each other language does.

Two runners, on teams 0 and 1, take turns to add to a total, and a judge on team 1 acts in every third step. The first
runner leaves when the total reaches 5, and all do when it reaches 11 or the time is up.
"""

from sandlot import Box, Discrete, Game, GameSpec, Group, Outcome


class Tally(Game):
    abilities = ("deterministic",)

    def spec(self):
        runner = Group("runner", teams=[0, 1], observation=Box(2), action=Discrete(3, masked=True))
        judge = Group("judge", teams=[1], observation=Discrete(8), action=Box(1, 0, 1))
        return GameSpec([runner, judge], time_limit=7, metrics=["total"])

    def reset(self, rng):
        self.steps, self.total = 0, 0

    def has_turn(self, agent):
        return self.steps % 3 == 0 if agent == 2 else self.total >= 5 or self.steps % 2 == agent

    def observe(self, agent):
        return self.steps if agent == 2 else [agent, self.total]

    def mask(self, agent):
        return [choice != self.steps % 3 for choice in range(3)]

    def step(self, actions):
        runner = 1 if self.total >= 5 else self.steps % 2
        verdict = actions[2][0] if self.steps % 3 == 0 else 0
        self.steps, self.total = self.steps + 1, self.total + actions[runner] + (verdict > 0.5)
        return {
            0: Outcome(verdict, self.total >= 5),
            1: Outcome(actions[runner], self.total >= 11),
            2: Outcome(-1, self.total >= 11),
        }

    def metrics(self):
        return {"total": self.total}
