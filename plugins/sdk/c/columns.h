// The columns that an instance delivers to the host.

#ifndef SANDLOT_COLUMNS_H
#define SANDLOT_COLUMNS_H

#include <string.h>

#include "sandlot.h"

// A part of the observation, or a mask: a row for each agent of each slot, and one for each episode that a step has ended.
typedef struct {
    char *name, *final_name;
    size_t row_bytes;
    uint8_t *rows, *finals;
    bool is_mask;
    // The position of its part in the observation, or in the action.
    size_t part;
} sandlot_column;

// All that the agents of one group exchange with the host. An environment that is no game is one group of one agent.
typedef struct {
    // The number of the group's first agent, the group's agents in one slot, and those in all slots.
    size_t first, agents, rows;
    size_t action_parts, action_bytes[SANDLOT_MAX_PARTS];
    sandlot_column columns[2 * SANDLOT_MAX_PARTS];
    size_t column_count;
    char *reward_name, *terminated_name, *truncated_name, *turn_name;
    float *rewards;
    uint8_t *terminated, *truncated, *turns;
    // The rows of `finals` that the current step has filled.
    size_t ended;
} sandlot_table;

#define EACH_COLUMN(column, table) \
    for (sandlot_column *column = (table)->columns; column < (table)->columns + (table)->column_count; column++)

// Allocates zeros, or fails.
void *sandlot_zeros(size_t items, size_t size);

// Allocates zeros that a canary follows, so that a write past their end is caught.
uint8_t *sandlot_fenced(size_t bytes);
bool sandlot_is_intact(const void *fenced, size_t bytes);

// A new string, which is three others in a row.
char *sandlot_joined(const char *first, const char *second, const char *third);

void sandlot_deliver(const char *name, void *data, size_t bytes);

// Makes the columns of a group. Its name is NULL outside a game.
void sandlot_table_open(sandlot_table *table, const sandlot_group *group, size_t first, size_t slots);

// Points an episode's `observation` and `mask` at a row.
void sandlot_table_lend(sandlot_table *table, size_t row, sandlot_episode *episode);

// Sets a row's observation to zeros, and its masks to `allowed`.
static inline void sandlot_table_clear(sandlot_table *table, size_t row, bool allowed) {
    EACH_COLUMN(column, table) memset(column->rows + row * column->row_bytes, column->is_mask && allowed, column->row_bytes);
}

// Keeps a row as the final observation and masks of an episode that has ended.
static inline void sandlot_table_keep(sandlot_table *table, size_t row) {
    EACH_COLUMN(column, table) {
        memcpy(column->finals + table->ended * column->row_bytes, column->rows + row * column->row_bytes, column->row_bytes);
    }
    table->ended++;
}

// Delivers a step's rewards, endings and final observations, and clears them for the next step.
void sandlot_table_deliver_step(sandlot_table *table);

// Delivers the observations and masks, and in a game the turns.
void sandlot_table_deliver_rows(sandlot_table *table);

#endif
