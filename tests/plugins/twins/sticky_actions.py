"""The twin of `sticky-actions` with a chance of 1."""

from sandlot import Wrapper


class Sticky(Wrapper):
    abilities = ("actions",)

    def begin(self, slot):
        self.last = {}

    def act(self, slot):
        for agent in (own for own in slot.agents if own.has_turn):
            last = self.last.get(agent.number)
            if last and agent.allows(last):
                for part, value in last.items():
                    agent.action[part] = value
            self.last[agent.number] = dict(agent.action)
