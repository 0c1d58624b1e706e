/* What cut -f, awk that prints fields, and grep for a fixed string make of whole lines.
 * ../../task/native_filters.py says when each stands in for the real program. */
#include "native.h"

enum { MAX_FIELD = 255, WHOLE_LINE = 0, LAST_FIELD = -1, NO_FIELD = -2, BLANKS = -1 };

/* A bit for each of the line's next 64 bytes that separates fields. */
static inline uint64_t separators_at(const byte *at, const byte *end, int separator) {
    byte padded[64];
    if (end - at < 64) at = memcpy(memset(padded, 0, 64), at, (size_t)(end - at));
    if (separator != BLANKS) return wide_marks_of(at, (byte)separator);
    Lanes matches[4];
    for (int i = 0; i < 4; i++) {
        Lanes bytes = lanes_at(at + 16 * i);
        matches[i] = (Lanes)((bytes == ' ') | (bytes == '\t'));
    }
    return bits_of(matches);
}

/* Finds the first `wanted` edges in a line, and returns how many it has. An edge is a separator's
 * place or, between blanks, the start or end of a field. */
static inline size_t find_edges(Span line, const byte *end, int separator, size_t wanted, uint32_t *edges) {
    size_t found = 0;
    uint64_t after_a_blank = 1;
    for (size_t row = 0; row < line.size && found < wanted; row += 64) {
        uint64_t marks = separators_at(line.at + row, end, separator);
        if (separator == BLANKS) {
            uint64_t shifted = marks << 1 | after_a_blank;
            after_a_blank = marks >> 63;
            marks ^= shifted;
        }
        if (line.size - row < 64) marks &= (1ull << (line.size - row)) - 1;
        for (; marks && found < wanted; marks &= marks - 1)
            edges[found++] = (uint32_t)(row + (size_t)__builtin_ctzll(marks));
    }
    return found;
}

/* `to` has room for 32 bytes more than the text, so that a short one is copied without a call. */
static inline byte *put(byte *to, Span text, const byte *end) {
    if (text.size <= 32 && end - text.at >= 32) memcpy(to, text.at, 32);
    else memcpy(to, text.at, text.size);
    return to + text.size;
}

/* `ranges` ascend, and has each one's first and last field. A last of 0 means all the rest. */
EXPORT bool cut_fields(const byte *text, size_t start, size_t stop, int separator, const int32_t *ranges,
                       size_t count, bool only_delimited, Bytes *out) {
    size_t wanted = (size_t)(ranges[2 * count - 1] ? ranges[2 * count - 1] : ranges[2 * count - 2]);
    if (wanted > MAX_FIELD || !reserve(out, stop - start + 32)) return false;
    byte *to = out->at + out->size;
    for (const byte *at = text + start, *end = text + stop; at < end;) {
        Span lines[BATCH];
        for (size_t taken = take_lines(&at, end, lines, BATCH), i = 0; i < taken; i++) {
            Span line = lines[i];
            uint32_t edges[MAX_FIELD];
            size_t found = find_edges(line, end, separator, wanted, edges);
            if (!found && only_delimited) continue;
            if (!found) to = put(to, line, end);
            for (size_t n = 0; found && n < count && (size_t)ranges[2 * n] <= found + 1; n++) {
                size_t first = (size_t)ranges[2 * n], last = (size_t)ranges[2 * n + 1];
                size_t from = first > 1 ? edges[first - 2] + !n : 0; /* Later ranges keep a separator. */
                size_t up_to = last && last <= found ? edges[last - 1] : line.size;
                to = put(to, (Span){line.at + from, up_to - from}, end);
            }
            *to++ = '\n';
        }
    }
    out->size = (size_t)(to - out->at);
    return true;
}

/* Awks differ on whether NUL ends a line, and on whether VT, FF and CR are blanks. */
static bool awks_may_differ(const byte *at, const byte *end, int separator) {
    byte controls = separator == BLANKS ? 3 : 0, found = 0;
    for (; at < end; at++) found |= (byte)(!*at | ((byte)(*at - '\v') < controls));
    return found;
}

static Span last_field(Span line, int separator) {
    const byte *stop = line.at + line.size;
    while (separator == BLANKS && stop > line.at && is_blank(stop[-1])) stop--;
    if (stop == line.at) return line; /* NF is 0 then. */
    const byte *from = stop;
    while (from > line.at && !(separator == BLANKS ? is_blank(from[-1]) : from[-1] == separator)) from--;
    return (Span){from, (size_t)(stop - from)};
}

