// Presents a class to the C SDK, which runs its episodes.

#pragma once

#include <sandlot.h>

#include <algorithm>
#include <iterator>
#include <list>
#include <new>
#include <type_traits>

#include "archive.hpp"
#include "canvas.hpp"
#include "episode.hpp"
#include "options.hpp"
#include "spec.hpp"

namespace sandlot::detail {

inline void check_count(size_t count, size_t most, const char *what) {
    if (count > most) sandlot_fail("it has %zu %s, and there is room for %zu", count, what, most);
}

// A spec, and all that the C SDK's form of it points to.
class HeldSpec {
public:
    // The group of each agent. An environment that is no game has one agent.
    std::vector<const Group *> agents;

    sandlot_spec hold(Spec spec) {
        sandlot_spec plain = hold_common({{{"", {0}, spec.observation, spec.action}}, spec.time_limit, spec.metrics, spec.max_slots});
        lend(whole.groups[0], plain.observation, plain.action);
        tasks = std::move(spec.tasks);
        plain_tasks.clear();
        for (const Task &task : tasks) plain_tasks.push_back({task.id.c_str(), task.test, task.baseline.value_or(0), task.baseline.has_value()});
        plain.tasks = plain_tasks.data();
        plain.task_count = plain_tasks.size();
        plain.minimize = spec.minimize;
        return plain;
    }

    sandlot_spec hold(GameSpec spec) {
        sandlot_spec plain = hold_common(std::move(spec));
        check_count(whole.groups.size(), SANDLOT_MAX_GROUPS, "groups");
        sandlot_group *next = plain.groups;
        for (Group &group : whole.groups) {
            check_count(group.teams.size(), SANDLOT_MAX_AGENTS, "agents in a group");
            next->name = group.name.c_str();
            next->agents = group.teams.size();
            std::copy(group.teams.begin(), group.teams.end(), next->teams);
            lend(group, next->observation, next->action);
            next++;
        }
        return plain;
    }

    size_t metric_count() const { return whole.metrics.size(); }

private:
    sandlot_spec hold_common(GameSpec spec) {
        whole = std::move(spec);
        agents.clear();
        for (const Group &group : whole.groups) agents.insert(agents.end(), group.teams.size(), &group);
        sandlot_spec plain{};
        plain.time_limit = std::max(whole.time_limit, 0);
        plain.max_slots = std::max(whole.max_slots, 0);
        check_count(whole.metrics.size(), SANDLOT_MAX_METRICS, "metrics");
        for (size_t index = 0; index < whole.metrics.size(); index++) plain.metrics[index] = whole.metrics[index].c_str();
        return plain;
    }

    void lend(Group &group, sandlot_part *observation, sandlot_part *action) {
        check_count(std::max(group.observation.size(), group.action.size()), SANDLOT_MAX_PARTS, "parts");
        for (Part &part : group.observation) *observation++ = lend(part, "obs");
        for (Part &part : group.action) *action++ = lend(part, "action");
    }

    sandlot_part lend(Part &part, const char *usual_name) {
        if (part.name.empty()) part.name = usual_name;
        sandlot_part plain{.space = part.space, .name = part.name.c_str(), .masked = part.is_masked, .critic_only = part.is_critic_only};
        check_count(part.sizes.size(), SANDLOT_MAX_SIZES, "sizes in a part");
        for (size_t axis = 0; axis < part.sizes.size(); axis++) {
            if (part.sizes[axis] < 1) sandlot_fail("the part `%s` has a size of %d", plain.name, part.sizes[axis]);
            plain.sizes[axis] = part.sizes[axis];
        }
        if (part.low.size() == 1 && part.high.size() == 1) {
            plain.low = part.low[0];
            plain.high = part.high[0];
        } else if (part.low.size() == part.width() && part.high.size() == part.width()) {
            plain.lows = part.low.data();
            plain.highs = part.high.data();
        } else {
            sandlot_fail("the part `%s` needs a low and a high bound for each of its %zu values", plain.name, part.width());
        }
        if (part.feature_names.empty()) return plain;
        std::vector<const char *> &names = features.emplace_back();
        for (const std::string &name : part.feature_names) names.push_back(name.c_str());
        names.push_back(nullptr);
        plain.features = names.data();
        return plain;
    }

