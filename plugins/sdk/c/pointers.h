// Finds pointers in a state that would be saved byte for byte.

#ifndef SANDLOT_POINTERS_H
#define SANDLOT_POINTERS_H

#include "sandlot.h"

// From now on, remembers where each block of the heap starts, until it is freed.
void sandlot_watch_heap(void);

// Whether the slots' states hold a pointer that no other instance could use. If so, `offset` is its place in the state.
bool sandlot_find_pointer(size_t *offset);

#endif
