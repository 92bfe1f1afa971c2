from plugin import TicTacToe
from sandlot import Outcome
from sandlot.testing import GameHarness


def test_three_in_a_row_win() -> None:
    game = GameHarness(TicTacToe)
    game.reset()
    for agent, cell in [(0, 0), (1, 3), (0, 1), (1, 4)]:
        assert game.turns == [agent]
        game.step({agent: cell})
    assert game.step({0: 2}) == {0: Outcome(1, terminated=True), 1: Outcome(-1, terminated=True)}
    assert game.is_over
