// What an instance keeps between calls.

#ifndef SANDLOT_SLOTS_H
#define SANDLOT_SLOTS_H

#include <stdlib.h>

#include "columns.h"
#include "documents.h"

// One of the environments that an instance runs.
typedef struct {
    sandlot_episode episode;
    uint32_t steps;
    // Whether `reset` or `load` has made an episode that has not been released.
    bool begun;
    // For each agent of a game, whether its own episode has ended.
    bool *out;
    EXPORT(environment_start_t) upcoming;
} sandlot_slot;

typedef struct {
    sandlot_spec spec;
    sandlot_slot *slots;
    size_t count;
    sandlot_table tables[SANDLOT_MAX_GROUPS];
    size_t table_count;
    // The agents in one slot.
    size_t agents;
} sandlot_instance;

extern sandlot_instance sandlot_own;

#define EACH_TABLE(table) for (sandlot_table *table = sandlot_own.tables; table < sandlot_own.tables + sandlot_own.table_count; table++)

// Releases a slot's episode, if it has one, and sets its state to zeros.
static inline void sandlot_vacate(sandlot_slot *slot) {
    if (slot->begun && sandlot_env.release) sandlot_env.release(&slot->episode);
    slot->begun = false;
    memset(slot->episode.state, 0, sandlot_env.state_size);
}

// Frees a list of lists that the host has passed. The generated function would leak the inner lists.
static inline void sandlot_free_lists(WORLD(list_list_u8_t) * lists) {
    for (size_t index = 0; index < lists->len; index++) WORLD(list_u8_free)(&lists->ptr[index]);
    if (lists->len > 0) free(lists->ptr);
}

#endif
