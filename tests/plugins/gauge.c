// Uses all of the SDK, as gauge.py does its own.

#include <sandlot.h>
#include <stdio.h>
#include <string.h>

static int32_t length = 4;
static double pay = 1;
static const char *label = "plain";
static bool negate = false;
static const char *levels = "none";

static sandlot_spec spec(void) {
    static const double lows[] = {-99, -99, -99, -99}, highs[] = {99, 98, 97, 96};
    static const char *const features[] = {"one", "several", "switches", "dial", NULL};
    static const sandlot_task tasks[] = {{.id = "easy", .has_baseline = true}, {.id = "hard", .test = true}};
    bool has_tasks = strcmp(levels, "two") == 0;
    if (length == 13) return sandlot_refuse("length", "%d is unlucky", length);
    return (sandlot_spec){
        .observation = {{.name = "seen", .space = SANDLOT_FLOATS, .sizes = {4}, .lows = lows, .highs = highs, .features = features},
                        {.name = "picture", .space = SANDLOT_BYTES, .sizes = {2, 2, 1}},
                        {.name = "dice", .space = SANDLOT_DISCRETE, .sizes = {100}, .critic_only = true}},
        .action = {{.name = "one", .space = SANDLOT_DISCRETE, .sizes = {3}, .masked = true},
                   {.name = "several", .space = SANDLOT_MULTI_DISCRETE, .sizes = {2, 3}},
                   {.name = "switches", .space = SANDLOT_MULTI_BINARY, .sizes = {2}},
                   {.name = "dial", .space = SANDLOT_FLOATS, .sizes = {1}, .high = 1}},
        .time_limit = 6,
        .metrics = {"letters"},
        .tasks = tasks,
        .task_count = has_tasks ? 2 : 0,
        .minimize = has_tasks,
    };
}

static void show(sandlot_episode *episode) {
    int32_t steps = *(int32_t *)episode->state;
    memcpy(episode->observation[1], (uint8_t[]){(uint8_t)steps, 1, 2, 255}, 4);
    *(int32_t *)episode->observation[2] = (int32_t)sandlot_below(&episode->rng, 100);
    for (int choice = 0; choice < 3; choice++) episode->mask[0][choice] = choice != steps % 3;
    episode->metrics[0] = (float)strlen(label);
}

__attribute__((noinline)) static void stumble(void) {
    puts("about to stumble");
    sandlot_fail("missing");
}

static sandlot_step step(sandlot_episode *episode) {
    const int32_t *one = episode->action[0], *several = episode->action[1], *switches = episode->action[2];
    int32_t *steps = episode->state;
    float seen[] = {(float)*one, (float)several[1], (float)(switches[0] + switches[1]), *(const float *)episode->action[3]};
    ++*steps;
    memcpy(episode->observation[0], seen, sizeof seen);
    if (strcmp(label, "raise") == 0) stumble();
    show(episode);
    return (sandlot_step){.reward = episode->task + (negate ? -pay : pay), .terminated = *steps == length};
}

static sandlot_canvas render(sandlot_episode *episode) {
    int32_t steps = *(int32_t *)episode->state;
    sandlot_canvas canvas = sandlot_blank(24, -1, 0, 5, 4);
    sandlot_rectangle(&canvas, -2, 0, steps, 1, SANDLOT_INK);
    sandlot_disc(&canvas, steps, 3, 1.1, SANDLOT_BLUE);
    sandlot_line(&canvas, 0, 1, 4, steps, 0.6, SANDLOT_ORANGE);
    sandlot_polygon(&canvas, (const double[][2]){{-1, 4}, {1, 3}, {0, 1.4}}, 3, SANDLOT_INK);
    return canvas;
}

const sandlot_environment sandlot_env = {
    .summary = "Shows what it was \"given\"",
    .options = {{.name = "length", .help = "The steps in an episode.", .whole = &length, .min = 1, .max = 1000},
                {.name = "pay", .number = &pay, .live = true},
                {.name = "label", .text = &label},
                {.name = "negate", .flag = &negate},
                {.name = "levels", .text = &levels, .choices = (const char *const[]){"none", "two", NULL}}},
    .state_size = sizeof(int32_t),
    .spec = spec,
    .reset = show,
    .step = step,
    .render = render,
};
