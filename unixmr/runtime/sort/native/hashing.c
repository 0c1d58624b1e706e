/* A line's hash part. records/hashing.py does the same in Python; tests hold the two together. */
#include "native.h"

/* XXH64, seed 0. It is here because this library loads in every Python and xxhash's wheel in one. */
static const uint64_t P1 = 0x9E3779B185EBCA87, P2 = 0xC2B2AE3D27D4EB4F, P3 = 0x165667B19E3779F9,
                      P4 = 0x85EBCA77C2B2AE63, P5 = 0x27D4EB2F165667C5;

static uint64_t rotate(uint64_t value, int by) { return value << by | value >> (64 - by); }
static uint64_t mix(uint64_t lane, uint64_t input) { return rotate(lane + input * P2, 31) * P1; }

uint64_t xxh64(Span text) {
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

static uint64_t hash_key(const Key *key, Span text) {
    if (key->numeric) return hash_number(text);
    if (is_plain(key)) return xxh64(text);
    Bytes encoded = {0};
    Key forward = *key;
    forward.reverse = false;
    append_key(&encoded, &forward, text);
    uint64_t hash = xxh64((Span){encoded.at, encoded.size});
    free(encoded.at);
    return hash;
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
        return (uint32_t)(hash_key(key, text) % (uint64_t)order->parts);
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
