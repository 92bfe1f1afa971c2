// Write Sandlot environments in C: define `sandlot_env`, and the functions that it names.

#ifndef SANDLOT_H
#define SANDLOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SANDLOT_MAX_PARTS = 8, SANDLOT_MAX_METRICS = 16, SANDLOT_MAX_OPTIONS = 32, SANDLOT_MAX_SIZES = 32 };
enum { SANDLOT_MAX_GROUPS = 8, SANDLOT_MAX_AGENTS = 256 };

// An option is a variable, whose first value is its default. Set one of the four pointers.
typedef struct {
    const char *name;
    const char *help;
    int32_t *whole;
    double *number;
    bool *flag;
    const char **text;
    // The bounds of a number. There are none if both are 0, and a `min` above 0 may stand alone.
    double min, max;
    // Lets a `number` be put on a schedule.
    bool live;
    // The values that a `text` may have, ending with NULL.
    const char *const *choices;
} sandlot_option;

// A box holds `float`, `int32_t` or `uint8_t`, and the other spaces `int32_t`.
typedef enum {
    SANDLOT_FLOATS = 1,
    SANDLOT_INTEGERS,
    SANDLOT_BYTES,
    SANDLOT_DISCRETE,
    SANDLOT_MULTI_DISCRETE,
    SANDLOT_MULTI_BINARY,
} sandlot_space;

// A part of an observation or an action.
typedef struct {
    sandlot_space space;
    // A box's shape; the number of choices or of switches; or the size of each choice. It ends at the first 0.
    uint32_t sizes[SANDLOT_MAX_SIZES];
    // The bounds of all a box's values. There are none if both are 0, and a `low` above 0 may stand alone.
    double low, high;
    // The part's name. It may be left out if there is only one part.
    const char *name;
    // An action's part may be `masked`. An observation's part may be `critic_only`, which hides it from the policy.
    bool masked, critic_only;
    // A bound for each of a box's values, in place of `low` or `high`. These arrays must outlive `spec`.
    const double *lows, *highs;
    // A name for each entry of an observed box's last axis, ending with NULL. The array must outlive `spec`.
    const char *const *features;
} sandlot_part;

// The agents of a game that have the same spaces. Agents are numbered from 0, through the groups in order.
typedef struct {
    const char *name;
    // The number of agents in the group, and the team of each.
    uint32_t agents;
    uint32_t teams[SANDLOT_MAX_AGENTS];
    sandlot_part observation[SANDLOT_MAX_PARTS];
    sandlot_part action[SANDLOT_MAX_PARTS];
} sandlot_group;

// A level or a test case.
typedef struct {
    // The task's name, which must not change between runs.
    const char *id;
    // Holds the task out from training.
    bool test;
    // The score of the heuristic that is to be beaten. A baseline of 0 counts only if `has_baseline` is set.
    double baseline;
    bool has_baseline;
} sandlot_task;

// Each list ends at its first empty entry.
typedef struct {
    sandlot_part observation[SANDLOT_MAX_PARTS];
    sandlot_part action[SANDLOT_MAX_PARTS];
    // The steps after which an episode is truncated; 0 for never.
    uint32_t time_limit;
    const char *metrics[SANDLOT_MAX_METRICS];
    // A game of several agents has these in place of `observation` and `action`.
    sandlot_group groups[SANDLOT_MAX_GROUPS];
    // The tasks that an episode may play, if there are any. The array must outlive `spec`.
    const sandlot_task *tasks;
    uint32_t task_count;
    // Set this if a lower score on a task is better. The score is the metric `score`, or else the return.
    bool minimize;
    // The most environments that share an instance of the plugin, and so its globals; 0 for any number.
    uint32_t max_slots;
} sandlot_spec;

// Seeded random numbers.
typedef struct {
    uint64_t state;
} sandlot_rng;

// What a step leads to.
typedef struct {
    double reward;
    // The episode is over by its own rules: nothing more could be earned.
    bool terminated;
    // The episode is cut short: it could have gone on.
    bool truncated;
} sandlot_step;

// One environment, as `reset` and `step` see it. Each list has an entry for each part.
typedef struct {
    // This environment's own `state_size` bytes, which are zeros at `reset`.
    void *state;
    // All an episode's randomness must come from here.
    sandlot_rng rng;
    // In `step`: the action, which lies within its space.
    const void *action[SANDLOT_MAX_PARTS];
    // `reset` and `step` fill these in. A mask says whether each choice is allowed next, and starts as all true.
    void *observation[SANDLOT_MAX_PARTS];
    bool *mask[SANDLOT_MAX_PARTS];
    // The values of the spec's metrics, which are read when an episode ends.
    float metrics[SANDLOT_MAX_METRICS];
    // The seed that `rng` started from, for code that has a generator of its own.
    uint64_t seed;
    // The position of the episode's task in the spec's list; 0 if there are none.
    uint32_t task;
    // In a game's `step`: `actions[agent][part]`, which means nothing unless it is that agent's turn.
    const void *(*actions)[SANDLOT_MAX_PARTS];
    // In a game's `step`: what the step leads to for each agent, on its turn or not. They start with no reward and no end.
    sandlot_step *steps;
} sandlot_episode;

