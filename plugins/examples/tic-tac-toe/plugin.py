from random import Random

from sandlot import Box, Canvas, Discrete, Game, GameSpec, Group, Outcome

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


class TicTacToe(Game):
    """Three in a row. The winner gets 1 and the loser -1; a full board is a draw."""

    abilities = ("deterministic",)

    def spec(self) -> GameSpec:
        board, cell = Box([9, 2], low=0, high=1), Discrete(9, masked=True)
        return GameSpec([Group("player", teams=[0, 1], observation={"board": board}, action=cell)])

    def reset(self, rng: Random) -> None:
        self.owners: list[int | None] = [None] * 9
        self.mover = 0

    def has_turn(self, agent: int) -> bool:
        return agent == self.mover

    def observe(self, agent: int) -> dict[str, list[bool]]:
        # Each cell shows the agent's own mark first, so that one policy can play both sides.
        return {"board": [owner == player for owner in self.owners for player in (agent, 1 - agent)]}

    def mask(self, agent: int) -> list[bool]:
        return [owner is None for owner in self.owners]

    def step(self, actions: dict[int, int]) -> dict[int, Outcome]:
        mover, other = self.mover, 1 - self.mover
        self.owners[actions[mover]], self.mover = mover, other
        won = any(self.owners[a] == self.owners[b] == self.owners[c] == mover for a, b, c in LINES)
        over = won or None not in self.owners
        return {mover: Outcome(reward=won, terminated=over), other: Outcome(reward=-won, terminated=over)}

    def render(self) -> Canvas:
        canvas = Canvas(150, (0, 0), (3, 3))
        for edge in (1, 2):
            canvas.line((edge, 0), (edge, 3), 0.04, Canvas.INK)
            canvas.line((0, edge), (3, edge), 0.04, Canvas.INK)
        for cell, owner in enumerate(self.owners):
            if owner is not None:
                canvas.disc((cell % 3 + 0.5, 2.5 - cell // 3), 0.35, (Canvas.BLUE, Canvas.ORANGE)[owner])
        return canvas