    GameSpec whole;
    std::vector<Task> tasks;
    std::vector<sandlot_task> plain_tasks;
    std::list<std::vector<const char *>> features;
};

// The optional members' names. In a class that also derives from the author's, a name is ambiguous if that has it too.
struct OptionalNames {
    int describe, metrics, render, serialize;
};
template <class Own> struct Beside : Own, OptionalNames {};

// Stops the build if a class has a member of an optional method's name, which the SDK cannot use and so would ignore.
#define SANDLOT_REFUSE_UNUSABLE(name, is_usable)                                                                            \
    if constexpr (!std::is_final_v<Own>) {                                                                                  \
        static_assert((is_usable) || requires { &Beside<Own>::name; },                                                      \
                      "the SDK cannot call `" #name "`: make it public and give it no overloads, or else rename it");       \
    }

// The functions of `sandlot_environment` for a class, whose object lives in `episode->state`.
template <class Own> class Exported {
    static constexpr bool is_game = std::is_same_v<decltype(Own::spec()), GameSpec>;
    static_assert(is_game || std::is_same_v<decltype(Own::spec()), Spec>, "`spec` must return a sandlot::Spec or a sandlot::GameSpec");
    static_assert(std::is_constructible_v<Own, Start>, "the class needs a public constructor that takes a sandlot::Start");
    static constexpr bool has_turns = requires(Own &object) { object.has_turn(0); };
    static_assert(has_turns || !is_game, "a game needs a public `bool has_turn(int agent) const`; if all agents act at once, it returns true");
    static constexpr bool has_serialize = requires { &Own::serialize; } || requires(Own &object, Archive &archive) { object.serialize(archive); };
    static_assert(alignof(Own) <= 16, "the class may be aligned to at most 16 bytes");

    static Description &description() {
        static Description kept;
        return kept;
    }

    // The SDK first uses this in `spec`, when every global has been constructed.
    static inline HeldSpec held;

    static Own &own(sandlot_episode *episode) { return *std::launder(static_cast<Own *>(episode->state)); }

    static sandlot_spec spec() {
        for (Option &option : description().options) option.receive();
        return held.hold(Own::spec());
    }

    static void reset(sandlot_episode *episode) { new (episode->state) Own(Start{episode->seed, static_cast<int>(episode->task)}); }

    static sandlot_step step(sandlot_episode *episode) {
        if constexpr (is_game) {
            own(episode).step(Actions(*episode, held.agents), std::span<Step>(episode->steps, held.agents.size()));
            return {};
        } else {
            return own(episode).step(Action(episode->action, *held.agents[0]));
        }
    }

    static void observe(sandlot_episode *episode, uint32_t agent) {
        Observation observation(*episode, *held.agents[agent]);
        if constexpr (is_game) {
            own(episode).observe(static_cast<int>(agent), observation);
        } else {
            own(episode).observe(observation);
        }
        observation.finish();
    }

    static void measure(sandlot_episode *episode) {
        size_t count = 0;
        if constexpr (requires { &Own::metrics; }) {
            for (double value : own(episode).metrics()) {
                if (count < SANDLOT_MAX_METRICS) episode->metrics[count] = static_cast<float>(value);
                count++;
            }
        }
        if (count != held.metric_count()) sandlot_fail("`metrics` gives %zu values, where the spec names %zu", count, held.metric_count());
    }

    static void serialize(sandlot_episode *episode, sandlot_buffer *buffer, bool loading) {
        if (loading) reset(episode);
        Archive archive(*buffer, loading);
        own(episode).serialize(archive);
    }

public:
    static sandlot_environment environment() {
        SANDLOT_REFUSE_UNUSABLE(describe, requires { &Own::describe; })
        SANDLOT_REFUSE_UNUSABLE(metrics, requires { &Own::metrics; })
        SANDLOT_REFUSE_UNUSABLE(render, requires { &Own::render; })
        SANDLOT_REFUSE_UNUSABLE(serialize, has_serialize)
        if constexpr (requires { &Own::describe; }) description() = Own::describe();
        auto &[summary, version, deterministic, options] = description();
        sandlot_environment plain{.summary = summary, .version = version, .deterministic = deterministic, .state_size = sizeof(Own),
                                  .spec = spec, .reset = reset, .step = step, .observe = observe, .measure = measure};
        check_count(options.size(), SANDLOT_MAX_OPTIONS, "options");
        for (size_t index = 0; index < options.size(); index++) plain.options[index] = options[index].lend();
        if constexpr (!std::is_trivially_copyable_v<Own>) plain.release = [](sandlot_episode *episode) { own(episode).~Own(); };
        if constexpr (has_serialize) {
            plain.save = [](sandlot_episode *episode, sandlot_buffer *out) { serialize(episode, out, false); };
            plain.load = [](sandlot_episode *episode, sandlot_buffer *in) { serialize(episode, in, true); };
        }
        if constexpr (has_turns) {
            plain.has_turn = [](sandlot_episode *episode, uint32_t agent) -> bool { return own(episode).has_turn(static_cast<int>(agent)); };
        }
        if constexpr (requires { &Own::render; }) plain.render = [](sandlot_episode *episode) { return own(episode).render().release(); };
        return plain;
    }
};

#undef SANDLOT_REFUSE_UNUSABLE

}  // namespace sandlot::detail
