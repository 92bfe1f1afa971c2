"""The twin of `connect-four`."""

from sandlot import Box, Canvas, Discrete, Game, GameSpec, Group, Outcome

ROWS, COLUMNS = 6, 7


class ConnectFour(Game):
    abilities = ("deterministic",)

    def spec(self):
        board, column = Box([ROWS, COLUMNS, 2], 0, 1), Discrete(COLUMNS, masked=True)
        return GameSpec([Group("player", [0, 1], {"board": board}, {"column": column})])

    def reset(self, rng):
        self.discs = {}

    def has_turn(self, agent):
        return agent == len(self.discs) % 2

    def observe(self, agent):
        owners = [self.discs.get((column, row)) for row in reversed(range(ROWS)) for column in range(COLUMNS)]
        return {"board": [owner == player for owner in owners for player in (agent, 1 - agent)]}

    def mask(self, agent):
        return [(column, ROWS - 1) not in self.discs for column in range(COLUMNS)]

    def step(self, actions):
        ((mover, action),) = actions.items()
        x = action["column"]
        y = sum((x, row) in self.discs for row in range(ROWS))
        self.discs[x, y] = mover
        won = any(
            all(self.discs.get((x + i * dx, y + i * dy)) == mover for i in range(first, first + 4))
            for dx, dy in [(1, 0), (0, 1), (1, 1), (1, -1)]
            for first in range(-3, 1)
        )
        if won or len(self.discs) == ROWS * COLUMNS:
            return {mover: Outcome(won, terminated=True), 1 - mover: Outcome(-won, terminated=True)}
        return {}

    def render(self):
        canvas = Canvas(280, (0, 0), (COLUMNS, ROWS))
        canvas.rectangle((0, 0), (COLUMNS, ROWS), Canvas.INK)
        colours = {None: Canvas.PAPER, 0: Canvas.BLUE, 1: Canvas.ORANGE}
        for column in range(COLUMNS):
            for row in range(ROWS):
                canvas.disc((column + 0.5, row + 0.5), 0.42, colours[self.discs.get((column, row))])
        return canvas
