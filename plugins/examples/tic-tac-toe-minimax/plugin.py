from functools import cache

from sandlot import Error, ScriptedPolicy, Spec, Turn

LINES = [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6}]


@cache
def move_values(own: frozenset[int], theirs: frozenset[int]) -> dict[int, int]:
    """What each free cell leads to, if both sides then play their best: 1 for a win, 0 for a draw, -1 for a loss."""

    def value(marks: frozenset[int]) -> int:
        return 1 if any(line <= marks for line in LINES) else -max(move_values(theirs, marks).values(), default=0)

    return {cell: value(own | {cell}) for cell in range(9) if cell not in own | theirs}


class Minimax(ScriptedPolicy):
    """Plays tic-tac-toe perfectly, and chooses at random among the best moves."""

    def open(self, spec: Spec) -> None:
        if "board" not in spec.observation or spec.observation["board"].dims != [9, 2]:
            raise Error("it plays only tic-tac-toe")

    def act(self, turn: Turn) -> int:
        board = turn.observation["board"]
        values = move_values(*(frozenset(cell for cell in range(9) if board[2 * cell + side]) for side in (0, 1)))
        return turn.rng.choice([cell for cell, value in values.items() if value == max(values.values())])
