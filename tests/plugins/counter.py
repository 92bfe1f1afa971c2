"""A scripted policy with memory, for the game in `runners.py`."""

from sandlot import Error, Option, ScriptedPolicy


class Counter(ScriptedPolicy):
    """Counts each agent's turns, and checks that against the clock."""

    refuse = Option(False)
    state_bytes = 1

    def open(self, spec):
        if self.refuse:
            raise Error("it refuses to play")
        self.is_coach = "flags" in spec.action

    def act(self, turn):
        turns = turn.state[0]
        turn.state[0] += 1
        assert turn.start == (turns == 0)
        if self.is_coach:
            assert turn.observation == {"clock": 2 * turns} and turn.mask == {"flags": (True, False)}
            return {"flags": [1, 0], "volume": [turn.rng.random()]}
        assert turn.observation["obs"][1] == turns
        return max(choice for choice, allowed in enumerate(turn.mask["action"]) if allowed)
