#include "snake/snake.h"

#include <stdlib.h>

static void grow(snake_game *game, int cell) {
    snake_segment *segment = calloc(1, sizeof *segment);
    segment->cell = cell;
    game->taken[cell] = true;
    *(game->head ? &game->head->next : &game->tail) = segment;
    game->head = segment;
}

static void shrink(snake_game *game) {
    snake_segment *tail = game->tail;
    game->taken[tail->cell] = false;
    game->tail = tail->next;
    free(tail);
}

// A free cell at random, or -1 if the board is full.
static int free_cell(snake_game *game) {
    int cells = game->side * game->side;
    game->dice = game->dice * 6364136223846793005u + 1442695040888963407u;
    for (int tried = 0, first = (int)(game->dice >> 33) % cells; tried < cells; tried++) {
        if (!game->taken[(first + tried) % cells]) return (first + tried) % cells;
    }
    return -1;
}

void snake_start(snake_game *game, int side, uint64_t seed) {
    *game = (snake_game){.side = side, .dice = seed, .taken = calloc(side * side, sizeof(bool))};
    grow(game, free_cell(game));
    game->food = free_cell(game);
}

void snake_free(snake_game *game) {
    while (game->tail) shrink(game);
    free(game->taken);
}

int snake_ahead(const snake_game *game, int direction) {
    int x = game->head->cell % game->side + (direction == 1) - (direction == 3);
    int y = game->head->cell / game->side + (direction == 2) - (direction == 0);
    bool is_inside = x >= 0 && x < game->side && y >= 0 && y < game->side;
    return is_inside && !game->taken[y * game->side + x] ? y * game->side + x : -1;
}

snake_event snake_move(snake_game *game, int direction) {
    int cell = snake_ahead(game, direction);
    if (cell < 0) return SNAKE_CRASHED;
    grow(game, cell);
    if (cell != game->food) {
        shrink(game);
        return SNAKE_MOVED;
    }
    game->food = free_cell(game);
    return game->food < 0 ? SNAKE_WON : SNAKE_ATE;
}

typedef struct {
    int side, food;
    uint64_t dice;
    int cells[];
} saved_game;

void *snake_save(const snake_game *game, size_t *size) {
    saved_game *saved = malloc(sizeof *saved + game->side * game->side * sizeof(int));
    *saved = (saved_game){game->side, game->food, game->dice};
    size_t length = 0;
    for (const snake_segment *segment = game->tail; segment; segment = segment->next) saved->cells[length++] = segment->cell;
    *size = sizeof *saved + length * sizeof(int);
    return saved;
}

void snake_load(snake_game *game, const void *bytes, size_t size) {
    const saved_game *saved = bytes;
    *game = (snake_game){.side = saved->side, .food = saved->food, .dice = saved->dice};
    game->taken = calloc(game->side * game->side, sizeof(bool));
    for (size_t index = 0; index < (size - sizeof *saved) / sizeof(int); index++) grow(game, saved->cells[index]);
}
