// Tic-tac-toe. The winner gets 1 and the loser -1; a full board is a draw.

#include <algorithm>
#include <array>
#include <sandlot.hpp>

class TicTacToe {
public:
    static sandlot::Description describe() { return {.summary = "Tic-tac-toe for two players", .deterministic = true}; }

    static sandlot::GameSpec spec() {
        return {.groups = {{
                    .name = "player",
                    .teams = {0, 1},
                    .observation = {sandlot::box({3, 3, 2}).between(0, 1).named("board")},
                    .action = {sandlot::discrete(9).masked().named("cell")},
                }}};
    }

    explicit TicTacToe(sandlot::Start) { owners.fill(nobody); }

    bool has_turn(int player) const { return player == moves % 2; }

    // Each cell has the player's own mark, and then the other's.
    void observe(int player, sandlot::Observation &observation) const {
        bool marks[9][2], empty[9];
        for (int cell = 0; cell < 9; cell++) {
            marks[cell][0] = owners[cell] == player;
            marks[cell][1] = owners[cell] == 1 - player;
            empty[cell] = owners[cell] == nobody;
        }
        observation.put(marks);
        observation.mask(empty);
    }

    void step(sandlot::Actions actions, std::span<sandlot::Step> steps) {
        int mover = moves++ % 2;
        owners[actions[mover].choice()] = mover;
        if (has_line(mover)) {
            steps[mover] = {.reward = 1, .terminated = true};
            steps[1 - mover] = {.reward = -1, .terminated = true};
        } else if (moves == 9) {
            steps[0] = steps[1] = {.terminated = true};
        }
    }

    sandlot::Canvas render() const {
        sandlot::Canvas canvas(180, {0, 0}, {3, 3});
        for (double at : {1, 2}) {
            canvas.line({at, 0}, {at, 3}, 0.05, canvas.ink);
            canvas.line({0, at}, {3, at}, 0.05, canvas.ink);
        }
        for (int cell = 0; cell < 9; cell++) {
            if (owners[cell] != nobody) canvas.disc({cell % 3 + 0.5, 2.5 - cell / 3}, 0.35, owners[cell] == 0 ? canvas.blue : canvas.orange);
        }
        return canvas;
    }

private:
    bool has_line(int player) const {
        static constexpr int lines[8][3] = {{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6}};
        auto is_own = [&](int cell) { return owners[cell] == player; };
        return std::ranges::any_of(lines, [&](auto &line) { return std::ranges::all_of(line, is_own); });
    }

    static constexpr int nobody = -1;
    // The player that has marked each cell, row by row from the top.
    std::array<int, 9> owners;
    int moves = 0;
};

SANDLOT_EXPORT(TicTacToe);
