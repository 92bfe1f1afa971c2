// Uses all of the SDK, as gauge.py does its own.

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <map>
#include <optional>
#include <queue>
#include <sandlot.hpp>
#include <set>
#include <valarray>

using namespace sandlot;

static int length = 4;
static double pay = 1;
static std::string label = "plain", levels = "none";
static bool negate = false;

// The steps so far, in each kind of container that an archive takes.
struct Diary {
    std::vector<bool> flags;
    std::deque<std::pair<int, std::string>> entries;
    std::map<std::string, std::set<int>> index;
    std::optional<std::tuple<int, std::string>> last;
    std::unique_ptr<Diary> earlier;
    std::priority_queue<int> due;
    std::valarray<int> totals = {1, 2};
    // These items have no default constructor.
    std::vector<Rng> streams;
    std::map<int, Rng> stream_of;

    void serialize(Archive &archive) { archive(flags, entries, index, last, earlier, due, totals, streams, stream_of); }

    void add(int step) {
        flags.push_back(step % 2);
        entries.emplace_back(step, std::string(20 + step, 'x'));
        index[step % 2 ? "odd" : "even"].insert(step);
        last = {step, "last"};
        due.push(step % 3);
        totals += step;
        streams.emplace_back(step);
        stream_of.emplace(step, Rng(step + 1));
        auto copy = std::make_unique<Diary>();
        copy->earlier = std::move(earlier);
        earlier = std::move(copy);
    }

    int checksum() const {
        int sum = last ? std::get<0>(*last) + std::get<1>(*last).size() : 0;
        for (bool flag : flags) sum += flag;
        for (auto &[step, text] : entries) sum += step + text.size();
        for (auto &[name, steps] : index) sum += name.size() * *steps.rbegin() + steps.size();
        sum += (due.empty() ? 0 : due.top()) + totals.sum();
        for (Rng stream : streams) sum += stream.below(10);
        for (auto [step, stream] : stream_of) sum += step + stream.below(10);
        return sum + (earlier ? 1 + earlier->checksum() : 0);
    }
};

class Gauge {
public:
    static Description describe() {
        return {
            .summary = "Shows what it was \"given\"",
            .options = {Option("length", length, "The steps in an episode.").between(1, 1000), Option("pay", pay).live(),
                        Option("label", label), Option("negate", negate), Option("levels", levels).one_of({"none", "two"})},
        };
    }

    static Spec spec() {
        if (length == 13) return Refusal("length", "13 is unlucky");
        return {
            .observation = {box({4}).each_between({-99, -99, -99, -99}, {99, 98, 97, 96}).features({"one", "several", "switches", "dial"}).named("seen"),
                            box<uint8_t>({2, 2, 1}).named("picture"), discrete(100).critic_only().named("dice")},
            .action = {discrete(3).masked().named("one"), multi_discrete({2, 3}).named("several"), multi_binary(2).named("switches"),
                       box({1}).between(0, 1).named("dial")},
            .time_limit = 6,
            .metrics = {"letters"},
            .tasks = levels == "two" ? std::vector<Task>{{.id = "easy", .baseline = 0}, {.id = "hard", .test = true}} : std::vector<Task>{},
            .minimize = levels == "two",
        };
    }

    explicit Gauge(Start start) : rng(start.rng()), task(start.task), dice(rng.below(100)) {}

    void observe(Observation &observation) const {
        observation.put(last);
        observation.put(steps, std::vector<std::array<int, 1>>{{1}, {2}}, 255);
        observation.put((dice + diary.checksum()) % 100);
        observation.mask(steps % 3 != 0, steps % 3 != 1, steps % 3 != 2);
    }

    Step step(Action action) {
        auto several = action.part(1).values<int32_t>(), switches = action.part(2).values<int32_t>();
        last = {float(action.choice()), float(several[1]), float(switches[0] + switches[1]), action.part(3).values()[0]};
        std::array<int, 4> faces = {0, 25, 50, 75};
        std::shuffle(faces.begin(), faces.end(), rng);
        dice = faces[0] + rng.below(25);
        diary.add(++steps);
        if (label == "raise") stumble();
        return {.reward = task + (negate ? -pay : pay), .terminated = steps == length};
    }

    std::vector<double> metrics() const { return {double(label.size())}; }

    Canvas render() const {
        Canvas canvas(24, {-1, 0}, {5, 4});
        canvas.rectangle({-2, 0}, {double(steps), 1}, Canvas::ink);
        canvas.disc({double(steps), 3}, 1.1, Canvas::blue);
        canvas.line({0, 1}, {4, double(steps)}, 0.6, Canvas::orange);
        canvas.polygon({{-1, 4}, {1, 3}, {0, 1.4}}, Canvas::ink);
        return canvas;
    }

    // The constructor sets `task` again.
    void serialize(Archive &archive) { archive(rng, dice, steps, last, diary); }

private:
    [[gnu::noinline]] static void stumble() {
        std::puts("about to stumble");
        fail("missing");
    }

    Rng rng;
    int task, dice, steps = 0;
    std::array<float, 4> last = {};
    Diary diary;
};

SANDLOT_EXPORT(Gauge);
