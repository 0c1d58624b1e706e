/* Most-significant-digit radix sort of entries that cache seven bytes of their text.
 * The largest group is always handled by the loop and not by a call, so the stack stays
 * logarithmic on any input. */
#include "native.h"

enum { SMALL = 32, MAX_DIGIT_BITS = 11, AHEAD = 12 };

/* In a small group that is left for later, the first symbol gives way to the group's depth and
 * count. No real symbol has this lowest byte. */
enum { POSTPONED = 255 };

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
    size_t shared = entries[0].size, outdated = 0;
    for (size_t i = 1; i < count && i < AHEAD; i++) __builtin_prefetch(text + entries[i].offset + depth);
    /* In one pass, as what they share is mostly known after the first few. */
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(text + entries[i + AHEAD].offset + shared);
        const byte *own = text + entries[i].offset;
        size_t alike = i ? shared_prefix(first, own, depth, entries[i].size < shared ? entries[i].size : shared) : shared;
        if (alike < shared) shared = alike, outdated = i;
        entries[i].symbol = symbol(own + shared, entries[i].size - shared);
    }
    for (size_t i = 0; i < outdated; i++)
        entries[i].symbol = symbol(text + entries[i].offset + shared, entries[i].size - shared);
    return shared;
}

/* For entries that are in the order of a digit. A group is those of one digit, or of several if
 * they are few: handling each of those alone would cost more than sorting them together. */
static size_t end_of_group(const Entry *entries, size_t start, size_t count, int shift) {
    if (count - start <= SMALL) return count;
    size_t stop = start + SMALL / 2;
    uint64_t digit = entries[stop].symbol >> shift;
    if (entries[start].symbol >> shift == digit) {
        while (stop < count && entries[stop].symbol >> shift == digit) stop++;
    } else {
        while (entries[stop - 1].symbol >> shift == digit) stop--;
    }
    return stop;
}

static void sort_from(const byte *text, Entry *entries, Entry *spare, size_t count, size_t depth, bool postpones);

/* For a small group whose symbols are not all equal, so that each call gets fewer entries. */
static void sort_small(const byte *text, Entry *entries, Entry *spare, size_t count, size_t depth) {
    insertion_sort(entries, count);
    for (size_t start = 0, stop; start < count; start = stop) {
        for (stop = start + 1; stop < count && entries[stop].symbol == entries[start].symbol;) stop++;
        if (stop - start > 1) sort_from(text, entries + start, spare, stop - start, depth, false);
    }
}

static void sort_from(const byte *text, Entry *entries, Entry *spare, size_t count, size_t depth, bool postpones) {
    while (count > 1) {
        if (postpones && count <= SMALL) {
            entries->symbol = (uint64_t)depth << 16 | count << 8 | POSTPONED;
            return;
        }
        uint64_t differs = 0;
        for (size_t i = 1; i < count; i++) differs |= entries[i].symbol ^ entries[0].symbol;
        if (!differs) {
            if ((entries[0].symbol & 255) < SYMBOL) return;
            depth = reload(text, entries, count, depth + SYMBOL);
            continue;
        }
        if (count <= SMALL) {
            sort_small(text, entries, spare, count, depth);
            return;
        }
        int top = 64 - __builtin_clzll(differs), bits = count > 256 ? MAX_DIGIT_BITS : 8;
        int shift = top > bits ? top - bits : 0;
        distribute(entries, spare, count, shift, bits);
        Entry *largest = entries;
        size_t largest_count = 0;
        for (size_t start = 0, stop; start < count; start = stop) {
            stop = end_of_group(entries, start, count, shift);
            Entry *group = entries + start;
            size_t size = stop - start;
            if (size > largest_count) {
                Entry *other = largest;
                size_t other_count = largest_count;
                largest = group, largest_count = size;
                group = other, size = other_count;
            }
            if (size > 1) sort_from(text, group, spare, size, depth, postpones);
        }
        entries = largest, count = largest_count;
    }
}

/* Each entry must hold the first symbol of its text. `spare` has room for `count` entries. */
void sort_entries(const byte *text, Entry *entries, Entry *spare, size_t count) {
    sort_from(text, entries, spare, count, 0, false);
}

/* Likewise, but leaves small groups to sort_further. */
void begin_sorting(const byte *text, Entry *entries, Entry *spare, size_t count) {
    sort_from(text, entries, spare, count, 0, true);
}

/* Puts one or more entries from `entry` on into their last places, and returns the end of those.
 * That never lies between equal texts. */
Entry *sort_further(const byte *text, Entry *entry, const Entry *end, Entry *spare) {
    if ((byte)entry->symbol == POSTPONED) {
        size_t depth = entry->symbol >> 16, count = (byte)(entry->symbol >> 8);
        entry->symbol = symbol(text + entry->offset + depth, entry->size - depth);
        sort_from(text, entry, spare, count, depth, false);
        entry += count;
    }
    while (entry < end && (byte)entry->symbol != POSTPONED) entry++;
    return entry;
}
