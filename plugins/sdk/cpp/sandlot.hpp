// Write Sandlot environments in C++20, without exceptions: write a class, and name it in `SANDLOT_EXPORT`.
//
// An object of the class is one episode. The SDK runs many side by side, and applies the time limit. The class has:
//
//   static Spec spec();                          The spaces, under the options.
//   explicit Own(Start start);                   Begins an episode. All its randomness must come from `start`.
//   void observe(Observation &out) const;        Writes what the agent sees now.
//   Step step(Action action);                    Takes one step. The action lies within its space.
//
// A game of several agents has these instead. It is over when it has ended for every agent.
//
//   static GameSpec spec();
//   explicit Own(Start start);
//   void observe(int agent, Observation &out) const;    On the agent's turn, and when its episode ends.
//   void step(Actions actions, std::span<Step> steps);  `steps` has an entry for each agent, with no reward and no end.
//   bool has_turn(int agent) const;                     Whether an agent acts in the next step.
//
// Either may also have these, which must be public:
//
//   static Description describe();               A summary, and the options.
//   std::vector<double> metrics() const;         When an episode ends: a value for each of the spec's metrics.
//   Canvas render() const;                       Draws the episode, for `sandlot eval --record`.
//   void serialize(Archive &archive);            Lets runs resume in mid-episode. A trivially copyable class needs none.

#pragma once

#include "sandlot/archive.hpp"
#include "sandlot/canvas.hpp"
#include "sandlot/episode.hpp"
#include "sandlot/export.hpp"
#include "sandlot/options.hpp"
#include "sandlot/spec.hpp"

// Makes a class the plugin's environment. Write it once, in `plugin.cpp`, outside any namespace.
#define SANDLOT_EXPORT(...) const sandlot_environment sandlot_env = sandlot::detail::Exported<__VA_ARGS__>::environment()
