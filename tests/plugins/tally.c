// The game of tally.py.

#include <sandlot.h>

typedef struct {
    int32_t steps, total;
} tally;

static sandlot_spec spec(void) {
    return (sandlot_spec){
        .groups = {{.name = "runner", .agents = 2, .teams = {0, 1},
                    .observation = {{.space = SANDLOT_FLOATS, .sizes = {2}}},
                    .action = {{.space = SANDLOT_DISCRETE, .sizes = {3}, .masked = true}}},
                   {.name = "judge", .agents = 1, .teams = {1},
                    .observation = {{.space = SANDLOT_DISCRETE, .sizes = {8}}},
                    .action = {{.space = SANDLOT_FLOATS, .sizes = {1}, .high = 1}}}},
        .time_limit = 7,
        .metrics = {"total"},
    };
}

static void reset(sandlot_episode *episode) { (void)episode; }

static bool has_turn(sandlot_episode *episode, uint32_t agent) {
    const tally *own = episode->state;
    return agent == 2 ? own->steps % 3 == 0 : own->total >= 5 || own->steps % 2 == (int32_t)agent;
}

static void observe(sandlot_episode *episode, uint32_t agent) {
    const tally *own = episode->state;
    if (agent == 2) {
        *(int32_t *)episode->observation[0] = own->steps;
        return;
    }
    float *seen = episode->observation[0];
    seen[0] = (float)agent;
    seen[1] = (float)own->total;
    episode->mask[0][own->steps % 3] = false;
}

static sandlot_step step(sandlot_episode *episode) {
    tally *own = episode->state;
    int32_t choice = *(const int32_t *)episode->actions[own->total >= 5 ? 1 : own->steps % 2][0];
    float verdict = own->steps++ % 3 == 0 ? *(const float *)episode->actions[2][0] : 0;
    own->total += choice + (verdict > 0.5);
    episode->steps[0] = (sandlot_step){.reward = verdict, .terminated = own->total >= 5};
    episode->steps[1].reward = choice;
    episode->steps[2].reward = -1;
    return (sandlot_step){.terminated = own->total >= 11};
}

static void measure(sandlot_episode *episode) { episode->metrics[0] = (float)((tally *)episode->state)->total; }

const sandlot_environment sandlot_env = {
    .deterministic = true,
    .state_size = sizeof(tally),
    .spec = spec,
    .reset = reset,
    .step = step,
    .observe = observe,
    .has_turn = has_turn,
    .measure = measure,
};
