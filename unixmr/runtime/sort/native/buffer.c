/* Buffer: takes lines until its memory is full, sorts them, and gives them back as blocks.
 *
 * One arena holds records from its front and entries from its back. A record is
 *     [sort key, line size]  count  line  '\n'
 * with the bracketed part only under -k or hash parts. While lines repeat often enough,
 * a hash table finds the record of an equal line and only its count grows.
 *
 * Fetching a record from memory costs more than sorting it. So the sort is finished a few entries
 * at a time, just before they are read out, and most records are fetched only once. */
#include "native.h"
#include <sys/mman.h>

enum { WINDOW = 1 << 16, FIRST_SLOTS = 1 << 10, HUGE_PAGE = 2 << 20 };
enum { AHEAD = 48, MOST_FETCHED = 1024 };

typedef struct { uint32_t hash, offset; } Slot;

typedef struct {
    Order order;
    byte *arena;
    size_t room, usual_room, used, count;
    size_t next, sorted; /* So many entries are read out, and so many are in their last places. */
    uint64_t records;
    Slot *slots;
    size_t slot_count, max_slots, slots_used;
    size_t window_lines, window_hits, pause, next_pause;
    Bytes key;
    Block block;
    bool failed;
} Buffer;

static void *allocate(size_t size) {
    void *memory;
    if (posix_memalign(&memory, size >= HUGE_PAGE ? HUGE_PAGE : 64, size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE) madvise(memory, size, MADV_HUGEPAGE);
#endif
    return memory;
}

static bool is_keyed(const Buffer *self) { return self->order.sort_keys || self->order.hash; }
static Entry *entries_of(const Buffer *self) { return (Entry *)(self->arena + self->room) - self->count; }
/* Equal lines may then have others between them, and cannot share a record. */
static bool is_stable(const Buffer *self) { return self->order.keeps_input_order && !self->order.unique; }
static void store32(byte *at, uint32_t value) { memcpy(at, &value, 4); }

static bool resize_arena(Buffer *self, size_t room) {
    free(self->arena);
    self->room = (room + 63) & ~(size_t)63;
    self->arena = self->room <= UINT32_MAX ? allocate(self->room) : NULL;
    if (!self->arena) self->room = 0, self->failed = true;
    return self->arena;
}

static uint64_t fold_product(uint64_t a, uint64_t b) {
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A short line with its end, as four words. No branch depends on its length, which is a coin toss. */
enum { SHORT = 32 };
typedef uint64_t Pair __attribute__((vector_size(16)));
typedef struct { Pair low, high; } Short;

static inline Short load_masked(const byte *at, size_t size) {
    static const uint64_t masks[2 * SHORT / 8] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    Short line, mask;
    memcpy(&line, at, SHORT);
    memcpy(&mask, (const byte *)masks + SHORT - 1 - size, SHORT);
    return (Short){line.low & mask.low, line.high & mask.high};
}

static inline Short load_line(Span line, const byte *end) {
    if (end - line.at >= SHORT) return load_masked(line.at, line.size);
    byte padded[SHORT] = {0};
    memcpy(padded, line.at, line.size);
    padded[line.size] = '\n';
    return load_masked(padded, line.size);
}

static uint32_t hash_line(Span line, const byte *end) {
    const uint64_t odd = 0x9E3779B97F4A7C15, other = 0xC2B2AE3D27D4EB4F;
    if (line.size < SHORT) {
        Short own = load_line(line, end);
        return (uint32_t)(fold_product(own.low[0] ^ other, own.low[1] ^ odd) ^
                          fold_product(own.high[0] ^ odd, own.high[1] ^ other));
    }
    uint64_t hash = line.size;
    for (size_t i = 0; i + 16 < line.size; i += 16)
        hash = fold_product(hash ^ load64(line.at + i) ^ other, load64(line.at + i + 8) ^ odd);
    const byte *tail = line.at + line.size - 16;
    return (uint32_t)fold_product(hash ^ load64(tail) ^ other, load64(tail + 8) ^ odd);
}

static void grow_table(Buffer *self) {
    size_t count = self->slot_count ? 2 * self->slot_count : FIRST_SLOTS;
    Slot *slots = allocate(count * sizeof *slots);
    if (!slots) {
        self->failed = true;
        return;
    }
    memset(slots, 0, count * sizeof *slots);
    for (Slot *old = self->slots; old && old < self->slots + self->slot_count; old++) {
        if (!old->offset) continue;
        size_t at = old->hash & (count - 1);
        while (slots[at].offset) at = (at + 1) & (count - 1);
        slots[at] = *old;
    }
    free(self->slots);
    self->slots = slots, self->slot_count = count;
}

/* Returns the line's offset in the arena, or 0 if it has no room. */
__attribute__((always_inline))
static inline uint32_t store(Buffer *self, Span line) {
    size_t header = 4;
    if (is_keyed(self)) {
        self->key.size = 0;
        if (self->order.hash)
            append(&self->key, &(uint32_t){__builtin_bswap32(part_of(&self->order, line))}, PART_BYTES);
        append_sort_key(&self->key, &self->order, line);
        if (self->key.failed) return !(self->failed = true);
        header += self->key.size + 4;
    }
    /* Sorting needs a second entry for each line, at an aligned place. */
    size_t needed = self->used + header + line.size + 1 + (2 * self->count + 3) * sizeof(Entry);
    if (needed > self->room && (self->count || !resize_arena(self, needed))) return 0;
    uint32_t offset = (uint32_t)(self->used + header);
    byte *at = self->arena + offset;
    Entry entry = {symbol(line.at, line.size), offset, (uint32_t)line.size};
    if (is_keyed(self)) {
        memcpy(self->arena + self->used, self->key.at, self->key.size);
        store32(at - 8, (uint32_t)line.size);
        entry = (Entry){symbol(self->key.at, self->key.size), (uint32_t)self->used, (uint32_t)self->key.size};
    }
    store32(at - 4, 1);
    memcpy(at, line.at, line.size);
    at[line.size] = '\n';
    self->used = offset + line.size + 1;
    self->count++;
    *entries_of(self) = entry;
    return offset;
}

static inline bool is_stored_at(const Buffer *self, uint32_t offset, Span line, const byte *end) {
    const byte *at = self->arena + offset;
    if (line.size >= SHORT)
        return offset + line.size < self->used && at[line.size] == '\n' && !memcmp(at, line.at, line.size);
    Short stored = load_masked(at, line.size), given = load_line(line, end); /* entries follow any record */
    Pair differs = (stored.low ^ given.low) | (stored.high ^ given.high);
    return !(differs[0] | differs[1]);
}

/* Counts the line, if it is the one that is stored there. */
static inline bool count_at(Buffer *self, uint32_t offset, Span line, const byte *end) {
    if (!is_stored_at(self, offset, line, end)) return false;
    store32(self->arena + offset - 4, load32(self->arena + offset - 4) + 1);
    self->window_hits++;
    return true;
}

static inline bool count_or_store(Buffer *self, Span line, const byte *end, uint32_t hash) {
    size_t mask = self->slot_count - 1, at = hash & mask;
    for (; self->slots[at].offset; at = (at + 1) & mask)
        if (self->slots[at].hash == hash && count_at(self, self->slots[at].offset, line, end)) return true;
    uint32_t offset = store(self, line);
    if (offset && 2 * self->slots_used < self->slot_count) {
        self->slots[at] = (Slot){hash, offset};
        self->slots_used++;
    }
    return offset;
}

/* Where the line with that hash most likely lies, or 0. It takes no branch, which would often be mispredicted. */
static inline uint32_t likely_offset(const Buffer *self, uint32_t hash) {
    uint32_t offset = 0;
    for (size_t step = 3; step--;) {
        Slot slot = self->slots[(hash + step) & (self->slot_count - 1)];
        offset = slot.hash == hash ? slot.offset : offset;
    }
    return offset;
}

/* The table costs a cache miss a line: rest it, ever longer, while it finds few repeats. */
static void judge_table(Buffer *self) {
    if (self->window_lines < WINDOW) return;
    if (self->window_hits < WINDOW / 8) {
        self->pause = self->next_pause;
        self->next_pause *= 4;
    }
    self->window_lines = self->window_hits = 0;
}

static const byte *add_lines(Buffer *self, const byte *at, const byte *end) {
    while (at < end && !self->failed && self->records < UINT32_MAX - BATCH) {
        Span lines[BATCH];
        size_t count = take_lines(&at, end, lines, BATCH);
        if (self->pause || is_stable(self)) {
            for (size_t i = 0; i < count; i++, self->records++)
                if (!store(self, lines[i])) return lines[i].at;
            self->pause -= self->pause < count ? self->pause : count;
            continue;
        }
        if (2 * (self->slots_used + BATCH) > self->slot_count && self->slot_count < self->max_slots)
            grow_table(self);
        if (self->failed) break;
        /* In batches, so that the table's and the arena's cache misses overlap. */
        uint32_t hashes[BATCH], likely[BATCH];
        size_t mask = self->slot_count - 1;
        for (size_t i = 0; i < count; i++) {
            hashes[i] = hash_line(lines[i], end);
            __builtin_prefetch(self->slots + (hashes[i] & mask));
        }
        for (size_t i = 0; i < count; i++) {
            const byte *record = self->arena + (likely[i] = likely_offset(self, hashes[i]));
            __builtin_prefetch((const void *)((uintptr_t)record - 4));
            __builtin_prefetch(record + SHORT - 1);
        }
        for (size_t i = 0; i < count; i++, self->records++)
            if (!(likely[i] && count_at(self, likely[i], lines[i], end)) && !count_or_store(self, lines[i], end, hashes[i]))
                return lines[i].at;
        self->window_lines += count;
        judge_table(self);
    }
    return at;
}

EXPORT ptrdiff_t buffer_add(Buffer *self, const byte *text, size_t size, size_t start) {
    const byte *stop = add_lines(self, text + start, text + size);
    return self->failed ? NO_MEMORY : stop - text;
}

static Span line_of(const Buffer *self, const Entry *entry) {
    const byte *at = self->arena + entry->offset;
    return is_keyed(self) ? (Span){at + entry->size + 8, load32(at + entry->size)} : (Span){at, entry->size};
}

static uint32_t part_in(const Buffer *self, const Entry *entry) {
    return self->order.hash ? __builtin_bswap32(load32(self->arena + entry->offset)) : 0;
}

/* Records lie in the arena as their lines came. Under -u, all but the first are marked by a size of 0. */
static void keep_input_order(Buffer *self, Entry *entries, Entry *spare, size_t count) {
    for (size_t i = 0; i < count; i++) entries[i].symbol = (uint64_t)entries[i].offset << 8;
    sort_entries(self->arena, entries, spare, count);
    for (size_t i = 1; i < count && self->order.unique; i++) entries[i].size = 0;
}

/* Orders each stretch of equal keys by its lines. Equal keys end the sort with equal symbols,
 * so the arena is not touched for the others. */
static void break_ties(Buffer *self, Entry *start, const Entry *end, Entry *spare) {
    const byte *text = self->arena;
    for (Entry *stop; start < end; start = stop) {
        Span key = {text + start->offset, start->size};
        for (stop = start + 1; stop < end && stop->symbol == start->symbol; stop++) {
            if (end - stop > AHEAD) __builtin_prefetch(text + stop[AHEAD].offset);
            if (!same(key, (Span){text + stop->offset, stop->size})) break;
        }
        if (stop - start == 1) continue;
        if (self->order.keeps_input_order) {
            keep_input_order(self, start, spare, (size_t)(stop - start));
            continue;
        }
        for (Entry *entry = start; entry < stop; entry++) {
            Span line = line_of(self, entry);
            *entry = (Entry){symbol(line.at, line.size), (uint32_t)(line.at - text), (uint32_t)line.size};
        }
        sort_entries(text, start, spare, (size_t)(stop - start));
        for (Entry *entry = start; entry < stop; entry++)
            *entry = (Entry){0, (uint32_t)(entry->offset - 8 - key.size), (uint32_t)key.size};
    }
}

/* Entries lie last first. So input that came in order is turned round, and reversed input is done. */
static bool put_in_order_cheaply(const byte *text, Entry *entries, size_t count) {
    int direction = 0;
    for (Entry *a = entries, *b = a + 1; b < entries + count; a = b++) {
        int order = a->symbol != b->symbol ? (a->symbol > b->symbol) - (a->symbol < b->symbol)
                                           : compare((Span){text + a->offset, a->size}, (Span){text + b->offset, b->size});
        if (order && direction && (order > 0) != (direction > 0)) return false;
        if (order) direction = order;
    }
    for (Entry *low = entries, *high = entries + count - 1; direction > 0 && low < high; low++, high--) {
        Entry held = *low;
        *low = *high, *high = held;
    }
    return true;
}

EXPORT void buffer_sort(Buffer *self) {
    Entry *entries = entries_of(self);
    if (self->count && !put_in_order_cheaply(self->arena, entries, self->count))
        begin_sorting(self->arena, entries, entries - self->count, self->count);
}

static void sort_more(Buffer *self) {
    Entry *entries = entries_of(self), *spare = entries - self->count, *start = entries + self->sorted;
    Entry *end = sort_further(self->arena, start, entries + self->count, spare);
    if (is_keyed(self)) break_ties(self, start, end, spare);
    self->sorted = (size_t)(end - entries);
}

/* Under -k, the line ahead is guessed to be as long as this one. GCC would drop a call that only fetches. */
__attribute__((always_inline))
static inline void fetch_ahead(const Buffer *self, const Entry *entry, size_t line_size) {
    if ((const Entry *)(self->arena + self->room) - entry <= 2 * AHEAD) return;
    /* A record's start is fetched earlier, so that its page has been looked up when the rest is. */
    __builtin_prefetch(self->arena + entry[2 * AHEAD].offset - 4, 0, 2);
    const byte *soon = self->arena + entry[AHEAD].offset;
    size_t size = is_keyed(self) ? entry[AHEAD].size + 8 + line_size : entry[AHEAD].size;
    if (size > MOST_FETCHED) size = MOST_FETCHED;
    for (size_t at = CACHE_LINE - 4; at < size; at += CACHE_LINE) __builtin_prefetch(soon + at, 0, 2);
    __builtin_prefetch(soon + size, 0, 2);
    /* Just before its turn, a record is brought on into the nearest cache. */
    const byte *due = self->arena + entry[AHEAD / 4].offset;
    __builtin_prefetch(due - 4);
    __builtin_prefetch(due - 4 + CACHE_LINE);
    __builtin_prefetch(due + entry[AHEAD / 4].size);
}

/* These two add a line to the block, and return the entry to go on with. */

static const Entry *take_with_repeats(Buffer *self, const Entry *entry, const Entry *end) {
    Span line = line_of(self, entry), next = line;
    uint64_t count = 0;
    do {
        fetch_ahead(self, entry, line.size);
        count += load32(next.at - 4);
    } while (++entry < end && (next = line_of(self, entry)).size == line.size &&
             shared_prefix(line.at, next.at, 0, line.size) == line.size);
    block_add_line(&self->block, line);
    block_add_count(&self->block, count);
    return entry;
}

static const Entry *take_in_input_order(Buffer *self, const Entry *entry, const Entry *end) {
    Span line = line_of(self, entry);
    block_add_line(&self->block, line);
    do fetch_ahead(self, entry, line.size);
    while (++entry < end && self->order.unique && !entry->size);
    return entry;
}

static void fill_block(Buffer *self, size_t limit) {
    const Entry *entries = entries_of(self);
    while (self->next < self->count && self->block.text.size < limit) {
        if (self->next == self->sorted) sort_more(self);
        const Entry *entry = entries + self->next, *end = entries + self->sorted;
        uint32_t part = part_in(self, entry);
        if (self->block.text.size && part != self->block.part) return;
        self->block.part = part;
        entry = self->order.keeps_input_order ? take_in_input_order(self, entry, end) : take_with_repeats(self, entry, end);
        self->next = (size_t)(entry - entries);
    }
}

static void empty(Buffer *self) {
    if (self->room != self->usual_room) resize_arena(self, self->usual_room);
    if (self->slots) memset(self->slots, 0, self->slot_count * sizeof *self->slots);
    self->used = self->count = self->next = self->sorted = self->slots_used = self->records = 0;
    if (!self->pause) self->next_pause = 4 * WINDOW;
}

/* The block holds until the next call. NULL after the last. */
EXPORT const Block *buffer_read(Buffer *self, size_t limit) {
    if (self->next == self->count) {
        empty(self);
        return NULL;
    }
    block_clear(&self->block);
    fill_block(self, limit);
    return &self->block;
}

EXPORT size_t buffer_size(const Buffer *self) { return self->used; }

EXPORT void buffer_free(Buffer *self) {
    free(self->arena);
    free(self->slots);
    free(self->key.at);
    free(self->block.text.at);
    free(self->block.counts.at);
    free(self);
}

EXPORT Buffer *buffer_new(const Order *order, size_t memory) {
    Buffer *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->order = *order;
    for (self->max_slots = FIRST_SLOTS; 2 * self->max_slots * sizeof(Slot) * 12 <= memory;)
        self->max_slots *= 2;
    self->usual_room = (memory / 8 * 7 + 64) & ~(size_t)63;
    empty(self);
    if (!self->failed) return self;
    buffer_free(self);
    return NULL;
}
