// What an episode is given, and what it gives back.

#pragma once

#include <sandlot.h>

#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <vector>

#include "spec.hpp"

namespace sandlot {

// Seeded random numbers. `std::shuffle` and the distributions of <random> take it as their generator.
class Rng {
public:
    using result_type = uint64_t;

    explicit Rng(uint64_t seed) : plain{seed} {}

    // A number from `low` up to, but not including, `high`.
    double uniform(double low = 0, double high = 1) { return sandlot_uniform(&plain, low, high); }
    // A standard normal number.
    double normal() { return sandlot_normal(&plain); }
    // A whole number from 0 to `count` - 1.
    int below(int count) { return static_cast<int>(sandlot_below(&plain, count)); }
    // True with this probability.
    bool chance(double probability) { return uniform() < probability; }

    uint64_t operator()() { return sandlot_bits(&plain); }
    static constexpr uint64_t min() { return 0; }
    static constexpr uint64_t max() { return UINT64_MAX; }

private:
    sandlot_rng plain;
};

// How an episode begins.
struct Start {
    uint64_t seed;
    // The position of its task in the spec's list; 0 if there are none.
    int task;

    // A generator for the episode. Keep it in a member, if steps are random too.
    Rng rng() const { return Rng(seed); }
};

// What a step leads to: its `reward`, and whether the episode is `terminated` or `truncated`.
using Step = sandlot_step;

// Takes an observation's parts, and the masks of the next action, each in the order of the spec.
class Observation {
public:
    Observation(sandlot_episode &episode, const Group &spaces) : episode(episode), spaces(spaces) {}
    Observation(const Observation &) = delete;

    // Writes the next part, from numbers and from containers of them, which may be nested: `put(x, y, cells)`.
    template <class... Values> void put(const Values &...values) {
        if (parts == spaces.observation.size()) sandlot_fail("`observe` puts more parts than the spec's %zu", parts);
        const Part &part = spaces.observation[parts];
        void *row = episode.observation[parts++];
        if (part.type() == SANDLOT_FLOATS) {
            fill(static_cast<float *>(row), part.width(), "observation", part, values...);
        } else if (part.type() == SANDLOT_BYTES) {
            fill(static_cast<uint8_t *>(row), part.width(), "observation", part, values...);
        } else {
            fill(static_cast<int32_t *>(row), part.width(), "observation", part, values...);
        }
    }

    // Writes the mask of the next masked part of the action: whether each choice is allowed.
    template <class... Values> void mask(const Values &...allowed) {
        if (!seek_mask()) sandlot_fail("`observe` gives more masks than the action has masked parts");
        const Part &part = spaces.action[masks];
        fill(episode.mask[masks++], part.choices(), "mask", part, allowed...);
    }

    // For the SDK: fails unless every part and mask has been written.
    void finish() {
        if (parts < spaces.observation.size()) sandlot_fail("`observe` does not put `%s`", spaces.observation[parts].name.c_str());
        if (seek_mask()) sandlot_fail("`observe` gives no mask for `%s`", spaces.action[masks].name.c_str());
    }

private:
    bool seek_mask() {
        while (masks < spaces.action.size() && !spaces.action[masks].is_masked) masks++;
        return masks < spaces.action.size();
    }

    template <class Value, class Take> static void flatten(const Value &value, Take &take) {
        if constexpr (requires { std::begin(value); }) {
            for (const auto &inner : value) flatten(inner, take);
        } else {
            take(static_cast<double>(value));
        }
    }

    template <class T, class... Values> static void fill(T *row, size_t width, const char *what, const Part &part, const Values &...values) {
        size_t count = 0;
        auto take = [&](double value) {
            if constexpr (std::is_same_v<T, uint8_t> || std::is_same_v<T, int32_t>) {
                bool fits = value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max() && value == std::trunc(value);
                if (!fits) sandlot_fail("the observation `%s` cannot hold %g", part.name.c_str(), value);
            }
            if (count < width) row[count] = static_cast<T>(value);
            count++;
        };
        (flatten(values, take), ...);
        if (count != width) sandlot_fail("the %s `%s` has %zu values, where its space has %zu", what, part.name.c_str(), count, width);
    }

    sandlot_episode &episode;
    const Group &spaces;
    size_t parts = 0, masks = 0;
};

// One agent's action. Its methods read the first part, or the one that `part` has chosen.
class Action {
public:
    Action(const void *const *rows, const Group &spaces, size_t index = 0) : rows(rows), spaces(&spaces), index(index) {}

    // The part at this position in the spec.
    Action part(size_t position) const {
        if (position >= spaces->action.size()) sandlot_fail("the action has no part %zu", position);
        return {rows, *spaces, position};
    }

    // The choice in a discrete space.
    int choice() const { return values<int32_t>()[0]; }

    // The values, in the space's type: that of a box, or else `int32_t`.
    template <class T = float> std::span<const T> values() const {
        const Part &own = spaces->action[index];
        if (own.type() != detail::box_of<T>()) {
            const char *type = own.type() == SANDLOT_FLOATS ? "float" : own.type() == SANDLOT_BYTES ? "uint8_t" : "int32_t";
            sandlot_fail("the action `%s` must be read with `values<%s>()`", own.name.c_str(), type);
        }
        return {static_cast<const T *>(rows[index]), own.width()};
    }

private:
    const void *const *rows;
    const Group *spaces;
    size_t index;
};

// The actions of one step of a game.
class Actions {
public:
    Actions(const sandlot_episode &episode, const std::vector<const Group *> &groups) : episode(episode), groups(groups) {}

    // An agent's action. It means nothing unless it is that agent's turn.
    Action operator[](size_t agent) const {
        if (agent >= groups.size()) sandlot_fail("there is no agent %zu", agent);
        return {episode.actions[agent], *groups[agent]};
    }

private:
    const sandlot_episode &episode;
    const std::vector<const Group *> &groups;
};

}  // namespace sandlot
