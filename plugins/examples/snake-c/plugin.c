// Makes an environment of the game in the folder `game`, with no change to that.

#include <sandlot.h>
#include <stdlib.h>

#include "snake/snake.h"

static int32_t side = 6;

static sandlot_spec spec(void) {
    return (sandlot_spec){
        .observation = {{.space = SANDLOT_FLOATS, .sizes = {6}, .low = -1, .high = 1}},
        .action = {{.space = SANDLOT_DISCRETE, .sizes = {4}}},
        .time_limit = 200,
    };
}

static void reset(sandlot_episode *episode) { snake_start(episode->state, side, episode->seed); }

static void release(sandlot_episode *episode) { snake_free(episode->state); }

static void save(sandlot_episode *episode, sandlot_buffer *out) {
    size_t size;
    void *bytes = snake_save(episode->state, &size);
    sandlot_write(out, bytes, size);
    free(bytes);
}

static void load(sandlot_episode *episode, sandlot_buffer *in) { snake_load(episode->state, in->bytes, in->size); }

// The agent sees which of the four ways are free, and where the food is.
static void observe(sandlot_episode *episode, uint32_t agent) {
    (void)agent;
    const snake_game *game = episode->state;
    float *seen = episode->observation[0];
    for (int direction = 0; direction < 4; direction++) seen[direction] = snake_ahead(game, direction) >= 0;
    seen[4] = (float)(game->food % side - game->head->cell % side) / (float)side;
    seen[5] = (float)(game->food / side - game->head->cell / side) / (float)side;
}

static sandlot_step step(sandlot_episode *episode) {
    snake_event event = snake_move(episode->state, *(const int32_t *)episode->action[0]);
    return (sandlot_step){.reward = event == SNAKE_ATE || event == SNAKE_WON, .terminated = event >= SNAKE_CRASHED};
}

static sandlot_canvas render(sandlot_episode *episode) {
    const snake_game *game = episode->state;
    sandlot_canvas canvas = sandlot_blank(240, 0, 0, side, side);
    for (int cell = 0; cell < side * side; cell++) {
        double x = cell % side, y = side - 1 - cell / side;
        if (game->taken[cell]) sandlot_rectangle(&canvas, x + 0.05, y + 0.05, x + 0.95, y + 0.95, SANDLOT_BLUE);
        if (cell == game->food) sandlot_disc(&canvas, x + 0.5, y + 0.5, 0.35, SANDLOT_ORANGE);
    }
    return canvas;
}

const sandlot_environment sandlot_env = {
    .summary = "Snake. Each piece of food earns 1",
    .options = {{.name = "side", .help = "The cells along a side of the board.", .whole = &side, .min = 2, .max = 100}},
    .state_size = sizeof(snake_game),
    .spec = spec,
    .reset = reset,
    .release = release,
    .save = save,
    .load = load,
    .observe = observe,
    .step = step,
    .render = render,
};