// The bytes of a saved episode. `sandlot_write` appends to them, and `sandlot_read` takes them in order.
typedef struct {
    // In `load`: the bytes that are left to read, and their number.
    uint8_t *bytes;
    size_t size;
    size_t capacity;
} sandlot_buffer;

// A picture. Shapes are drawn on it in the environment's own units, with y upwards.
typedef struct {
    uint32_t width, height;
    // Red, green and blue bytes for each pixel, row by row from the top.
    uint8_t *pixels;
    // The point at the top left, and the pixels in one unit.
    double left, top, scale;
} sandlot_canvas;

// A colour is 0xRRGGBB. These are the built-in environments' colours.
enum { SANDLOT_PAPER = 0xfaf8f2, SANDLOT_INK = 0x3c4048, SANDLOT_BLUE = 0x2e6ebe, SANDLOT_ORANGE = 0xe28030 };

typedef struct {
    const char *summary;
    const char *version;
    // Set this if episodes are meant not to depend on their seeds.
    bool deterministic;
    sandlot_option options[SANDLOT_MAX_OPTIONS];
    // The bytes of state that one environment needs. Use 0 for code that keeps its state in globals, which gets an
    // instance for each environment. Otherwise an instance runs many, which is faster, and runs resume in mid-episode.
    // The state is saved as it is. If it holds pointers, give `release`, `save` and `load`.
    size_t state_size;
    // Returns the spaces. It is called after the options have been set.
    sandlot_spec (*spec)(void);
    void (*reset)(sandlot_episode *episode);
    // In a game, the result is added to every agent's own entry of `episode->steps`.
    sandlot_step (*step)(sandlot_episode *episode);

    // The functions below are optional, except that a game needs `observe`.

    // Frees what `reset`, `step` or `load` has allocated. It is called once for each episode, before the next begins.
    void (*release)(sandlot_episode *episode);
    // Writes all of the episode's own state, and changes nothing. The SDK saves the other fields of `episode`.
    void (*save)(sandlot_episode *episode, sandlot_buffer *out);
    // Rebuilds an episode from what `save` wrote. It is called in place of `reset`, with a state of zeros.
    void (*load)(sandlot_episode *episode, sandlot_buffer *in);
    // Fills in `episode->observation` and `episode->mask` for an agent: on its turn, and when its episode ends. They
    // start as zeros and as all true. Outside a game the agent is 0, and `reset` and `step` may do this work instead.
    void (*observe)(sandlot_episode *episode, uint32_t agent);
    // In a game: whether an agent acts in the next step. Without this function all do, at once.
    bool (*has_turn)(sandlot_episode *episode, uint32_t agent);
    // Fills in `episode->metrics` when an episode ends. `step` may do this work instead.
    void (*measure)(sandlot_episode *episode);
    // Draws the episode as it is now on a canvas from `sandlot_blank`, for `sandlot eval --record`.
    sandlot_canvas (*render)(sandlot_episode *episode);
} sandlot_environment;

extern const sandlot_environment sandlot_env;

// 64 random bits.
uint64_t sandlot_bits(sandlot_rng *rng);

// A number from `low` up to, but not including, `high`.
double sandlot_uniform(sandlot_rng *rng, double low, double high);

// A standard normal number.
double sandlot_normal(sandlot_rng *rng);

// A whole number from 0 to `count` - 1.
uint32_t sandlot_below(sandlot_rng *rng, uint32_t count);

// In `save`: appends `size` bytes.
void sandlot_write(sandlot_buffer *out, const void *data, size_t size);

// In `load`: takes the next `size` bytes. It fails if there are not so many.
void sandlot_read(sandlot_buffer *in, void *data, size_t size);

// A blank picture, `width` pixels wide, of the rectangle between two corners. The SDK frees it after `render`.
sandlot_canvas sandlot_blank(uint32_t width, double left, double bottom, double right, double top);

// Fills the rectangle between two corners.
void sandlot_rectangle(sandlot_canvas *canvas, double x0, double y0, double x1, double y1, uint32_t colour);

// Fills a circle.
void sandlot_disc(sandlot_canvas *canvas, double x, double y, double radius, uint32_t colour);

// Draws a line with round ends.
void sandlot_line(sandlot_canvas *canvas, double x0, double y0, double x1, double y1, double thickness, uint32_t colour);

// Fills a polygon, whose corners are given in order around it, each as x and y.
void sandlot_polygon(sandlot_canvas *canvas, const double (*corners)[2], size_t count, uint32_t colour);

// For `spec` to return, if an option's value will not do. The user is shown the message and the option's line in the config.
sandlot_spec sandlot_refuse(const char *option, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Ends the call, and shows the user this message.
void sandlot_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

#ifdef __cplusplus
}
#endif

#endif
