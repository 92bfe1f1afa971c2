// The JSON that passes between the host and an environment: its description, its options and its spec.

#include "documents.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EACH_OPTION(option) \
    for (const sandlot_option *option = sandlot_env.options; option < sandlot_env.options + SANDLOT_MAX_OPTIONS && option->name; option++)

void sandlot_fail(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    WORLD(string_t) message = {(uint8_t *)text, strlen(text)};
    sandlot_plugin_host_abort(&message);
    __builtin_trap();
}

// What `sandlot_refuse` was told. The message's pointer is NULL until then.
static sandlot_failure refusal;

sandlot_spec sandlot_refuse(const char *option, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    WORLD(string_dup)(&refusal.message, text);
    WORLD(string_dup)(&refusal.option.val, option);
    refusal.option.is_some = true;
    return (sandlot_spec){0};
}

static void write_text(FILE *out, const char *before, const char *text) {
    fprintf(out, "%s\"", before);
    for (const unsigned char *at = (const unsigned char *)(text ? text : ""); *at; at++) {
        fprintf(out, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    }
    fputc('"', out);
}

static void write_bound(FILE *out, const char *before, double bound, bool given) {
    fputs(before, out);
    if (given && isfinite(bound)) {
        fprintf(out, "%.17g", bound);
    } else {
        fputs("null", out);
    }
}

// Writes a list of strings that ends with NULL, if there is one.
static void write_texts(FILE *out, const char *key, const char *const *texts) {
    if (!texts) return;
    fprintf(out, ",\"%s\":[", key);
    for (const char *const *text = texts; *text; text++) write_text(out, text == texts ? "" : ",", *text);
    fputc(']', out);
}

static const char *truth(bool value) { return value ? "true" : "false"; }

static void write_option(FILE *out, const sandlot_option *option) {
    write_text(out, "{\"name\":", option->name);
    write_text(out, ",\"help\":", option->help);
    if (option->whole) {
        fprintf(out, ",\"type\":\"int\",\"default\":%d", *option->whole);
    } else if (option->number) {
        write_bound(out, ",\"type\":\"float\",\"default\":", *option->number, true);
    } else if (option->flag) {
        fprintf(out, ",\"type\":\"bool\",\"default\":%s", truth(*option->flag));
    } else if (option->text) {
        write_text(out, ",\"type\":\"string\",\"default\":", *option->text);
        write_texts(out, "choices", option->choices);
    } else {
        sandlot_fail("the option `%s` points to no variable", option->name);
    }
    bool bounded = option->min != 0 || option->max != 0, capped = option->max != 0 || option->min < 0;
    double widest = option->whole ? INT32_MAX : INFINITY;
    write_bound(out, ",\"min\":", bounded ? fmax(option->min, -widest) : -widest, true);
    write_bound(out, ",\"max\":", capped ? fmin(option->max, widest) : widest, true);
    fprintf(out, ",\"live\":%s}", truth(option->live));
}

void EXPORT(plugin_describe)(WORLD(string_t) * description) {
    FILE *out = open_memstream((char **)&description->ptr, &description->len);
    write_text(out, "{\"format\":1,\"kind\":\"environment\",\"name\":", SANDLOT_NAME);
    write_text(out, ",\"version\":", sandlot_env.version ? sandlot_env.version : "0.1.0");
    write_text(out, ",\"summary\":", sandlot_env.summary);
    fprintf(out, ",\"abilities\":[%s],\"options\":[", sandlot_env.deterministic ? "\"deterministic\"" : "");
    EACH_OPTION(option) {
        fputs(option == sandlot_env.options ? "" : ",", out);
        write_option(out, option);
    }
    fputs("]}", out);
    fclose(out);
}

// Unescapes the string that starts at a quote, in place, and moves past it. The host escapes only ASCII.
static char *read_text(char **at) {
    char *text = ++*at, *end = text;
    for (; **at != '"'; ++*at) {
        char c = **at;
        if (c == '\\') {
            static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
            const char *letter = strchr(letters, c = *++*at);
            if (letter) c = controls[letter - letters];
            if (c == 'u') {
                char digits[5] = {0};
                c = (char)strtol(memcpy(digits, *at + 1, 4), NULL, 16);
                *at += 4;
            }
        }
        *end++ = c;
    }
    *end = 0;
    ++*at;
    return text;
}

// Gives a lone part its usual name.
static void name_parts(sandlot_part *observation, sandlot_part *action) {
    if (!observation[0].name) observation[0].name = "obs";
    if (!action[0].name) action[0].name = "action";
}

static void check_groups(const sandlot_spec *spec) {
    if (spec->observation[0].space || spec->action[0].space) sandlot_fail("a spec with `groups` must leave `observation` and `action` to them");
    if (!sandlot_env.observe) sandlot_fail("a game's `sandlot_env` needs `observe`");
    EACH_GROUP(group, spec) {
        if (group->agents < 1 || group->agents > SANDLOT_MAX_AGENTS) {
            sandlot_fail("the group `%s` has %u `agents`, and needs 1 to %d", group->name, group->agents, SANDLOT_MAX_AGENTS);
        }
    }
}

bool sandlot_configure(const WORLD(string_t) * options, sandlot_spec *spec, sandlot_failure *failure) {
    // The copy is never freed, since text options point into it. The JSON is a flat object.
    char *at = strndup((const char *)options->ptr, options->len);
    while ((at = strchr(at, '"'))) {
        const char *name = read_text(&at);
        at += strspn(at, ": ");
        const char *value = *at == '"' ? read_text(&at) : at;
        EACH_OPTION(option) {
            if (strcmp(option->name, name) != 0) continue;
            if (option->whole) *option->whole = (int32_t)strtol(value, NULL, 10);
            if (option->number) *option->number = strtod(value, NULL);
            if (option->flag) *option->flag = *value == 't';
            if (option->text) *option->text = value;
        }
    }
    if (!sandlot_env.spec || !sandlot_env.reset || !sandlot_env.step) sandlot_fail("`sandlot_env` needs `spec`, `reset` and `step`");
    if (!sandlot_env.save != !sandlot_env.load) sandlot_fail("`sandlot_env` needs both `save` and `load`, or neither");
    *spec = sandlot_env.spec();
    if (refusal.message.ptr) {
        *failure = refusal;
        refusal = (sandlot_failure){0};
        return false;
    }
    if (!spec->groups[0].name && spec->groups[0].agents) sandlot_fail("each of the spec's `groups` needs a `name`");
    if (spec->groups[0].name) check_groups(spec);
    if (!spec->groups[0].name && sandlot_env.has_turn) sandlot_fail("`has_turn` is for a game, and the spec has no `groups`");
    name_parts(spec->observation, spec->action);
    for (size_t group = 0; group < SANDLOT_MAX_GROUPS; group++) name_parts(spec->groups[group].observation, spec->groups[group].action);
    return true;
}

void EXPORT(live_set)(WORLD(string_t) * name, double value) {
    EACH_OPTION(option) {
        bool named = strlen(option->name) == name->len && memcmp(option->name, name->ptr, name->len) == 0;
        if (named && option->number) *option->number = value;
    }
    WORLD(string_free)(name);
}

// Writes a bound for each of a box's values if `each` has them, and else the one for all.
static void write_bounds(FILE *out, const char *key, const sandlot_part *part, const double *each, double all, bool given) {
    fprintf(out, ",\"%s\":[", key);
    size_t values = 1;
    for (int axis = 0; axis < SANDLOT_MAX_SIZES && part->sizes[axis]; axis++) values *= part->sizes[axis];
    for (size_t index = 0; each && index < values; index++) write_bound(out, index ? "," : "", each[index], true);
    if (!each) write_bound(out, "", all, given);
    fputc(']', out);
}

static void write_space(FILE *out, const sandlot_part *part) {
    if (part->space == SANDLOT_DISCRETE || part->space == SANDLOT_MULTI_BINARY) {
        fprintf(out, "{\"type\":\"%s\",\"n\":%u}", part->space == SANDLOT_DISCRETE ? "discrete" : "multi-binary", part->sizes[0]);
        return;
    }
    if (part->space == SANDLOT_MULTI_DISCRETE) {
        fputs("{\"type\":\"multi-discrete\",\"sizes\":[", out);
    } else {
        bool bounded = part->low != 0 || part->high != 0;
        write_text(out, "{\"type\":\"box\",\"dtype\":", part->space == SANDLOT_FLOATS ? "f32" : part->space == SANDLOT_BYTES ? "u8" : "i32");
        write_bounds(out, "low", part, part->lows, part->low, bounded);
        write_bounds(out, "high", part, part->highs, part->high, part->high != 0 || part->low < 0);
        fputs(",\"shape\":[", out);
    }
    for (int axis = 0; axis < SANDLOT_MAX_SIZES && part->sizes[axis]; axis++) fprintf(out, axis ? ",%u" : "%u", part->sizes[axis]);
    fputs("]}", out);
}

static void write_parts(FILE *out, const char *key, const sandlot_part *parts) {
    fprintf(out, ",\"%s\":[", key);
    for (const sandlot_part *part = parts; part < parts + SANDLOT_MAX_PARTS && part->space; part++) {
        write_text(out, part == parts ? "{\"name\":" : ",{\"name\":", part->name);
        fprintf(out, ",\"masked\":%s,\"critic_only\":%s,\"space\":", truth(part->masked), truth(part->critic_only));
        write_space(out, part);
        write_texts(out, "features", part->features);
        fputc('}', out);
    }
    fputc(']', out);
}

static void write_groups(FILE *out, const sandlot_spec *spec) {
    fputs(",\"groups\":[", out);
    EACH_GROUP(group, spec) {
        write_text(out, group == spec->groups ? "{\"name\":" : ",{\"name\":", group->name);
        write_parts(out, "observation", group->observation);
        write_parts(out, "action", group->action);
        for (size_t agent = 0; agent < group->agents; agent++) fprintf(out, agent ? ",%u" : ",\"teams\":[%u", group->teams[agent]);
        fputs("]}", out);
    }
    fputc(']', out);
}

static void write_tasks(FILE *out, const sandlot_spec *spec) {
    fprintf(out, ",\"goal\":\"%s\",\"tasks\":[", spec->minimize ? "min" : "max");
    for (const sandlot_task *task = spec->tasks; task < spec->tasks + spec->task_count; task++) {
        write_text(out, task == spec->tasks ? "{\"id\":" : ",{\"id\":", task->id);
        write_bound(out, ",\"baseline\":", task->baseline, task->has_baseline || task->baseline != 0);
        fprintf(out, ",\"split\":\"%s\"}", task->test ? "test" : "train");
    }
    fputc(']', out);
}

bool EXPORT(environment_spec)(EXPORT(environment_json_t) * options, EXPORT(environment_json_t) * json, sandlot_failure *failure) {
    static sandlot_spec spec;
    if (!sandlot_configure(options, &spec, failure)) return false;
    uint32_t max_slots = sandlot_env.state_size == 0 ? 1 : spec.max_slots;
    FILE *out = open_memstream((char **)&json->ptr, &json->len);
    write_bound(out, "{\"format\":1,\"time_limit\":", spec.time_limit, spec.time_limit > 0);
    write_bound(out, ",\"max_slots\":", max_slots, max_slots > 0);
    if (spec.groups[0].name) {
        write_groups(out, &spec);
    } else {
        write_parts(out, "observation", spec.observation);
        write_parts(out, "action", spec.action);
    }
    if (spec.task_count > 0) write_tasks(out, &spec);
    fputs(",\"metrics\":[", out);
    for (int index = 0; index < SANDLOT_MAX_METRICS && spec.metrics[index]; index++) write_text(out, index ? "," : "", spec.metrics[index]);
    fputs("]}", out);
    fclose(out);
    return true;
}
