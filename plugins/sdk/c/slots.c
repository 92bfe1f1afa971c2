// Runs the episodes of an instance behind the batched interface.

#include "slots.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pointers.h"

sandlot_instance sandlot_own;

// The episodes that the current step has ended, with a column for each metric.
static struct {
    size_t count, metric_count;
    char *names[SANDLOT_MAX_METRICS];
    float *metrics[SANDLOT_MAX_METRICS];
    // In a game, these flags are those of whole slots.
    uint8_t *terminated, *truncated;
} ended;

static bool is_game(void) { return sandlot_own.spec.groups[0].name; }

static void open_tables(void) {
    const sandlot_spec *spec = &sandlot_own.spec;
    EACH_GROUP(group, spec) {
        sandlot_table_open(&sandlot_own.tables[sandlot_own.table_count++], group, sandlot_own.agents, sandlot_own.count);
        sandlot_own.agents += group->agents;
    }
    if (is_game()) return;
    sandlot_group alone = {.agents = 1};
    memcpy(alone.observation, spec->observation, sizeof alone.observation);
    memcpy(alone.action, spec->action, sizeof alone.action);
    sandlot_table_open(sandlot_own.tables, &alone, 0, sandlot_own.count);
    sandlot_own.table_count = sandlot_own.agents = 1;
}

bool EXPORT(environment_open)(EXPORT(environment_json_t) * options, uint32_t count, sandlot_failure *failure) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!sandlot_configure(options, &sandlot_own.spec, failure)) return false;
    sandlot_own.count = count;
    sandlot_own.slots = sandlot_zeros(count, sizeof(sandlot_slot));
    open_tables();
    // Slots step one after another, so they share these two.
    void *actions = is_game() ? sandlot_zeros(sandlot_own.agents, sizeof(void *[SANDLOT_MAX_PARTS])) : NULL;
    sandlot_step *steps = is_game() ? (sandlot_step *)sandlot_fenced(sandlot_own.agents * sizeof(sandlot_step)) : NULL;
    for (size_t index = 0; index < count; index++) {
        sandlot_slot *slot = &sandlot_own.slots[index];
        slot->episode = (sandlot_episode){.state = sandlot_fenced(sandlot_env.state_size), .actions = actions, .steps = steps};
        slot->out = sandlot_zeros(sandlot_own.agents, sizeof(bool));
        if (!is_game()) sandlot_table_lend(sandlot_own.tables, index, &slot->episode);
    }
    ended.terminated = sandlot_zeros(count, 1);
    ended.truncated = sandlot_zeros(count, 1);
    for (size_t metric = 0; metric < SANDLOT_MAX_METRICS && sandlot_own.spec.metrics[metric]; metric++) {
        ended.names[metric] = sandlot_joined("metric.", sandlot_own.spec.metrics[metric], "");
        ended.metrics[metric] = sandlot_zeros(count, sizeof(float));
        ended.metric_count++;
    }
    if (sandlot_env.state_size > 0 && !sandlot_env.save && !sandlot_env.release) sandlot_watch_heap();
    return true;
}

// Has the plugin write what the `member`th agent of a group sees in a slot.
static void observe(sandlot_table *table, size_t index, size_t member) {
    sandlot_episode *episode = &sandlot_own.slots[index].episode;
    size_t row = index * table->agents + member;
    sandlot_table_clear(table, row, true);
    if (is_game()) sandlot_table_lend(table, row, episode);
    sandlot_env.observe(episode, table->first + member);
}

// Finds out which of a game's agents act in a slot's next step, and what they see.
static void offer_turns(size_t index) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    EACH_TABLE(table) {
        for (size_t member = 0; member < table->agents; member++) {
            size_t agent = table->first + member, row = index * table->agents + member;
            table->turns[row] = !slot->out[agent] && (!sandlot_env.has_turn || sandlot_env.has_turn(&slot->episode, agent));
            if (table->turns[row]) {
                observe(table, index, member);
            } else {
                sandlot_table_clear(table, row, false);
            }
        }
    }
}

static void begin(size_t index, const EXPORT(environment_start_t) * start) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    sandlot_episode *episode = &slot->episode;
    sandlot_vacate(slot);
    memset(episode->metrics, 0, sizeof episode->metrics);
    episode->seed = episode->rng.state = start->seed;
    episode->task = start->task.is_some ? start->task.val : 0;
    slot->steps = 0;
    if (!sandlot_env.observe) sandlot_table_clear(sandlot_own.tables, index, true);
    sandlot_env.reset(episode);
    slot->begun = true;
    if (is_game()) {
        memset(slot->out, false, sandlot_own.agents);
        offer_turns(index);
    } else if (sandlot_env.observe) {
        observe(sandlot_own.tables, index, 0);
    }
}

// Keeps the metrics of a slot's episode, and begins its next one.
static void end(size_t index) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    if (sandlot_env.measure) sandlot_env.measure(&slot->episode);
    for (size_t metric = 0; metric < ended.metric_count; metric++) ended.metrics[metric][ended.count] = slot->episode.metrics[metric];
    ended.count++;
    begin(index, &slot->upcoming);
}

