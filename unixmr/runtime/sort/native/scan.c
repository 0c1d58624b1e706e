/* Single passes over a buffer of lines. sort/engine.py says what each returns. */
#include "native.h"

EXPORT void bytes_free(Bytes *bytes) {
    free(bytes->at);
    *bytes = (Bytes){0};
}

EXPORT size_t count_lines(const byte *text, size_t size) {
    size_t at = 0, lines = 0;
    /* In byte-wide tallies, which are emptied before they can overflow. A match compares as -1. */
    while (size - at >= 64) {
        Lanes tallies[4] = {{0}};
        size_t rows = (size - at) / 64 < 255 ? (size - at) / 64 : 255;
        for (; rows; rows--, at += 64) {
            for (int i = 0; i < 4; i++) tallies[i] -= (Lanes)(lanes_at(text + at + 16 * i) == '\n');
        }
        for (int i = 0; i < 64; i++) lines += ((const byte *)tallies)[i];
    }
    for (; at < size; at++) lines += text[at] == '\n';
    return lines;
}

EXPORT void measure(const byte *at, size_t text_size, const byte *counts, size_t counts_size, int separator,
                    uint64_t totals[3]) {
    uint64_t records = 0, size = 0, bare = 0;
    for (const byte *end = at + text_size, *counts_end = counts + counts_size; at < end;) {
        Span line = take_line(&at, end);
        uint64_t count = take_count(&counts, counts_end);
        records += count;
        size += count * (line.size + 1);
        const byte *first = find_byte(line.at, end - at > 16 ? at + 16 : end, (byte)separator);
        if (!first || first >= at) bare += count;
    }
    totals[0] = records, totals[1] = size, totals[2] = bare;
}

/* Appends each offset as a uint64_t. */
EXPORT void locate(const byte *text, size_t text_size, const byte *counts, size_t counts_size, uint64_t position,
                   uint64_t stride, Bytes *out) {
    uint64_t passed = 0;
    for (const byte *at = text, *end = at + text_size, *counts_end = counts + counts_size; at < end;) {
        Span line = take_line(&at, end);
        passed += take_count(&counts, counts_end) * (line.size + 1);
        for (; stride && position < passed; position += stride)
            append(out, &(uint64_t){(uint64_t)(line.at - text)}, sizeof(uint64_t));
    }
}

/* `place` is where it goes on: in the text, in the counts, and among the repeats of that line. */
EXPORT void expand(const byte *text, size_t text_size, const byte *counts, size_t counts_size, size_t limit,
                   uint64_t place[3], Bytes *out) {
    size_t text_at = place[0], counts_at = place[1];
    uint64_t given = place[2];
    reserve(out, limit + 256);
    while (text_at < text_size && out->size < limit && !out->failed) {
        const byte *at = text + text_at, *count_at = counts + counts_at;
        size_t size = (take_line(&at, text + text_size), (size_t)(at - text) - text_at);
        uint64_t left = take_count(&count_at, counts + counts_size) - given;
        uint64_t copies = left == 1 ? 1 : (limit - out->size + size - 1) / size;
        if (copies > left) copies = left;
        if (!reserve(out, copies * size)) break;
        byte *first = out->at + out->size;
        if (copies) memcpy(first, text + text_at, size);
        for (size_t done = size, all = copies * size; done < all; done *= 2)
            memcpy(first + done, first, done < all - done ? done : all - done);
        out->size += copies * size;
        given += copies;
        if (copies == left) text_at = (size_t)(at - text), counts_at = (size_t)(count_at - counts), given = 0;
    }
    place[0] = text_at, place[1] = counts_at, place[2] = given;
}

/* As for sort -r, whose key need not be built. */
static bool only_descends(const Order *order) {
    const Key descending = {.first = 1, .first_char = 1, .reverse = 1};
    return order->sort_keys == 1 && !order->scope_fields && !memcmp(order->keys, &descending, sizeof(Key));
}

