// What an environment's observations and actions look like.

#pragma once

#include <sandlot.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace sandlot {

namespace detail {

template <class T> constexpr sandlot_space box_of() {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, int32_t> || std::is_same_v<T, uint8_t>, "a space holds float, int32_t or uint8_t");
    return std::is_same_v<T, float> ? SANDLOT_FLOATS : std::is_same_v<T, int32_t> ? SANDLOT_INTEGERS : SANDLOT_BYTES;
}

}  // namespace detail

// A part of an observation or an action. Make one with `box`, `discrete`, `multi_discrete` or `multi_binary`.
struct Part {
    sandlot_space space;
    std::vector<int> sizes;
    std::vector<double> low = {-INFINITY}, high = {INFINITY};
    std::string name = {};
    bool is_masked = false, is_critic_only = false;
    std::vector<std::string> feature_names = {};

    // Each part needs a name if there are several.
    Part named(std::string own) && {
        name = std::move(own);
        return std::move(*this);
    }

    // Bounds all of a box's values.
    Part between(double lowest, double highest) && { return std::move(*this).each_between({lowest}, {highest}); }

    // Gives each of a box's values bounds of its own.
    Part each_between(std::vector<double> lows, std::vector<double> highs) && {
        low = std::move(lows);
        high = std::move(highs);
        return std::move(*this);
    }

    // For an action: each observation comes with a mask of the choices that are allowed.
    Part masked() && {
        is_masked = true;
        return std::move(*this);
    }

    // For an observation: hides the part from the policy.
    Part critic_only() && {
        is_critic_only = true;
        return std::move(*this);
    }

    // For an observed box: names each entry of its last axis.
    Part features(std::vector<std::string> names) && {
        feature_names = std::move(names);
        return std::move(*this);
    }

    // The kind of box that holds the same type of number.
    sandlot_space type() const { return space == SANDLOT_FLOATS || space == SANDLOT_BYTES ? space : SANDLOT_INTEGERS; }

    // How many numbers one value holds.
    size_t width() const {
        if (space == SANDLOT_DISCRETE || space == SANDLOT_MULTI_DISCRETE) return sizes.size();
        size_t product = 1;
        for (int size : sizes) product *= size;
        return product;
    }

    // The entries of its mask.
    size_t choices() const {
        size_t sum = 0;
        for (int size : sizes) sum += size;
        return sum;
    }
};

// An array of `float`, `int32_t` or `uint8_t`.
template <class T = float> Part box(std::vector<int> shape) { return {detail::box_of<T>(), std::move(shape)}; }

// One integer, from 0 to `n` - 1.
inline Part discrete(int n) { return {SANDLOT_DISCRETE, {n}}; }

// An integer for each of several choices.
inline Part multi_discrete(std::vector<int> sizes) { return {SANDLOT_MULTI_DISCRETE, std::move(sizes)}; }

// `n` switches.
inline Part multi_binary(int n) { return {SANDLOT_MULTI_BINARY, {n}}; }

// A level or a test case.
struct Task {
    // The task's name, which must not change between runs.
    std::string id;
    // Holds the task out from training.
    bool test = false;
    // The score of the heuristic that is to be beaten.
    std::optional<double> baseline = {};
};

struct Spec {
    std::vector<Part> observation = {}, action = {};
    // The steps after which an episode is truncated; 0 for never.
    int time_limit = 0;
    // The names of the numbers that each episode reports at its end.
    std::vector<std::string> metrics = {};
    std::vector<Task> tasks = {};
    // Set this if a lower score on a task is better. The score is the metric `score`, or else the return.
    bool minimize = false;
    // The most environments that share an instance of the plugin, and so its globals; 0 for any number.
    int max_slots = 0;
};

// The agents of a game that have the same spaces. Agents are numbered from 0, through the groups in order.
struct Group {
    std::string name;
    // The group has an agent for each entry, which is that agent's team.
    std::vector<int> teams;
    std::vector<Part> observation, action;
};

// The other fields are those of a `Spec`.
struct GameSpec {
    std::vector<Group> groups = {};
    int time_limit = 0;
    std::vector<std::string> metrics = {};
    int max_slots = 0;
};

}  // namespace sandlot
