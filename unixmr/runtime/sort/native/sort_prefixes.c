/* Puts a tag before each line, and takes it away again. ../sort_prefixes.py says what tags are for. */
#include "native.h"

enum { TAG_SIZE = 9 };
enum { PLACE, RANDOM, CONTENT };

/* The last step of SplitMix64. */
static uint64_t mixed(uint64_t value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

/* `state` lasts from chunk to chunk: the base, the lines so far, and the last line's hash. */
static uint64_t next_tag(int kind, uint64_t state[3], Span line) {
    const uint64_t golden = 0x9E3779B97F4A7C15;
    if (kind == PLACE) return state[0] + state[1]++;
    if (kind == RANDOM) return mixed(state[0] + golden * state[1]++) >> 1;
    uint64_t hash = xxh64(line);
    state[1] = hash == state[2] ? state[1] + 1 : 0;
    state[2] = hash;
    return mixed(mixed(state[0] + hash) + golden * state[1]) >> 1;
}

/* `out` has room for the text, and for a tag for each of its lines. */
EXPORT void tag_lines(const byte *text, size_t size, int kind, uint64_t state[3], byte *out) {
    for (const byte *end = text + size; text < end;) {
        Span lines[BATCH];
        for (size_t count = take_lines(&text, end, lines, BATCH), i = 0; i < count; i++) {
            uint64_t tag = next_tag(kind, state, lines[i]);
            for (int at = 0; at < TAG_SIZE; at++) *out++ = (byte)(128 | tag >> 7 * (TAG_SIZE - 1 - at));
            out = (byte *)memcpy(out, lines[i].at, lines[i].size + 1) + lines[i].size + 1;
        }
    }
}

/* With a `key_end` that is not NONE, all up to that byte goes too. */
EXPORT void untag_lines(const byte *text, size_t size, int key_end, Bytes *out) {
    if (!reserve(out, size)) return;
    for (const byte *end = text + size; text < end;) {
        Span lines[BATCH];
        for (size_t count = take_lines(&text, end, lines, BATCH), i = 0; i < count; i++) {
            const byte *stop = lines[i].at + lines[i].size;
            const byte *start = lines[i].size < TAG_SIZE ? stop : lines[i].at + TAG_SIZE;
            const byte *found = key_end == NONE ? NULL : find_byte(start, stop, (byte)key_end);
            start = found ? found + 1 : start;
            memcpy(out->at + out->size, start, (size_t)(stop - start) + 1);
            out->size += (size_t)(stop - start) + 1;
        }
    }
}