/* `direction` is 1 for lines that should ascend, and -1 for those that should descend. */
static ptrdiff_t first_turn(const byte *at, const byte *end, int direction) {
    Span last = take_line(&at, end), lines[BATCH];
    uint64_t last_symbol = symbol(last.at, last.size);
    for (ptrdiff_t index = 1; at < end;) {
        for (size_t i = 0, count = take_lines(&at, end, lines, BATCH); i < count; i++, index++) {
            uint64_t own_symbol = symbol(lines[i].at, lines[i].size);
            int order = last_symbol == own_symbol ? compare(last, lines[i]) : last_symbol > own_symbol ? 1 : -1;
            if (direction > 0 ? order > 0 : order < 0) return index;
            last = lines[i], last_symbol = own_symbol;
        }
    }
    return NONE;
}

EXPORT ptrdiff_t first_disorder(const Order *order, const byte *at, size_t size, bool backwards) {
    bool ties_are_wrong = backwards && order->keeps_input_order;
    if (!order->sort_keys) return first_turn(at, at + size, backwards ? -1 : 1);
    if (only_descends(order) && !ties_are_wrong) return first_turn(at, at + size, backwards ? 1 : -1);
    ptrdiff_t index = 0, found = NONE;
    Bytes keys[2] = {{0}, {0}};
    Span last = {at, 0};
    for (const byte *end = at + size; at < end && found == NONE; index++) {
        Span line = take_line(&at, end);
        Bytes *key = &keys[index & 1], *last_key = &keys[~index & 1];
        key->size = 0;
        append_sort_key(key, order, line);
        if (key->failed) break;
        if (index) {
            int rank = compare((Span){last_key->at, last_key->size}, (Span){key->at, key->size});
            if (!rank && !order->keeps_input_order) rank = compare(last, line);
            if (rank ? (rank < 0) == backwards : ties_are_wrong) found = index;
        }
        last = line;
    }
    free(keys[0].at);
    free(keys[1].at);
    return keys[0].failed || keys[1].failed ? NO_MEMORY : found;
}

/* `out` has room for `size` bytes. */
EXPORT void last_line_first(const byte *at, size_t size, byte *out) {
    Span lines[BATCH];
    byte *to = out + size;
    for (const byte *end = at + size; at < end;) {
        for (size_t i = 0, count = take_lines(&at, end, lines, BATCH); i < count; i++) {
            to -= lines[i].size + 1;
            memcpy(to, lines[i].at, lines[i].size + 1);
        }
    }
}

EXPORT void lines_up_to(const Order *order, const byte *at, size_t size, const byte *last, size_t last_size,
                        Bytes *out) {
    Span bound = {last, last_size};
    Bytes bound_key = {0}, key = {0};
    append_sort_key(&bound_key, order, bound);
    for (const byte *end = at + size; at < end && !bound_key.failed;) {
        Span line = take_line(&at, end);
        int by_key = 0;
        key.size = 0;
        /* Key by key, as the first settles nearly all. No key's bytes start those of another. */
        for (const Key *own = order->keys; own < order->keys + order->sort_keys && !by_key; own++) {
            append_key(&key, own, key_text(order, own, line));
            if (key.failed) break;
            by_key = memcmp(key.at, bound_key.at, key.size < bound_key.size ? key.size : bound_key.size);
        }
        if (by_key < 0 || (!by_key && !order->keeps_input_order && compare(line, bound) < 0))
            append(out, line.at, line.size + 1);
    }
    out->failed |= key.failed || bound_key.failed;
    free(key.at);
    free(bound_key.at);
}

EXPORT void tally(const byte *at, size_t size, const byte *counts, size_t counts_size, int width,
                  bool keeps_single, bool keeps_repeated, Bytes *out) {
    for (const byte *end = at + size, *counts_end = counts + counts_size; at < end;) {
        Span line = take_line(&at, end);
        uint64_t count = take_count(&counts, counts_end);
        if (!(count == 1 ? keeps_single : keeps_repeated)) continue;
        if (width) {
            byte text[32], *stop = text + sizeof text, *digit = stop;
            *--digit = ' ';
            do *--digit = (byte)('0' + count % 10); while (count /= 10);
            while (stop - digit <= width && digit > text) *--digit = ' ';
            append(out, digit, (size_t)(stop - digit));
        }
        append(out, line.at, line.size + 1);
    }
}
