#include "pointers.h"

#include <string.h>

#include "slots.h"

// The linker's flag `--wrap=NAME` sends calls of NAME to `__wrap_NAME`, and calls of `__real_NAME` to the C library.
void *__real_malloc(size_t size);
void *__real_calloc(size_t items, size_t size);
void *__real_realloc(void *block, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
int __real_posix_memalign(void **block, size_t alignment, size_t size);
void __real_free(void *block);

// Blocks start at multiples of this.
enum { GRAIN = 16 };

static bool watching;
// A bit for each multiple of `GRAIN`, which is set while a block starts there.
static uint8_t *starts;
static size_t starts_size;

void sandlot_watch_heap(void) { watching = true; }

static void *remember(void *block) {
    if (!watching || !block) return block;
    size_t bit = (uintptr_t)block / GRAIN;
    if (bit / 8 >= starts_size) {
        size_t size = bit / 4 + 1;
        if (!(starts = __real_realloc(starts, size))) sandlot_fail("it is out of memory");
        memset(starts + starts_size, 0, size - starts_size);
        starts_size = size;
    }
    starts[bit / 8] |= 1 << bit % 8;
    return block;
}

static bool is_block(uintptr_t address) {
    size_t bit = address / GRAIN;
    return address % GRAIN == 0 && bit / 8 < starts_size && starts[bit / 8] >> bit % 8 & 1;
}

static void *forget(void *block) {
    size_t bit = (uintptr_t)block / GRAIN;
    if (bit / 8 < starts_size) starts[bit / 8] &= ~(1 << bit % 8);
    return block;
}

void *__wrap_malloc(size_t size) { return remember(__real_malloc(size)); }
void *__wrap_calloc(size_t items, size_t size) { return remember(__real_calloc(items, size)); }
void *__wrap_realloc(void *block, size_t size) { return remember(__real_realloc(forget(block), size)); }
void *__wrap_aligned_alloc(size_t alignment, size_t size) { return remember(__real_aligned_alloc(alignment, size)); }
void __wrap_free(void *block) { __real_free(forget(block)); }

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    int error = __real_posix_memalign(block, alignment, size);
    if (!error) remember(*block);
    return error;
}

static bool is_within(uintptr_t address, const void *start, size_t bytes) { return address - (uintptr_t)start < bytes; }

// Whether an address lies in what the SDK has lent to a slot: its episode, its state, or its observations and masks.
static bool is_lent(size_t index, uintptr_t address) {
    const sandlot_episode *episode = &sandlot_own.slots[index].episode;
    bool lent = is_within(address, episode, sizeof *episode) || is_within(address, episode->state, sandlot_env.state_size);
    EACH_TABLE(table) {
        EACH_COLUMN(column, table) {
            size_t bytes = table->agents * column->row_bytes;
            lent |= is_within(address, column->rows + index * bytes, bytes);
        }
    }
    return lent;
}

bool sandlot_find_pointer(size_t *offset) {
    for (*offset = 0; *offset + sizeof(uintptr_t) <= sandlot_env.state_size; *offset += sizeof(uintptr_t)) {
        // A number is hardly ever the very start of a block. It may well fall within a slot's own memory by chance, but
        // not in most of the slots in which it is set.
        size_t set = 0, lent = 0;
        for (size_t index = 0; index < sandlot_own.count; index++) {
            uintptr_t word;
            memcpy(&word, (const uint8_t *)sandlot_own.slots[index].episode.state + *offset, sizeof word);
            if (is_block(word)) return true;
            set += word != 0;
            lent += word != 0 && is_lent(index, word);
        }
        if (2 * lent > set && (lent > 1 || sandlot_own.count == 1)) return true;
    }
    return false;
}