static inline Span field_of(Span line, int field, int separator, const uint32_t *edges, size_t found) {
    if (field <= 0) return field == LAST_FIELD ? last_field(line, separator) : (Span){line.at, field ? 0 : line.size};
    size_t before = (size_t)field - 1, from, up_to;
    if (separator == BLANKS) {
        from = 2 * before < found ? edges[2 * before] : line.size;
        up_to = 2 * before + 1 < found ? edges[2 * before + 1] : line.size;
    } else {
        from = !before ? 0 : before <= found ? edges[before - 1] + 1 : line.size;
        up_to = before < found ? edges[before] : line.size;
    }
    return (Span){line.at + from, up_to - from};
}

/* `items` has pairs: a field, and how many of the bytes of `constants` follow it. */
EXPORT bool print_fields(const byte *text, size_t start, size_t stop, int separator, const int32_t *items,
                         size_t count, const byte *constants, Bytes *out) {
    size_t wanted = 0, added = 32;
    for (size_t n = 0; n < count; n++) {
        if (items[2 * n] > (int32_t)wanted) wanted = (size_t)items[2 * n];
        added += (size_t)items[2 * n + 1];
    }
    if (wanted > MAX_FIELD || awks_may_differ(text + start, text + stop, separator)) return false;
    for (const byte *at = text + start, *end = text + stop; at < end;) {
        Span lines[BATCH];
        for (size_t taken = take_lines(&at, end, lines, BATCH), i = 0; i < taken; i++) {
            uint32_t edges[2 * MAX_FIELD];
            size_t found = find_edges(lines[i], end, separator, separator == BLANKS ? 2 * wanted : wanted, edges);
            if (!reserve(out, count * lines[i].size + added)) return false;
            byte *to = out->at + out->size;
            const byte *constant = constants;
            for (size_t n = 0; n < count; n++) {
                to = put(to, field_of(lines[i], items[2 * n], separator, edges, found), end);
                for (int32_t left = items[2 * n + 1]; left; left--) *to++ = *constant++;
            }
            out->size = (size_t)(to - out->at);
        }
    }
    return true;
}

/* Four of the pattern's bytes are compared at 64 places at once, and only then all of it. */
static inline const byte *find_string(const byte *at, const byte *end, Span pattern) {
    size_t last = pattern.size - 1, probes[4] = {0, last / 3, last - last / 3, last};
    for (; (size_t)(end - at) >= 64 + last; at += 64) {
        Lanes matches[4];
        for (int i = 0; i < 4; i++) {
            matches[i] = ~(Lanes){0};
            for (int n = 0; n < 4; n++) matches[i] &= (Lanes)(lanes_at(at + 16 * i + probes[n]) == pattern.at[probes[n]]);
        }
        for (uint64_t marks = bits_of(matches); marks; marks &= marks - 1)
            if (!memcmp(at + __builtin_ctzll(marks), pattern.at, pattern.size)) return at + __builtin_ctzll(marks);
    }
    for (; (size_t)(end - at) > last; at++)
        if (*at == *pattern.at && !memcmp(at, pattern.at, pattern.size)) return at;
    return NULL;
}

static inline const byte *start_of_line(const byte *first, const byte *at) {
    for (; at - first >= 16; at -= 16) {
        uint64_t marks = marks_of(at - 16, '\n');
        if (marks) return at - 15 + (63 - __builtin_clzll(marks)) / MARK_STEP;
    }
    while (at > first && at[-1] != '\n') at--;
    return at;
}

/* The pattern is not empty, and has no line end. */
EXPORT bool grep_lines(const byte *text, size_t start, size_t stop, const byte *pattern, size_t size,
                       bool inverts, Bytes *out) {
    const byte *at = text + start, *end = text + stop, *match;
    while ((match = find_string(at, end, (Span){pattern, size}))) {
        const byte *line = start_of_line(at, match), *next = find_byte(match, end, '\n') + 1;
        if (inverts) append(out, at, (size_t)(line - at));
        else append(out, line, (size_t)(next - line));
        at = next;
    }
    if (inverts) append(out, at, (size_t)(end - at));
    return true;
}
