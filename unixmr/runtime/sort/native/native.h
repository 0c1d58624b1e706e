/* What the sorter's source files share. It is a plain library, which ../ctypes_bindings.py calls.
 * All buffers hold whole lines, each ended by '\n';
 * a Span of a line leaves that byte out. Nothing here reads past the end of a buffer. */
#ifndef UNIXMR_NATIVE_H
#define UNIXMR_NATIVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#if defined(__ARM_NEON)
#include <arm_neon.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

#define EXPORT __attribute__((visibility("default")))

/* What a function returns in place of an index or a place. */
enum { NONE = -1, NO_MEMORY = -2 };

enum { CACHE_LINE = 64 };

typedef unsigned char byte;
typedef struct { const byte *at; size_t size; } Span;

/* ---- Growing byte strings. A failed allocation sticks, so callers check once. ---- */

typedef struct { byte *at; size_t size, room; bool failed; } Bytes;

static inline bool reserve(Bytes *bytes, size_t more) {
    if (bytes->size + more <= bytes->room && bytes->at) return true;
    size_t room = bytes->size + more + bytes->size / 2 + 64;
    byte *grown = realloc(bytes->at, room);
    if (!grown) return !(bytes->failed = true);
    bytes->at = grown;
    bytes->room = room;
    return true;
}

static inline void append(Bytes *bytes, const void *from, size_t size) {
    if (!reserve(bytes, size)) return;
    memcpy(bytes->at + bytes->size, from, size);
    bytes->size += size;
}

static inline void append_byte(Bytes *bytes, byte value) {
    if (reserve(bytes, 1)) bytes->at[bytes->size++] = value;
}

/* ---- Lines and their counts ---- */

/* Sixteen bytes. A comparison of them gives 255 where it holds, and 0 elsewhere. */
typedef byte Lanes __attribute__((vector_size(16)));

static inline Lanes lanes_at(const byte *at) { Lanes bytes; memcpy(&bytes, at, 16); return bytes; }

/* One bit for each match of a comparison. They lie MARK_STEP bits apart. */
#if defined(__ARM_NEON)
enum { MARK_STEP = 4 };
static inline uint64_t marks_in(Lanes matches) {
    return vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16((uint16x8_t)matches, 4)), 0) & 0x1111111111111111;
}
#elif defined(__SSE2__)
enum { MARK_STEP = 1 };
static inline uint64_t marks_in(Lanes matches) { return (uint64_t)_mm_movemask_epi8((__m128i)matches); }
#else
enum { MARK_STEP = 1 };
static inline uint64_t marks_in(Lanes matches) {
    uint64_t marks = 0;
    for (int i = 0; i < 16; i++) marks |= (uint64_t)(matches[i] & 1) << i;
    return marks;
}
#endif

/* Likewise for 64 bytes, with one bit each. */
static inline uint64_t bits_of(const Lanes matches[4]) {
#if defined(__ARM_NEON)
    const uint8x16_t bits = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t marks[4];
    for (int i = 0; i < 4; i++) marks[i] = (uint8x16_t)matches[i] & bits;
    uint8x16_t sums = vpaddq_u8(vpaddq_u8(marks[0], marks[1]), vpaddq_u8(marks[2], marks[3]));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
#else
    uint64_t marks = 0;
    for (int i = 0; i < 4; i++) marks |= marks_in(matches[i]) << 16 * i;
    return marks;
#endif
}

static inline uint64_t marks_of(const byte *at, byte wanted) { return marks_in((Lanes)(lanes_at(at) == wanted)); }

static inline uint64_t wide_marks_of(const byte *at, byte wanted) {
    Lanes matches[4];
    for (int i = 0; i < 4; i++) matches[i] = (Lanes)(lanes_at(at + 16 * i) == wanted);
    return bits_of(matches);
}

/* memchr, but inline: for most lines the call would cost more than the search. */
static inline const byte *find_byte(const byte *at, const byte *end, byte wanted) {
    for (int round = 0; round < 8 && end - at >= 16; round++, at += 16) {
        uint64_t marks = marks_of(at, wanted);
        if (marks) return at + __builtin_ctzll(marks) / MARK_STEP;
    }
    return memchr(at, wanted, (size_t)(end - at));
}

