// Plays Snake in a terminal: type w, d, s or a, and then Enter.

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "snake/snake.h"

int main(void) {
    static const char keys[] = "wdsa";
    snake_game game;
    snake_start(&game, 8, (uint64_t)time(NULL));
    for (char key = 0;;) {
        for (int cell = 0; cell < game.side * game.side; cell++) {
            printf("%c%s", game.taken[cell] ? '#' : cell == game.food ? '*' : '.', (cell + 1) % game.side ? "" : "\n");
        }
        if (scanf(" %c", &key) != 1 || !strchr(keys, key) || snake_move(&game, (int)(strchr(keys, key) - keys)) >= SNAKE_CRASHED) break;
    }
    snake_free(&game);
    return 0;
}