static void deliver_rows(void) {
    const sandlot_episode *first = &sandlot_own.slots[0].episode;
    if (!sandlot_is_intact(first->state, sandlot_env.state_size)) sandlot_fail("it wrote past its state: is `.state_size` right?");
    if (is_game() && !sandlot_is_intact(first->steps, sandlot_own.agents * sizeof(sandlot_step))) {
        sandlot_fail("it wrote past the end of `steps`: the spec has %zu agents", sandlot_own.agents);
    }
    EACH_TABLE(table) sandlot_table_deliver_rows(table);
}

bool EXPORT(environment_reset)(EXPORT(environment_list_start_t) * starts, sandlot_failure *failure) {
    (void)failure;
    for (size_t index = 0; index < starts->len; index++) begin(starts->ptr[index].slot, &starts->ptr[index]);
    EXPORT(environment_list_start_free)(starts);
    deliver_rows();
    return true;
}

// Has the plugin take a slot's step, and applies the time limit.
static sandlot_step advance(sandlot_slot *slot) {
    sandlot_step step = sandlot_env.step(&slot->episode);
    step.truncated |= ++slot->steps == sandlot_own.spec.time_limit;
    return step;
}

// Writes what a step led to into a row. Returns whether that ends the row's episode.
static bool record(sandlot_table *table, size_t row, sandlot_step step) {
    table->rewards[row] = (float)step.reward;
    table->terminated[row] = step.terminated;
    table->truncated[row] = step.truncated;
    return step.terminated || step.truncated;
}

static void step_alone(size_t index, const WORLD(list_u8_t) * actions) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    sandlot_table *table = sandlot_own.tables;
    for (size_t part = 0; part < table->action_parts; part++) slot->episode.action[part] = actions[part].ptr + index * table->action_bytes[part];
    bool over = record(table, index, advance(slot));
    if (sandlot_env.observe) observe(table, index, 0);
    if (!over) return;
    sandlot_table_keep(table, index);
    end(index);
}

static void step_game(size_t index, const WORLD(list_u8_t) * actions) {
    sandlot_slot *slot = &sandlot_own.slots[index];
    EACH_TABLE(table) {
        for (size_t part = 0; part < table->action_parts; part++, actions++) {
            for (size_t member = 0; member < table->agents; member++) {
                slot->episode.actions[table->first + member][part] = actions->ptr + (index * table->agents + member) * table->action_bytes[part];
            }
        }
    }
    memset(slot->episode.steps, 0, sandlot_own.agents * sizeof(sandlot_step));
    sandlot_step all = advance(slot);
    bool over = true, cut = false;
    EACH_TABLE(table) {
        for (size_t member = 0; member < table->agents; member++) {
            size_t agent = table->first + member, row = index * table->agents + member;
            if (slot->out[agent]) continue;
            sandlot_step own = slot->episode.steps[agent];
            own = (sandlot_step){own.reward + all.reward, own.terminated || all.terminated, own.truncated || all.truncated};
            slot->out[agent] = record(table, row, own);
            over &= slot->out[agent];
            cut |= own.truncated;
            if (!slot->out[agent]) continue;
            observe(table, index, member);
            sandlot_table_keep(table, row);
        }
    }
    if (over) {
        (cut ? ended.truncated : ended.terminated)[index] = true;
        end(index);
    } else {
        offer_turns(index);
    }
}

static void deliver_endings(void) {
    for (size_t metric = 0; metric < ended.metric_count; metric++) sandlot_deliver(ended.names[metric], ended.metrics[metric], ended.count * sizeof(float));
    ended.count = 0;
    if (!is_game()) return;
    sandlot_deliver("terminated", ended.terminated, sandlot_own.count);
    sandlot_deliver("truncated", ended.truncated, sandlot_own.count);
    memset(ended.terminated, 0, sandlot_own.count);
    memset(ended.truncated, 0, sandlot_own.count);
}

bool EXPORT(environment_step)(WORLD(list_list_u8_t) * actions, EXPORT(environment_list_start_t) * upcoming,
                              WORLD(list_u32_t) * idle, sandlot_failure *failure) {
    (void)failure;
    for (size_t index = 0; index < upcoming->len; index++) sandlot_own.slots[upcoming->ptr[index].slot].upcoming = upcoming->ptr[index];
    for (size_t index = 0, rested = 0; index < sandlot_own.count; index++) {
        if (rested < idle->len && idle->ptr[rested] == index) {
            rested++;
        } else if (is_game()) {
            step_game(index, actions->ptr);
        } else {
            step_alone(index, actions->ptr);
        }
    }
    EACH_TABLE(table) sandlot_table_deliver_step(table);
    if (ended.count > 0) deliver_endings();
    deliver_rows();
    sandlot_free_lists(actions);
    EXPORT(environment_list_start_free)(upcoming);
    WORLD(list_u32_free)(idle);
    return true;
}

bool EXPORT(render_render)(uint32_t index, EXPORT(render_image_t) * image, sandlot_failure *failure) {
    if (!sandlot_env.render) {
        *failure = (sandlot_failure){0};
        WORLD(string_dup)(&failure->message, "it cannot be drawn: it has no `render`");
        return false;
    }
    sandlot_canvas canvas = sandlot_env.render(&sandlot_own.slots[index].episode);
    *image = (EXPORT(render_image_t)){canvas.width, canvas.height, {canvas.pixels, 3 * canvas.width * canvas.height}};
    return true;
}