static inline Span take_line(const byte **at, const byte *end) {
    const byte *stop = find_byte(*at, end, '\n');
    Span line = {*at, (size_t)((stop ? stop : end) - *at)};
    *at = stop ? stop + 1 : end;
    return line;
}

enum { BATCH = 64 };

/* Up to `most` lines, which is at most BATCH. Few branches depend on their lengths. */
static inline size_t take_lines(const byte **at, const byte *end, Span *lines, size_t most) {
    const byte *stops[BATCH + 64], *start = *at, *row = start;
    size_t found = 0, count = 0;
    /* In rows of 64 bytes. This loop is twice as fast as the next, but takes one line's end a row. */
    for (; found < most && end - row >= 64; row += 64) {
        uint64_t marks = wide_marks_of(row, '\n');
        if (marks & (marks - 1)) break;
        stops[found] = row + __builtin_ctzll(marks | 1ull << 63);
        found += marks != 0;
    }
    for (; found < most && end - row >= 64; row += 64) {
        uint64_t marks = wide_marks_of(row, '\n');
        const byte **stop = stops + found;
        found += (size_t)__builtin_popcountll(marks);
        do { /* Four at a time. Those too many are written over, or never read. */
            for (int i = 0; i < 4; i++, marks &= marks - 1) *stop++ = row + __builtin_ctzll(marks | 1ull << 63);
        } while (marks);
    }
    for (; count < most && count < found; start = stops[count++] + 1)
        lines[count] = (Span){start, (size_t)(stops[count] - start)};
    while (count < most && start < end) lines[count++] = take_line(&start, end);
    *at = start;
    return count;
}

/* Counts are LEB128. A block without counts holds each line once. */
static inline uint64_t take_count(const byte **at, const byte *end) {
    if (*at >= end) return 1;
    uint64_t count = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        byte next = *(*at)++;
        count |= (uint64_t)(next & 127) << shift;
        if (next < 128) break;
    }
    return count;
}

static inline bool same(Span a, Span b) { return a.size == b.size && !memcmp(a.at, b.at, a.size); }

