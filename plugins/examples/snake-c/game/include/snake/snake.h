// A game of Snake, which knows nothing of Sandlot.

#ifndef SNAKE_H
#define SNAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct snake_segment {
    int cell;
    struct snake_segment *next;
} snake_segment;

typedef struct {
    // The board is a square, whose cells are numbered row by row.
    int side, food;
    uint64_t dice;
    bool *taken;
    // The segments go from the tail to the head.
    snake_segment *tail, *head;
} snake_game;

typedef enum { SNAKE_MOVED, SNAKE_ATE, SNAKE_CRASHED, SNAKE_WON } snake_event;

void snake_start(snake_game *game, int side, uint64_t seed);
void snake_free(snake_game *game);

// The free cell next to the head in a direction from 0 to 3 (up, right, down, left), or -1 if there is none.
int snake_ahead(const snake_game *game, int direction);
snake_event snake_move(snake_game *game, int direction);

// Returns a saved game in a new block of `*size` bytes, which the caller frees.
void *snake_save(const snake_game *game, size_t *size);
void snake_load(snake_game *game, const void *saved, size_t size);

#endif
