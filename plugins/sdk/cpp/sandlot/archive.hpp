// Saves and loads an episode.

#pragma once

#include <sandlot.h>

#include <array>
#include <bit>
#include <iterator>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

namespace sandlot {

// Writes fields when a run is saved, and reads them back when it is loaded, so that one function does both:
//
//   void serialize(sandlot::Archive &archive) { archive(rng, position, trail); }
//
// To load, the SDK constructs the episode again from its `Start`, and then calls `serialize`. So what the constructor
// makes and no step changes, such as a level, may be left out.
//
// A field may be a type with a `serialize` of its own, or a trivially copyable type with no pointers. It may also be an
// array, a string, a vector, a deque, a list, a queue, a stack, a map, a set, a pair, a tuple, an optional or a
// `unique_ptr` of fields. Loading makes a container's items, so one that is not trivially copyable needs a default constructor.
class Archive {
public:
    Archive(sandlot_buffer &buffer, bool loading) : buffer(buffer), loading(loading) {}

    template <class... Fields> void operator()(Fields &...fields) { (pass(fields), ...); }

    bool is_loading() const { return loading; }

private:
    template <class T> void pass(T &field) {
        static_assert(!std::is_const_v<T>, "a const field cannot be loaded: leave it to the constructor");
        if constexpr (requires { field.serialize(*this); }) {
            field.serialize(*this);
        } else if constexpr (requires { typename T::key_type; }) {
            pass_keyed(field);
        } else if constexpr (requires { typename T::container_type; field.pop(); }) {
            pass_adapted(field);
        } else if constexpr (requires { field.resize(0); }) {
            pass_sequence(field);
        } else if constexpr (requires { std::begin(field); }) {
            static_assert(std::is_array_v<T> || requires { std::tuple_size<T>::value; }, "a view cannot be saved: pass what it refers to");
            for (auto &item : field) pass(item);
        } else if constexpr (requires { std::tuple_size<T>::value; }) {
            std::apply(*this, field);
        } else if constexpr (requires { field.has_value(), field.emplace(); }) {
            if (!agree(field.has_value())) return field.reset();
            pass(field.has_value() ? *field : field.emplace());
        } else if constexpr (requires { typename T::deleter_type; }) {
            pass_owned(field);
        } else {
            static_assert(!std::is_pointer_v<T>, "a pointer cannot be saved: pass what it points to, or keep an index");
            static_assert(std::is_trivially_copyable_v<T>, "this type cannot be saved: give it a `void serialize(sandlot::Archive &)`");
            loading ? sandlot_read(&buffer, &field, sizeof field) : sandlot_write(&buffer, &field, sizeof field);
        }
    }

    // Writes a value and returns it, or returns the one that was written.
    template <class T> T agree(T value) {
        pass(value);
        return value;
    }

    // An object for loading to overwrite.
    template <class T> static T blank() {
        if constexpr (std::is_default_constructible_v<T>) {
            return T();
        } else if constexpr (std::is_trivially_copyable_v<T>) {
            return std::bit_cast<T>(std::array<char, sizeof(T)>{});
        } else {
            static_assert(std::is_default_constructible_v<T>, "loading must make this type in its container: give it a default constructor");
        }
    }

    // A queue or a stack keeps its items in the protected member `c`.
    template <class T> void pass_adapted(T &adaptor) {
        struct Opened : T {
            using T::c;
        };
        pass(adaptor.*&Opened::c);
    }

    template <class T> void pass_sequence(T &sequence) {
        size_t size = agree(sequence.size());
        if constexpr (std::is_default_constructible_v<typename T::value_type>) {
            if (loading) sequence.resize(size);
        } else {
            while (sequence.size() > size) sequence.pop_back();
            while (sequence.size() < size) sequence.push_back(blank<typename T::value_type>());
        }
        for (auto &&item : sequence) {
            if constexpr (std::is_same_v<typename T::value_type, bool>) {
                item = agree<bool>(item);
            } else {
                pass(item);
            }
        }
    }

    template <class T> void pass_keyed(T &container) {
        static_assert(!requires { typename T::hasher; }, "an unordered container would load in another order: use std::map or std::set");
        constexpr bool is_map = requires { typename T::mapped_type; };
        size_t size = agree(container.size());
        if (loading) container.clear();
        for (auto entry = container.begin(); size > 0; size--, ++entry) {
            if constexpr (is_map) {
                if (loading) entry = container.emplace_hint(container.end(), agree(blank<typename T::key_type>()), blank<typename T::mapped_type>());
                if (!loading) agree(entry->first);
                pass(entry->second);
            } else {
                if (loading) entry = container.emplace_hint(container.end(), agree(blank<typename T::key_type>()));
                if (!loading) agree(*entry);
            }
        }
    }

    template <class T> void pass_owned(std::unique_ptr<T> &pointer) {
        static_assert(!std::is_array_v<T>, "a unique_ptr does not know its array's size: use a vector");
        if (!agree(pointer != nullptr)) return pointer.reset();
        if constexpr (std::is_default_constructible_v<T> && !std::is_polymorphic_v<T>) {
            if (!pointer) pointer = std::make_unique<T>();
        }
        if (!pointer) sandlot_fail("a unique_ptr is empty, and loading cannot make its object: make it in `serialize`, if `is_loading()`");
        pass(*pointer);
    }

    sandlot_buffer &buffer;
    bool loading;
};

}  // namespace sandlot
