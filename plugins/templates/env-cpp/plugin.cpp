#include <sandlot.hpp>

class Walk {
public:
    static sandlot::Description describe() {
        return {
            .summary = "Walk home along a line. Each step costs 1",
            .options = {sandlot::Option("reach", reach, "How far from home a walk may start.").between(1, 1000)},
        };
    }

    static sandlot::Spec spec() {
        return {.observation = {sandlot::box({1})}, .action = {sandlot::discrete(2)}, .time_limit = 50};
    }

    explicit Walk(sandlot::Start start) {
        sandlot::Rng rng = start.rng();
        int side = rng.chance(0.5) ? 1 : -1;
        position = side * (1 + rng.below(reach));
    }

    void observe(sandlot::Observation &observation) const { observation.put(position); }

    sandlot::Step step(sandlot::Action action) {
        position += action.choice() == 1 ? 1 : -1;
        return {.reward = -1, .terminated = position == 0};
    }

    void serialize(sandlot::Archive &archive) { archive(position); }

private:
    static inline int reach = 10;
    int position;
};

SANDLOT_EXPORT(Walk);
