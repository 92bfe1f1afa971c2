// The generated bindings, and the documents that pass through them.

#ifndef SANDLOT_DOCUMENTS_H
#define SANDLOT_DOCUMENTS_H

#include "sandlot.h"
#include "stateful_environment.h"

// These macros shorten the names of the generated bindings.
#define EXPORT(name) exports_sandlot_plugin_##name
#define WORLD(name) stateful_environment_##name

#define EACH_GROUP(group, spec) \
    for (const sandlot_group *group = (spec)->groups; group < (spec)->groups + SANDLOT_MAX_GROUPS && group->name; group++)

typedef sandlot_plugin_types_failure_t sandlot_failure;

// Sets the options' variables from the host's JSON, and gets the spec with every part named. If the plugin refuses an
// option, it fills in `failure` and returns false.
bool sandlot_configure(const WORLD(string_t) * options, sandlot_spec *spec, sandlot_failure *failure);

#endif