static inline int compare(Span a, Span b) {
    int order = memcmp(a.at, b.at, a.size < b.size ? a.size : b.size);
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

/* ---- Comparing seven bytes at a time ---- */

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || !defined(__SIZEOF_INT128__)
#error "The native sorter needs a little-endian 64-bit machine; others use sort(1)."
#endif

static inline uint64_t load64(const byte *at) { uint64_t v; memcpy(&v, at, 8); return v; }
static inline uint32_t load32(const byte *at) { uint32_t v; memcpy(&v, at, 4); return v; }

/* Up to seven bytes, the first in the lowest place. */
static inline uint64_t load_short(const byte *at, size_t size) {
    if (size >= 4) return load32(at) | (uint64_t)load32(at + size - 4) << (8 * (size - 4));
    if (!size) return 0;
    return at[0] | (uint64_t)at[size / 2] << (8 * (size / 2))
                 | (uint64_t)at[size - 1] << (8 * (size - 1));
}

enum { SYMBOL = 7 };

/* Seven bytes, then how many of them are real: that tells a line's end from a NUL. */
static inline uint64_t symbol(const byte *at, size_t left) {
    if (left >= 8) return (__builtin_bswap64(load64(at)) & ~(uint64_t)255) | SYMBOL;
    return __builtin_bswap64(load_short(at, left)) | left;
}

static inline size_t shared_prefix(const byte *a, const byte *b, size_t from, size_t limit) {
    for (; from + 8 <= limit; from += 8) {
        uint64_t differs = load64(a + from) ^ load64(b + from);
        if (differs) return from + (size_t)__builtin_ctzll(differs) / 8;
    }
    while (from < limit && a[from] == b[from]) from++;
    return from;
}

/* ---- Orders. The layout is that of Order.as_struct(). ---- */

enum { MAX_KEYS = 66, PART_BYTES = 4 };
enum { NO_HASH, HASH_XXH64, HASH_BYTES_FROM_1, HASH_BYTES_FROM_0, HASH_UTF16, HASH_NUMBER };

/* `kind` and `only` hold a flag's letter, or 0. */
typedef struct {
    int32_t first, first_char, last, last_char, numeric, reverse, strict;
    int32_t kind, only, folds_case, skips_first_blanks, skips_last_blanks, precision;
} Key;
typedef struct {
    int32_t separator, scope_separator, scope_fields, hash, parts, sort_keys, hash_keys;
    int32_t blanks, keeps_input_order, unique;
    Key keys[MAX_KEYS]; /* the sort keys, then the hashed ones */
} Order;

/* Whether it takes only equal bytes for equal. */
static inline bool is_plain(const Key *key) { return !(key->numeric | key->kind | key->only | key->folds_case); }

Span key_text(const Order *order, const Key *key, Span line);
void append_key(Bytes *out, const Key *key, Span text);
void append_sort_key(Bytes *out, const Order *order, Span line);
uint64_t xxh64(Span text);
uint32_t part_of(const Order *order, Span line);

/* ---- numbers.c ---- */

static inline bool is_blank(byte c) { return c == ' ' || c == '\t'; }
static inline bool is_digit(byte c) { return c >= '0' && c <= '9'; }
static inline bool is_letter(byte c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }

static inline void invert(Bytes *out, size_t from) {
    byte *at = out->at;
    for (size_t size = out->size; from < size; from++) at[from] ^= 255;
}

static inline Span take_digits(const byte **at, const byte *end) {
    const byte *start = *at;
    while (*at < end && is_digit(**at)) ++*at;
    return (Span){start, (size_t)(*at - start)};
}

/* Without leading and trailing zeros. Zero has no digits. */
typedef struct { bool negative; Span whole, fraction; } Digits;

static inline Digits digits_of(Span text, bool strict) {
    const byte *at = text.at, *end = at + text.size;
    while (!strict && at < end && is_blank(*at)) at++;
    bool negative = at < end && *at == '-';
    at += negative;
    while (at < end && *at == '0') at++;
    Span whole = take_digits(&at, end), fraction = {at, 0};
    if (at < end && *at++ == '.') fraction = take_digits(&at, end);
    while (fraction.size && fraction.at[fraction.size - 1] == '0') fraction.size--;
    return (Digits){negative && (whole.size || fraction.size), whole, fraction};
}

void append_length(Bytes *out, size_t length);
void append_decimal(Bytes *out, Span text, bool strict);
void append_human(Bytes *out, Span text, bool folds_case);
void append_general(Bytes *out, Span text, int precision);

/* ---- radix.c ---- */

typedef struct { uint64_t symbol; uint32_t offset, size; } Entry;
void sort_entries(const byte *text, Entry *entries, Entry *spare, size_t count);
void begin_sorting(const byte *text, Entry *entries, Entry *spare, size_t count);
Entry *sort_further(const byte *text, Entry *entry, const Entry *end, Entry *spare);

/* ---- A block under construction: different lines, and how often each occurs ---- */

typedef struct { Bytes text, counts; size_t lines; bool repeats; uint32_t part; } Block;

static inline void block_clear(Block *block) {
    block->text.size = block->counts.size = block->lines = block->repeats = 0;
}

static inline void block_add_line(Block *block, Span line) {
    if (!reserve(&block->text, line.size + 1)) return;
    byte *to = block->text.at + block->text.size;
    block->text.size += line.size + 1;
    block->lines++;
    memcpy(to, line.at, line.size);
    to[line.size] = '\n';
}

static inline void block_begin_counts(Block *block) {
    for (size_t earlier = 1; earlier < block->lines; earlier++) append_byte(&block->counts, 1);
    block->repeats = true;
}

/* For its last line. No count is written until one is more than 1. */
__attribute__((always_inline))
static inline void block_add_count(Block *block, uint64_t count) {
    if (!block->repeats && count == 1) return;
    if (!block->repeats) block_begin_counts(block);
    for (; count >= 128; count >>= 7) append_byte(&block->counts, (byte)(count | 128));
    append_byte(&block->counts, (byte)count);
}

#endif
