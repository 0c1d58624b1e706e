/* Finds a line's keys, and turns them into bytes that memcmp orders as sort(1) would.
 * records/order.py and records/hashing.py do the same in Python; tests hold the two together. */
#include "native.h"

/* The place after that many separators, or NULL. */
static const byte *skip_fields(const byte *at, const byte *end, int separator, int fields) {
    for (; fields > 0; fields--) {
        at = find_byte(at, end, (byte)separator);
        if (!at++) return NULL;
    }
    return at;
}

static const byte *advance(const byte *at, const byte *end, int32_t by) {
    return at && by <= end - at ? at + by : end;
}

Span key_text(const Order *order, const Key *key, Span line) {
    const byte *end = line.at + line.size;
    if (order->scope_fields && line.size) {
        const byte *after = skip_fields(line.at, end, order->scope_separator, order->scope_fields);
        end = (after ? after : end) - 1;
    }
    const byte *field = skip_fields(line.at, end, order->separator, key->first - 1), *stop = end;
    if (!field) return (Span){end, 0};
    if (key->last) {
        int between = key->last - key->first;
        if (key->last_char) {
            stop = advance(skip_fields(field, end, order->separator, between), end, key->last_char);
        } else if ((stop = skip_fields(field, end, order->separator, between + 1))) {
            stop--;
        } else {
            stop = end;
        }
    }
    const byte *start = advance(field, end, key->first_char - 1);
    return (Span){start, stop > start ? (size_t)(stop - start) : 0};
}

static void invert(Bytes *out, size_t from) {
    for (; from < out->size; from++) out->at[from] ^= 255;
}

static void append_text(Bytes *out, Span text) {
    const byte *nul;
    while ((nul = find_byte(text.at, text.at + text.size, 0))) {
        size_t size = (size_t)(nul - text.at) + 1;
        append(out, text.at, size);
        append_byte(out, 255);
        text = (Span){nul + 1, text.size - size};
    }
    append(out, text.at, text.size);
    append(out, "\0", 2);
}

static Span take_digits(const byte **at, const byte *end) {
    const byte *start = *at;
    while (*at < end && **at >= '0' && **at <= '9') ++*at;
    return (Span){start, (size_t)(*at - start)};
}

/* Without leading and trailing zeros. Zero has no digits. */
typedef struct { bool negative; Span whole, fraction; } Digits;

static inline Digits digits_of(Span text, bool strict) {
    const byte *at = text.at, *end = at + text.size;
    while (!strict && at < end && (*at == ' ' || *at == '\t')) at++;
    bool negative = at < end && *at == '-';
    at += negative;
    while (at < end && *at == '0') at++;
    Span whole = take_digits(&at, end), fraction = {at, 0};
    if (at < end && *at++ == '.') fraction = take_digits(&at, end);
    while (fraction.size && fraction.at[fraction.size - 1] == '0') fraction.size--;
    return (Digits){negative && (whole.size || fraction.size), whole, fraction};
}

/* Sign, number of whole digits, digits, end mark. */
static void append_number(Bytes *out, Span text, bool strict) {
    if (strict && !text.size) return append_byte(out, 0);
    Digits digits = digits_of(text, strict);
    bool negative = digits.negative;
    Span whole = digits.whole, fraction = digits.fraction;
    if (!whole.size && !fraction.size) return append_byte(out, 2);
    append_byte(out, negative ? 1 : 3);
    size_t start = out->size;
    append_byte(out, whole.size < 255 ? (byte)whole.size : 255);
    if (whole.size >= 255) append(out, &(uint32_t){__builtin_bswap32((uint32_t)whole.size)}, 4);
    append(out, whole.at, whole.size);
    append(out, fraction.at, fraction.size);
    append_byte(out, 0);
    if (negative) invert(out, start);
}

void append_key(Bytes *out, const Key *key, Span text) {
    size_t start = out->size;
    if (key->numeric) append_number(out, text, key->strict);
    else append_text(out, text);
    if (key->reverse) invert(out, start);
}

void append_sort_key(Bytes *out, const Order *order, Span line) {
    for (const Key *key = order->keys; key < order->keys + order->sort_keys; key++)
        append_key(out, key, key_text(order, key, line));
}

