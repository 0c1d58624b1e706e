/* Most-significant-digit radix sort of entries that cache seven bytes of their text.
 * The largest group is always handled by the loop and not by a call, so the stack stays
 * logarithmic on any input. */
#include "native.h"

enum { SMALL = 32, WARM = 512, MAX_DIGIT_BITS = 11, AHEAD = 12 };

static void insertion_sort(Entry *entries, size_t count) {
    for (size_t i = 1; i < count; i++) {
        Entry moving = entries[i];
        size_t j = i;
        for (; j && entries[j - 1].symbol > moving.symbol; j--) entries[j] = entries[j - 1];
        entries[j] = moving;
    }
}

/* Not inlined: its table must be off the stack while the groups are sorted. */
__attribute__((noinline))
static void distribute(Entry *entries, Entry *spare, size_t count, int shift, int bits) {
    uint32_t next[1 << MAX_DIGIT_BITS], mask = (1u << bits) - 1, total = 0;
    memset(next, 0, sizeof *next << bits);
    for (size_t i = 0; i < count; i++) next[entries[i].symbol >> shift & mask]++;
    for (uint32_t digit = 0; digit <= mask; digit++) {
        uint32_t size = next[digit];
        next[digit] = total;
        total += size;
    }
    for (size_t i = 0; i < count; i++) spare[next[entries[i].symbol >> shift & mask]++] = entries[i];
    memcpy(entries, spare, count * sizeof *entries);
}

/* Skips what all entries share from `depth` on, loads their next symbols, returns the new depth. */
static size_t reload(const byte *text, Entry *entries, size_t count, size_t depth) {
    const byte *first = text + entries[0].offset;
    size_t shared = entries[0].size;
    for (size_t i = 1; i < count && i < AHEAD; i++) __builtin_prefetch(text + entries[i].offset + depth);
    for (size_t i = 1; i < count && shared > depth; i++) {
        if (i + AHEAD < count) __builtin_prefetch(text + entries[i + AHEAD].offset + depth);
        size_t limit = entries[i].size < shared ? entries[i].size : shared;
        shared = shared_prefix(first, text + entries[i].offset, depth, limit);
    }
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(text + entries[i + AHEAD].offset + shared);
        entries[i].symbol = symbol(text + entries[i].offset + shared, entries[i].size - shared);
    }
    return shared;
}

/* A guess: whether the first entry's symbol, or the second's, occurs again. */
static bool has_repeats(const Entry *entries, size_t count) {
    size_t equal = 0;
    for (size_t i = 2; i < count; i++)
        equal += (entries[i].symbol == entries[0].symbol) | (entries[i].symbol == entries[1].symbol);
    return equal;
}

static void sort_from(const byte *text, Entry *entries, Entry *spare, size_t count, size_t depth, bool warm) {
    while (count > 1) {
        uint64_t differs = 0;
        for (size_t i = 1; i < count; i++) differs |= entries[i].symbol ^ entries[0].symbol;
        if (!differs) {
            if ((entries[0].symbol & 255) < SYMBOL) return;
            depth = reload(text, entries, count, depth + SYMBOL);
            continue;
        }
        int shift = 0;
        if (count <= WARM && !warm && has_repeats(entries, count)) {
            /* Ties will need their text. Asked for all at once, the cache misses overlap. */
            for (size_t i = 0; i < count; i++) __builtin_prefetch(text + entries[i].offset + depth + SYMBOL, 0, 2);
            warm = true;
        }
        if (count <= SMALL) {
            insertion_sort(entries, count);
        } else {
            int top = 64 - __builtin_clzll(differs), bits = count > 2048 ? MAX_DIGIT_BITS : 8;
            shift = top > bits ? top - bits : 0;
            distribute(entries, spare, count, shift, bits);
        }
        Entry *largest = entries;
        size_t largest_count = 0;
        for (size_t start = 0, stop; start < count; start = stop) {
            uint64_t digit = entries[start].symbol >> shift;
            for (stop = start + 1; stop < count && entries[stop].symbol >> shift == digit;) stop++;
            Entry *group = entries + start;
            size_t size = stop - start;
            if (size > largest_count) {
                Entry *other = largest;
                size_t other_count = largest_count;
                largest = group, largest_count = size;
                group = other, size = other_count;
            }
            if (size > 1) sort_from(text, group, spare, size, depth, warm);
        }
        entries = largest, count = largest_count;
    }
}

/* Each entry must hold the first symbol of its text. `spare` has room for `count` entries. */
void sort_entries(const byte *text, Entry *entries, Entry *spare, size_t count) {
    sort_from(text, entries, spare, count, 0, false);
}
