// What a plugin says about itself, and its options.

#pragma once

#include <sandlot.h>

#include <cmath>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace sandlot {

// An option is a global or static variable, whose first value is its default. It is set before `spec` is called.
class Option {
public:
    Option(const char *name, int &variable, const char *help = "") : plain{.name = name, .help = help, .whole = &variable} {}
    Option(const char *name, double &variable, const char *help = "") : plain{.name = name, .help = help, .number = &variable} {}
    Option(const char *name, bool &variable, const char *help = "") : plain{.name = name, .help = help, .flag = &variable} {}
    Option(const char *name, std::string &variable, const char *help = "") : plain{.name = name, .help = help}, string(&variable) {}

    // Gives a number inclusive bounds.
    Option between(double min, double max) && {
        plain.min = min;
        plain.max = max;
        return std::move(*this);
    }

    Option at_least(double min) && { return std::move(*this).between(min, INFINITY); }

    // Lets a `double` be put on a schedule.
    Option live() && {
        plain.live = true;
        return std::move(*this);
    }

    // Lists the values that a string may have.
    Option one_of(std::initializer_list<const char *> values) && {
        choices = values;
        choices.push_back(nullptr);
        return std::move(*this);
    }

    // For the SDK: the option as the C SDK takes it, which points into this object.
    sandlot_option lend() {
        if (string) {
            text = string->c_str();
            plain.text = &text;
        }
        plain.choices = choices.empty() ? nullptr : choices.data();
        return plain;
    }

    // For the SDK: copies in a string that the C SDK has set.
    void receive() {
        if (string) *string = text;
    }

private:
    sandlot_option plain;
    std::string *string = nullptr;
    const char *text = nullptr;
    std::vector<const char *> choices;
};

struct Description {
    const char *summary = "";
    const char *version = "0.1.0";
    // Set this if episodes are meant not to depend on their seeds.
    bool deterministic = false;
    std::vector<Option> options = {};
};

// For `spec` to return, if an option's value will not do. The user is shown the message and the option's line in the config.
struct Refusal {
    Refusal(const char *option, const std::string &message) { sandlot_refuse(option, "%s", message.c_str()); }

    template <class AnySpec> operator AnySpec() const { return {}; }
};

// Ends the call, and shows the user this message.
[[noreturn]] inline void fail(const std::string &message) { sandlot_fail("%s", message.c_str()); }

}  // namespace sandlot
