// Saves and loads the slots' episodes.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pointers.h"
#include "slots.h"

#ifdef SANDLOT_CPP
#define CURE "give the class a `serialize`"
#else
#define CURE "give `sandlot_env` a `save` and a `load`"
#endif

void sandlot_write(sandlot_buffer *out, const void *data, size_t size) {
    if (size == 0) return;
    if (size > out->capacity - out->size) {
        out->capacity = out->size + (size > out->size ? size : out->size);
        if (!(out->bytes = realloc(out->bytes, out->capacity))) sandlot_fail("it is out of memory");
    }
    memcpy(out->bytes + out->size, data, size);
    out->size += size;
}

void sandlot_read(sandlot_buffer *in, void *data, size_t size) {
    if (size > in->size) sandlot_fail("loading reads %zu bytes where %zu are left: it must read just what saving wrote", size, in->size);
    if (size == 0) return;
    memcpy(data, in->bytes, size);
    in->bytes += size;
    in->size -= size;
}

static void write_field(sandlot_buffer *out, void *data, size_t size) { sandlot_write(out, data, size); }

// Passes all that the SDK keeps for a slot to `copy`, which writes it or reads it.
static void transfer(size_t index, sandlot_buffer *buffer, void (*copy)(sandlot_buffer *, void *, size_t)) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    copy(buffer, &slot->episode.rng, sizeof slot->episode.rng);
    copy(buffer, slot->episode.metrics, sizeof slot->episode.metrics);
    copy(buffer, &slot->steps, sizeof slot->steps);
    EACH_TABLE(table) {
        size_t row = index * table->agents;
        if (table->turn_name) copy(buffer, table->turns + row, table->agents);
        if (table->turn_name) copy(buffer, slot->out + table->first, table->agents);
        EACH_COLUMN(column, table) copy(buffer, column->rows + row * column->row_bytes, table->agents * column->row_bytes);
    }
    // What the first release saved ends here, and a run may go on from that with its plugin built anew.
    if (copy == sandlot_read && buffer->size == 0) return;
    copy(buffer, &slot->episode.seed, sizeof slot->episode.seed);
    copy(buffer, &slot->episode.task, sizeof slot->episode.task);
}

// Whether the episodes can be saved. A pointer would mean nothing in the instance that loads it, so a state that has one cannot.
static bool can_save(void) {
    static bool refused;
    if (sandlot_env.save) return true;
    if (sandlot_env.state_size == 0 || refused) return false;
    size_t offset;
    if (sandlot_env.release) {
        fputs("its state owns memory, so episodes will restart on resuming; to keep them, " CURE "\n", stderr);
    } else if (sandlot_find_pointer(&offset)) {
        fprintf(stderr, "its state holds a pointer at byte %zu, so episodes will restart on resuming; to keep them, " CURE "\n", offset);
    } else {
        return true;
    }
    refused = true;
    return false;
}

bool EXPORT(environment_state_save)(WORLD(list_list_u8_t) * states, sandlot_failure *failure) {
    (void)failure;
    states->len = can_save() ? sandlot_own.count : 0;
    states->ptr = states->len > 0 ? sandlot_zeros(states->len, sizeof *states->ptr) : NULL;
    for (size_t index = 0; index < states->len; index++) {
        sandlot_episode *episode = &sandlot_own.slots[index].episode;
        sandlot_buffer out = {0};
        if (!sandlot_env.save) sandlot_write(&out, episode->state, sandlot_env.state_size);
        transfer(index, &out, write_field);
        if (sandlot_env.save) sandlot_env.save(episode, &out);
        states->ptr[index] = (WORLD(list_u8_t)){out.bytes, out.size};
    }
    return true;
}

static void load(size_t index, sandlot_buffer saved) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    const uint8_t *raw = saved.bytes;
    size_t raw_size = sandlot_env.load ? 0 : sandlot_env.state_size;
    if (saved.size < raw_size) sandlot_fail("a saved state has the wrong size");
    sandlot_buffer in = saved = (sandlot_buffer){saved.bytes + raw_size, saved.size - raw_size, 0};
    sandlot_vacate(slot);
    transfer(index, &in, sandlot_read);
    if (sandlot_env.load) {
        // The plugin's bytes start a block of their own, so that it may cast them to any type.
        uint8_t *own = memcpy(sandlot_zeros(1, in.size), in.bytes, in.size);
        sandlot_env.load(&slot->episode, &(sandlot_buffer){own, in.size, in.size});
        free(own);
    } else {
        if (in.size > 0) sandlot_fail("a saved state has the wrong size");
        // A game may fill its global tables in its first `reset`.
        if (index == 0) sandlot_env.reset(&slot->episode);
        memcpy(slot->episode.state, raw, raw_size);
    }
    slot->begun = true;
    // The plugin may have drawn random numbers or written an observation, so the SDK's own fields are read again.
    in = saved;
    transfer(index, &in, sandlot_read);
}

bool EXPORT(environment_state_load)(WORLD(list_list_u8_t) * states, sandlot_failure *failure) {
    (void)failure;
    for (size_t index = 0; index < states->len; index++) load(index, (sandlot_buffer){states->ptr[index].ptr, states->ptr[index].len, 0});
    sandlot_free_lists(states);
    return true;
}
