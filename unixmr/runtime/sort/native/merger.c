/* Merger: a loser tree over sorted sources of blocks, with offset-value codes.
 *
 * A line's code says where it first differs from the line that last beat it, and its symbol
 * there. Most matches are settled by comparing two codes, however long a prefix the lines
 * share, and a code of zero marks a repeat. Of equal lines, that of the earlier source wins. */
#include "native.h"

/* From the top: 32 bits for the place, 64 for the symbol, and 32 for the line's source. */
typedef unsigned __int128 Code;
#define REPEAT ((Code)0)
#define EXHAUSTED (~(Code)0 << 32)

static inline size_t source_of(Code code) { return (uint32_t)code; }
static inline Code without_source(Code code) { return code & EXHAUSTED; }

enum { ITEMS = BATCH };

typedef struct { Code code; Span line, rank; uint64_t count; } Item; /* rank: the bytes that are compared */

/* Lines are coded a batch at a time, so that finding them does not hold up the matches. */
typedef struct {
    Item *item, *stop;
    const byte *at, *end, *counts, *counts_end;
    Bytes ranks[2]; /* under -k, those of this batch and the last */
    int turn;
    Item items[ITEMS];
} Source;

typedef struct {
    Order order;
    Source *sources;
    Code *tree; /* [0] is the winner, the others are losers */
    size_t count;
    Block block;
    bool is_built, is_waiting; /* waiting: for the winner's next block, in the middle of a count */
    uint64_t counted;
} Merger;

static Code code_at(Span rank, size_t shared) {
    size_t word = shared / SYMBOL;
    return (Code)(UINT32_MAX - word) << 96 | (Code)symbol(rank.at + word * SYMBOL, rank.size - word * SYMBOL) << 32;
}

static size_t shared_by(Span a, Span b, size_t from) {
    return shared_prefix(a.at, b.at, from, a.size < b.size ? a.size : b.size);
}

static bool add_sort_keys(const Order *order, Source *source) {
    Bytes *ranks = &source->ranks[source->turn ^= 1];
    ranks->size = 0;
    for (Item *item = source->items; item < source->stop; item++) {
        size_t start = ranks->size;
        append_sort_key(ranks, order, item->line);
        if (!order->keeps_input_order) append(ranks, item->line.at, item->line.size);
        item->rank.size = ranks->size - start;
    }
    if (ranks->failed) return false;
    const byte *at = ranks->at;
    for (Item *item = source->items; item < source->stop; at += item++->rank.size) item->rank.at = at;
    return true;
}

static bool load_batch(Merger *self, size_t index) {
    const Order *order = &self->order;
    Source *source = self->sources + index;
    Span last = source->stop ? source->stop[-1].rank : (Span){NULL, 0};
    const byte *at = source->at;
    Item *item = source->item = source->items;
    Span lines[ITEMS];
    for (size_t i = 0, count = take_lines(&at, source->end, lines, ITEMS); i < count; i++, item++) {
        item->rank = item->line = lines[i];
        item->count = take_count(&source->counts, source->counts_end);
    }
    source->stop = item, source->at = at;
    if (order->sort_keys && !add_sort_keys(order, source)) return false;
    for (item = source->items; item < source->stop; last = item++->rank) {
        size_t shared = shared_by(last, item->rank, 0);
        bool repeats = last.at && shared == item->rank.size && shared == last.size;
        item->code = (repeats ? REPEAT : code_at(item->rank, shared)) | index;
    }
    return true;
}

/* Gives a source its next block, or an empty one at its end. The last block must still be there,
 * as the first code is relative to its last line. */
EXPORT ptrdiff_t merger_feed(Merger *self, size_t index, const byte *text, size_t size, const byte *counts,
                             size_t counts_size) {
    Source *source = self->sources + index;
    source->at = text, source->end = text + size;
    source->counts = counts, source->counts_end = counts + counts_size;
    if (size) return load_batch(self, index) ? NONE : NO_MEMORY;
    (source->item = source->items)->code = EXHAUSTED | index;
    return NONE;
}

/* A match between two codes that differ only in their sources. The loser gets its code against the winner. */
static Code settle(Merger *self, Code rising, Code *seat) {
    bool is_first = source_of(rising) < source_of(*seat);
    Code earlier = is_first ? rising : *seat, later = is_first ? *seat : rising; /* by their sources */
    *seat = later;
    if (without_source(earlier) == REPEAT || without_source(earlier) == EXHAUSTED) return earlier;
    Span x = self->sources[source_of(earlier)].item->rank, y = self->sources[source_of(later)].item->rank;
    size_t shared = shared_by(x, y, (UINT32_MAX - (size_t)(earlier >> 96)) * SYMBOL);
    if (shared == x.size || (shared < y.size && x.at[shared] < y.at[shared])) {
        *seat = (shared == y.size ? REPEAT : code_at(y, shared)) | source_of(later);
        return earlier;
    }
    *seat = code_at(x, shared) | source_of(earlier);
    return later;
}