/* XXH64, seed 0. It is here because this library loads in every Python and xxhash's wheel in one. */
static const uint64_t P1 = 0x9E3779B185EBCA87, P2 = 0xC2B2AE3D27D4EB4F, P3 = 0x165667B19E3779F9,
                      P4 = 0x85EBCA77C2B2AE63, P5 = 0x27D4EB2F165667C5;

static uint64_t rotate(uint64_t value, int by) { return value << by | value >> (64 - by); }
static uint64_t mix(uint64_t lane, uint64_t input) { return rotate(lane + input * P2, 31) * P1; }

static uint64_t xxh64(Span text) {
    const byte *at = text.at, *end = at + text.size;
    uint64_t hash = P5;
    if (text.size >= 32) {
        uint64_t lanes[4] = {P1 + P2, P2, 0, -P1};
        for (; end - at >= 32; at += 32)
            for (int i = 0; i < 4; i++) lanes[i] = mix(lanes[i], load64(at + 8 * i));
        hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
        for (int i = 0; i < 4; i++) hash = (hash ^ mix(0, lanes[i])) * P1 + P4;
    }
    hash += text.size;
    for (; end - at >= 8; at += 8) hash = rotate(hash ^ mix(0, load64(at)), 27) * P1 + P4;
    for (; end - at >= 4; at += 4) hash = rotate(hash ^ load32(at) * P1, 23) * P2 + P3;
    for (; at < end; at++) hash = rotate(hash ^ *at * P5, 11) * P1;
    hash = (hash ^ hash >> 33) * P2;
    hash = (hash ^ hash >> 29) * P3;
    return hash ^ hash >> 32;
}

enum { HASHED_DIGITS = 256 };

static byte *put_digits(byte *out, Span digits) {
    size_t size = digits.size < HASHED_DIGITS ? digits.size : HASHED_DIGITS;
    return (byte *)memcpy(out, digits.at, size) + size;
}

/* Equal numbers must land in one part, so their plainest spelling is hashed. */
static uint64_t hash_number(Span text) {
    Digits digits = digits_of(text, false);
    byte plain[2 * HASHED_DIGITS + 2], *end = plain;
    if (digits.negative) *end++ = '-';
    end = put_digits(end, digits.whole.size ? digits.whole : (Span){(const byte *)"0", 1});
    if (digits.fraction.size) *end++ = '.';
    end = put_digits(end, digits.fraction);
    return xxh64((Span){plain, (size_t)(end - plain)});
}

/* One character of UTF-8; the longest start of a broken one reads as U+FFFD. */
static uint32_t take_character(const byte **at, const byte *end) {
    uint32_t lead = *(*at)++;
    if (lead < 0x80) return lead;
    if (lead < 0xC2 || lead > 0xF4) return 0xFFFD;
    int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    byte low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    byte high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t character = lead & (0x3F >> more);
    for (; more; more--, low = 0x80, high = 0xBF) {
        if (*at == end || **at < low || **at > high) return 0xFFFD;
        character = character << 6 | (*(*at)++ & 0x3F);
    }
    return character;
}

uint32_t part_of(const Order *order, Span line) {
    const Key *key = order->keys + order->sort_keys;
    if (order->hash == HASH_XXH64) {
        Span text = key_text(order, key, line);
        return (uint32_t)((key->numeric ? hash_number(text) : xxh64(text)) % (uint64_t)order->parts);
    }
    uint32_t hash = order->hash == HASH_BYTES_FROM_1;
    for (int left = order->hash_keys; left; left--, key++) {
        Span text = key_text(order, key, line);
        for (const byte *at = text.at, *end = at + text.size; at < end;) {
            if (order->hash == HASH_NUMBER) {
                hash = 10 * hash + *at++ - '0';
                continue;
            }
            if (order->hash != HASH_UTF16) {
                hash = 31 * hash + (uint32_t)(int8_t)*at++;
                continue;
            }
            uint32_t unit = take_character(&at, end);
            if (unit > 0xFFFF) {
                hash = 31 * hash + 0xD7C0 + (unit >> 10);
                unit = 0xDC00 + (unit & 1023);
            }
            hash = 31 * hash + unit;
        }
    }
    return (hash & 0x7FFFFFFF) % (uint32_t)order->parts;
}
