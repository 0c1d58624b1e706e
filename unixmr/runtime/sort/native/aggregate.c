/* The built-in reducers' scan, for numbers of up to 36 digits. It returns false for a buffer
 * that holds anything else; task/aggregates.py then does that buffer, with the same result. */
#include "native.h"

enum { SUM, COUNT, MIN, MAX, MEAN };
enum { MAX_DIGITS = 36, MEAN_PLACES = 16 };

typedef __int128 Wide;
typedef struct { Wide digits; int places; } Number;
typedef struct { Span key; Number value; uint64_t count; } Tally;

static const Wide LIMIT = (Wide)1000000000000000000 * 1000000000000000000;

static Wide magnitude(Wide value) { return value < 0 ? -value : value; }

/* Long division of a value that is not negative. Wide's own would need the compiler's library: see setup.py. */
static inline Wide quotient(Wide value, uint32_t divisor) {
    uint64_t high = (uint64_t)(value >> 64), low = (uint64_t)value;
    if (!high) return low / divisor;
    uint64_t middle = high % divisor << 32 | low >> 32;
    uint64_t last = middle % divisor << 32 | (uint32_t)low;
    return (Wide)(high / divisor) << 64 | (middle / divisor << 32 | last / divisor);
}

static bool parse(Span text, Number *number) {
    const byte *at = text.at, *end = at + text.size;
    bool negative = at < end && *at == '-';
    int digits = 0, places = -1;
    Wide value = 0;
    for (at += negative; at < end; at++) {
        if (*at == '.' && places < 0) {
            places = 0;
        } else if (*at >= '0' && *at <= '9' && digits++ < MAX_DIGITS) {
            value = value * 10 + (*at - '0');
            places += places >= 0;
        } else {
            return false;
        }
    }
    *number = (Number){negative ? -value : value, places < 0 ? 0 : places};
    return digits;
}

static bool widen(Number *number, int places) {
    for (; number->places < places; number->places++)
        if (magnitude(number->digits *= 10) >= LIMIT) return false;
    return true;
}

static void append_number(Bytes *out, Number number) {
    byte text[2 * MAX_DIGITS + MEAN_PLACES], *end = text + sizeof text, *at = end;
    Wide left = magnitude(number.digits);
    for (int place = number.places; left || place >= 0; place--) {
        Wide rest = quotient(left, 10);
        byte digit = (byte)(left - rest * 10);
        left = rest;
        if (place == 0 && at < end) *--at = '.';
        if (digit || at < end || place <= 0) *--at = (byte)('0' + digit);
    }
    if (number.digits < 0) *--at = '-';
    append(out, at, (size_t)(end - at));
}

static void append_tally(Bytes *out, const Tally *tally, byte separator, bool with_count) {
    append(out, tally->key.at, tally->key.size);
    append_byte(out, separator);
    append_number(out, tally->value);
    if (with_count) {
        append_byte(out, separator);
        append_number(out, (Number){tally->count, 0});
    }
    append_byte(out, '\n');
}

static bool take_last_field(Span *line, byte separator, Number *number) {
    size_t start = line->size;
    while (start && line->at[start - 1] != separator) start--;
    Span field = {line->at + start, line->size - start};
    line->size = start - 1;
    return start && parse(field, number);
}

static bool read_partial(Span line, int kind, byte separator, Tally *tally) {
    Number count = {1, 0};
    if (kind == MEAN && !take_last_field(&line, separator, &count)) return false;
    if (count.places || count.digits < 1 || count.digits > INT64_MAX) return false;
    if (!take_last_field(&line, separator, &tally->value)) return false;
    tally->key = line, tally->count = (uint64_t)count.digits;
    return true;
}

static bool read_record(Span line, uint64_t count, int kind, const Order *order, Tally *tally) {
    static const Key first_field = {.first = 1, .first_char = 1, .last = 1};
    tally->key = key_text(order, order->sort_keys ? order->keys : &first_field, line);
    tally->count = count;
    if (kind == COUNT) return tally->value = (Number){count, 0}, true;
    const byte *key_end = tally->key.at + tally->key.size, *end = line.at + line.size;
    if (key_end == end || !parse((Span){key_end + 1, (size_t)(end - key_end - 1)}, &tally->value)) return false;
    if (count < 2 || kind == MIN || kind == MAX) return true;
    Wide size = magnitude(tally->value.digits);
    if (size >> 56 && (count > UINT32_MAX || size >= quotient(LIMIT, (uint32_t)count))) return false;
    return magnitude(tally->value.digits *= count) < LIMIT;
}

static bool absorb(Tally *into, Tally next, int kind) {
    if (!widen(&into->value, next.value.places) || !widen(&next.value, into->value.places)) return false;
    Wide *held = &into->value.digits, other = next.value.digits;
    if (kind == MIN) *held = other < *held ? other : *held;
    else if (kind == MAX) *held = other > *held ? other : *held;
    else *held += other;
    into->count += next.count;
    return magnitude(*held) < LIMIT;
}

/* Under -kFn, 1 and 01 are one key. `out` lends the room to find that out. */
static bool is_same_key(const Order *order, Span a, Span b, Bytes *out) {
    if (same(a, b)) return true;
    if (!order->sort_keys || is_plain(order->keys)) return false;
    size_t start = out->size;
    append_key(out, order->keys, a);
    size_t middle = out->size;
    append_key(out, order->keys, b);
    bool equal = !out->failed && same((Span){out->at + start, middle - start}, (Span){out->at + middle, out->size - middle});
    out->size = start;
    return equal;
}

EXPORT bool fold(const Order *order, int kind, bool partials, const byte *at, size_t size, const byte *counts,
                 size_t counts_size, Bytes *out) {
    byte separator = (byte)order->separator;
    Tally held = {{NULL, 0}, {0, 0}, 0}, next;
    for (const byte *end = at + size, *counts_end = counts + counts_size; at < end;) {
        Span line = take_line(&at, end);
        uint64_t count = take_count(&counts, counts_end);
        if (!(partials ? read_partial(line, kind, separator, &next) : read_record(line, count, kind, order, &next)))
            return false;
        for (; partials && count > 1; count--) {
            Tally again;
            if (!read_partial(line, kind, separator, &again) || !absorb(&next, again, kind)) return false;
        }
        if (held.key.at && is_same_key(order, held.key, next.key, out)) {
            if (!absorb(&held, next, kind)) return false;
            continue;
        }
        if (held.key.at) {
            Span before = {held.key.at, held.key.size + 1}, after = {next.key.at, next.key.size + 1};
            if (partials && !order->sort_keys && compare(before, after) > 0) return false;
            append_tally(out, &held, separator, kind == MEAN);
        }
        held = next;
    }
    if (held.key.at) append_tally(out, &held, separator, kind == MEAN);
    return true;
}

EXPORT bool divide(const byte *at, size_t size, int separator, Bytes *out) {
    for (const byte *end = at + size; at < end;) {
        Tally tally;
        if (!read_partial(take_line(&at, end), MEAN, separator, &tally) || tally.count > UINT32_MAX ||
            !widen(&tally.value, tally.value.places + MEAN_PLACES))
            return false;
        Wide total = magnitude(tally.value.digits), mean = quotient(total, (uint32_t)tally.count);
        Wide twice_rest = 2 * (total - mean * tally.count);
        mean += twice_rest > tally.count || (twice_rest == tally.count && (mean & 1));
        tally.value.digits = tally.value.digits < 0 ? -mean : mean;
        append_tally(out, &tally, separator, false);
    }
    return true;
}
