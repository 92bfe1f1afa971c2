// The game of tally.py.

#include <sandlot.hpp>

using namespace sandlot;

struct Tally {
    int steps = 0, total = 0;

    static Description describe() { return {.deterministic = true}; }

    static GameSpec spec() {
        return {
            .groups = {{"runner", {0, 1}, {box({2})}, {discrete(3).masked()}}, {"judge", {1}, {discrete(8)}, {box({1}).between(0, 1)}}},
            .time_limit = 7,
            .metrics = {"total"},
        };
    }

    explicit Tally(Start) {}

    bool has_turn(int agent) const { return agent == 2 ? steps % 3 == 0 : total >= 5 || steps % 2 == agent; }

    void observe(int agent, Observation &observation) const {
        if (agent == 2) return observation.put(steps);
        observation.put(agent, total);
        observation.mask(steps % 3 != 0, steps % 3 != 1, steps % 3 != 2);
    }

    void step(Actions actions, std::span<Step> outcomes) {
        int choice = actions[total >= 5 ? 1 : steps % 2].choice();
        float verdict = steps++ % 3 == 0 ? actions[2].values()[0] : 0;
        total += choice + (verdict > 0.5);
        outcomes[0] = {.reward = verdict, .terminated = total >= 5};
        outcomes[1] = {.reward = double(choice), .terminated = total >= 11};
        outcomes[2] = {.reward = -1, .terminated = total >= 11};
    }

    std::vector<double> metrics() const { return {double(total)}; }
};

SANDLOT_EXPORT(Tally);
