#include <sandlot.h>

static int32_t reach = 10;
static int32_t position;

static sandlot_spec spec(void) {
    return (sandlot_spec){
        .observation = {{.space = SANDLOT_FLOATS, .sizes = {1}}},
        .action = {{.space = SANDLOT_DISCRETE, .sizes = {2}}},
        .time_limit = 50,
    };
}

static void observe(sandlot_episode *episode) {
    float *observation = episode->observation[0];
    observation[0] = (float)position;
}

static void reset(sandlot_episode *episode) {
    int32_t side = sandlot_below(&episode->rng, 2) ? 1 : -1;
    position = side * (1 + (int32_t)sandlot_below(&episode->rng, reach));
    observe(episode);
}

static sandlot_step step(sandlot_episode *episode) {
    const int32_t *action = episode->action[0];
    position += action[0] == 1 ? 1 : -1;
    observe(episode);
    return (sandlot_step){.reward = -1, .terminated = position == 0};
}

const sandlot_environment sandlot_env = {
    .summary = "Walk home along a line. Each step costs 1",
    .options = {{.name = "reach", .help = "How far from home a walk may start.", .whole = &reach, .min = 1, .max = 1000}},
    .spec = spec,
    .reset = reset,
    .step = step,
};