static inline Code play(Merger *self, Code rising, Code *seat) {
    Code seated = *seat;
    if (__builtin_expect(!without_source(rising ^ seated), 0)) return settle(self, rising, seat);
    /* With a mask, as the outcome is a coin toss that a branch would mispredict. */
    uint64_t swaps = (uint64_t)(rising < seated) - 1;
    Code change = (rising ^ seated) & ((Code)swaps << 64 | swaps);
    *seat = seated ^ change;
    return rising ^ change;
}

/* That source has moved on to this line, which plays its way up the tree. */
static inline Code replay(Merger *self, size_t source, const Item *item) {
    Code winner = item->code, *tree = self->tree;
    for (size_t seat = (source + self->count) / 2; seat; seat /= 2) winner = play(self, winner, tree + seat);
    return winner;
}

/* With many sources, a line has left the nearest cache by the time that it wins. */
__attribute__((always_inline))
static inline void fetch_ahead(const Source *source) {
    Span line = source->item->line;
    __builtin_prefetch(source->item + 2);
    __builtin_prefetch(line.at);
    __builtin_prefetch(line.at + line.size / 2);
    __builtin_prefetch(line.at + line.size);
    /* The next batch comes from farther away. It is fetched in step with the reading of this one. */
    const byte *later = source->at + (line.at - source->items->line.at);
    __builtin_prefetch(later, 0, 2);
    __builtin_prefetch(later + CACHE_LINE, 0, 2);
}

static Code build(Merger *self, size_t seat) {
    if (seat >= self->count) return self->sources[seat - self->count].item->code;
    self->tree[seat] = build(self, 2 * seat);
    return play(self, build(self, 2 * seat + 1), self->tree + seat);
}

/* Fills the block, and returns NONE; or stops early, and returns the source that must be fed first. */
EXPORT ptrdiff_t merger_fill(Merger *self, size_t limit) {
    if (!self->is_built) self->tree[0] = build(self, 1), self->is_built = true;
    Code winner = self->tree[0];
    uint64_t count = 0; /* of the block's last line, while it is still open */
    /* Under -s a repeat has only the same key, and is a line of its own. */
    bool is_stable = self->order.keeps_input_order && !self->order.unique;
    if (self->is_waiting) {
        count = self->counted, self->is_waiting = false;
        winner = replay(self, source_of(winner), self->sources[source_of(winner)].item);
        if (without_source(winner) != REPEAT || is_stable) block_add_count(&self->block, count), count = 0;
    } else {
        block_clear(&self->block);
    }
    while (count || (without_source(winner) != EXHAUSTED && self->block.text.size < limit)) {
        size_t index = source_of(winner);
        Source *source = self->sources + index;
        Item *won = source->item, *next = source->item = won + 1;
        if (!count) block_add_line(&self->block, won->line);
        count += won->count;
        if (next == source->stop) {
            if (source->at == source->end) {
                self->tree[0] = winner, self->counted = count, self->is_waiting = true;
                return (ptrdiff_t)index;
            }
            if (!load_batch(self, index)) return NO_MEMORY;
            next = source->item;
        }
        winner = replay(self, index, next);
        fetch_ahead(source);
        if (without_source(winner) != REPEAT || is_stable) block_add_count(&self->block, count), count = 0;
    }
    self->tree[0] = winner;
    return NONE;
}

EXPORT const Block *merger_block(const Merger *self) { return &self->block; }

EXPORT void merger_free(Merger *self) {
    for (size_t i = 0; i < self->count; i++) {
        free(self->sources[i].ranks[0].at);
        free(self->sources[i].ranks[1].at);
    }
    free(self->sources);
    free(self->tree);
    free(self->block.text.at);
    free(self->block.counts.at);
    free(self);
}

/* There is at least one source, and each is fed before the first fill. */
EXPORT Merger *merger_new(const Order *order, size_t count) {
    Merger *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->order = *order;
    self->sources = calloc(count, sizeof(Source));
    self->tree = calloc(count, sizeof(Code));
    if (self->sources && self->tree) return self->count = count, self;
    merger_free(self);
    return NULL;
}
