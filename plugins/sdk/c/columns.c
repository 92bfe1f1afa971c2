#include "columns.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "documents.h"

static const uint64_t FENCE = 0x5a4d10755a4d1075;

void *sandlot_zeros(size_t items, size_t size) {
    void *memory = calloc(items ? items : 1, size ? size : 1);
    if (!memory) sandlot_fail("it is out of memory");
    return memory;
}

uint8_t *sandlot_fenced(size_t bytes) {
    uint8_t *memory = sandlot_zeros(1, bytes + sizeof FENCE);
    memcpy(memory + bytes, &FENCE, sizeof FENCE);
    return memory;
}

bool sandlot_is_intact(const void *fenced, size_t bytes) { return memcmp((const uint8_t *)fenced + bytes, &FENCE, sizeof FENCE) == 0; }

char *sandlot_joined(const char *first, const char *second, const char *third) {
    size_t size = strlen(first) + strlen(second) + strlen(third) + 1;
    char *all = sandlot_zeros(size, 1);
    snprintf(all, size, "%s%s%s", first, second, third);
    return all;
}

void sandlot_deliver(const char *name, void *data, size_t bytes) {
    sandlot_plugin_results_put(&(WORLD(string_t)){(uint8_t *)name, strlen(name)}, &(WORLD(list_u8_t)){data, bytes});
}

// The bytes in one value of a part, or the entries in its mask.
static size_t size_of(const sandlot_part *part, bool mask) {
    size_t product = 1, sum = 0, axes = 0;
    for (; axes < SANDLOT_MAX_SIZES && part->sizes[axes]; axes++) {
        product *= part->sizes[axes];
        sum += part->sizes[axes];
    }
    if (mask) return sum;
    if (part->space == SANDLOT_DISCRETE || part->space == SANDLOT_MULTI_DISCRETE) return 4 * axes;
    return part->space == SANDLOT_BYTES ? product : 4 * product;
}

static void add_column(sandlot_table *table, const char *prefix, const sandlot_part *parts, size_t part, bool is_mask) {
    size_t row_bytes = size_of(&parts[part], is_mask);
    table->columns[table->column_count++] = (sandlot_column){
        .name = sandlot_joined(prefix, is_mask ? "mask." : "obs.", parts[part].name),
        .final_name = sandlot_joined(prefix, is_mask ? "final_mask." : "final.", parts[part].name),
        .row_bytes = row_bytes,
        .rows = sandlot_fenced(table->rows * row_bytes),
        .finals = sandlot_zeros(table->rows, row_bytes),
        .is_mask = is_mask,
        .part = part,
    };
}

void sandlot_table_open(sandlot_table *table, const sandlot_group *group, size_t first, size_t slots) {
    const char *prefix = group->name ? sandlot_joined(group->name, "/", "") : "";
    size_t rows = slots * group->agents;
    *table = (sandlot_table){
        .first = first,
        .agents = group->agents,
        .rows = rows,
        .reward_name = sandlot_joined(prefix, "reward", ""),
        .terminated_name = sandlot_joined(prefix, "terminated", ""),
        .truncated_name = sandlot_joined(prefix, "truncated", ""),
        .turn_name = group->name ? sandlot_joined(prefix, "turn", "") : NULL,
        .rewards = sandlot_zeros(rows, sizeof(float)),
        .terminated = sandlot_zeros(rows, 1),
        .truncated = sandlot_zeros(rows, 1),
        .turns = sandlot_zeros(rows, 1),
    };
    for (size_t part = 0; part < SANDLOT_MAX_PARTS && group->observation[part].space; part++) {
        add_column(table, prefix, group->observation, part, false);
    }
    for (size_t part = 0; part < SANDLOT_MAX_PARTS && group->action[part].space; part++) {
        table->action_bytes[table->action_parts++] = size_of(&group->action[part], false);
        if (group->action[part].masked) add_column(table, prefix, group->action, part, true);
    }
}

void sandlot_table_lend(sandlot_table *table, size_t row, sandlot_episode *episode) {
    memset(episode->observation, 0, sizeof episode->observation);
    memset(episode->mask, 0, sizeof episode->mask);
    EACH_COLUMN(column, table) {
        uint8_t *own = column->rows + row * column->row_bytes;
        if (column->is_mask) {
            episode->mask[column->part] = (bool *)own;
        } else {
            episode->observation[column->part] = own;
        }
    }
}

void sandlot_table_deliver_step(sandlot_table *table) {
    sandlot_deliver(table->reward_name, table->rewards, table->rows * sizeof(float));
    memset(table->rewards, 0, table->rows * sizeof(float));
    if (table->ended == 0) return;
    sandlot_deliver(table->terminated_name, table->terminated, table->rows);
    sandlot_deliver(table->truncated_name, table->truncated, table->rows);
    EACH_COLUMN(column, table) sandlot_deliver(column->final_name, column->finals, table->ended * column->row_bytes);
    memset(table->terminated, 0, table->rows);
    memset(table->truncated, 0, table->rows);
    table->ended = 0;
}

void sandlot_table_deliver_rows(sandlot_table *table) {
    EACH_COLUMN(column, table) {
        size_t bytes = table->rows * column->row_bytes;
        if (!sandlot_is_intact(column->rows, bytes)) sandlot_fail("it wrote past the end of `%s`: are its size and type right?", column->name);
        sandlot_deliver(column->name, column->rows, bytes);
    }
    if (table->turn_name) sandlot_deliver(table->turn_name, table->turns, table->rows);
}
