/* Finds a line's keys, and turns them into bytes that memcmp orders as sort(1) would.
 * records/order.py and records/keys.py do the same in Python; tests hold the two together. */
#include "native.h"

/* The place after that many separators, or NULL. */
static const byte *skip_fields(const byte *at, const byte *end, int separator, int fields) {
    for (; fields > 0; fields--) {
        at = find_byte(at, end, (byte)separator);
        if (!at++) return NULL;
    }
    return at;
}

static const byte *skip_blanks(const byte *at, const byte *end) {
    while (at < end && is_blank(*at)) at++;
    return at;
}

/* Such a field is blanks and then other bytes, so it ends at a blank that follows no blank. */
static const byte *skip_blank_fields(const byte *at, const byte *end, int fields) {
    if (fields <= 0) return at;
    bool after_blank = true;
    for (; end - at >= 16; at += 16) {
        uint64_t blanks = marks_of(at, ' ') | marks_of(at, '\t');
        for (uint64_t ends = blanks & ~(blanks << MARK_STEP | after_blank); ends; ends &= ends - 1)
            if (!--fields) return at + __builtin_ctzll(ends) / MARK_STEP;
        after_blank = is_blank(at[15]);
    }
    for (; at < end; after_blank = is_blank(*at++))
        if (is_blank(*at) && !after_blank && !--fields) return at;
    return end;
}

static const byte *start_of_field(const Order *order, const byte *at, const byte *end, int fields) {
    if (order->blanks) return skip_blank_fields(at, end, fields);
    at = skip_fields(at, end, order->separator, fields);
    return at ? at : end;
}

static const byte *end_of_field(const Order *order, const byte *at, const byte *end, int fields) {
    if (order->blanks) return skip_blank_fields(at, end, fields + 1);
    at = skip_fields(at, end, order->separator, fields + 1);
    return at ? at - 1 : end;
}

static const byte *advance(const byte *at, const byte *end, bool skips_blanks, int32_t by) {
    if (skips_blanks) at = skip_blanks(at, end);
    return by <= end - at ? at + by : end;
}

Span key_text(const Order *order, const Key *key, Span line) {
    const byte *end = line.at + line.size;
    if (order->scope_fields && line.size) {
        const byte *after = skip_fields(line.at, end, order->scope_separator, order->scope_fields);
        end = (after ? after : end) - 1;
    }
    const byte *field = start_of_field(order, line.at, end, key->first - 1), *stop = end;
    if (key->last < 0) {
        for (int left = -key->last; left && stop > field;) left -= *--stop == order->separator;
    } else if (key->last_char) {
        const byte *last = start_of_field(order, field, end, key->last - key->first);
        stop = advance(last, end, key->skips_last_blanks, key->last_char < 0 ? 0 : key->last_char);
    } else if (key->last) {
        stop = end_of_field(order, field, end, key->last - key->first);
    }
    const byte *start = advance(field, end, key->skips_first_blanks, key->first_char - 1);
    return (Span){start, stop > start ? (size_t)(stop - start) : 0};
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

static byte upper(byte c) { return c >= 'a' && c <= 'z' ? c - 32 : c; }

static void append_month(Bytes *out, Span text) {
    static const char names[] = "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC";
    const byte *end = text.at + text.size, *at = skip_blanks(text.at, end);
    for (int month = 0; month < 12 && end - at >= 3; month++) {
        const char *name = names + 3 * month;
        if (upper(at[0]) == name[0] && upper(at[1]) == name[1] && upper(at[2]) == name[2])
            return append_byte(out, (byte)(month + 1));
    }
    append_byte(out, 0);
}

enum { TILDE, WORD_END, FIRST_LETTER, FIRST_OTHER = FIRST_LETTER + 52 };

/* In a version, ~ comes before a word's end, that before letters, and those before all else. */
static byte version_rank(byte c) {
    if (c == '~') return TILDE;
    if (is_letter(c)) return FIRST_LETTER + (c >= 'a' ? c - 'a' + 26 : c - 'A');
    return FIRST_OTHER + c - 10 * (c > '9') - 26 * (c > 'Z') - 26 * (c > 'z') - (c > '~');
}

/* Pairs of a word and a number. */
static void append_pairs(Bytes *out, const byte *at, const byte *end) {
    do {
        for (; at < end && !is_digit(*at); at++) append_byte(out, version_rank(*at));
        append_byte(out, WORD_END);
        while (at < end && *at == '0') at++;
        Span digits = take_digits(&at, end);
        append_length(out, digits.size);
        append(out, digits.at, digits.size);
    } while (at < end);
    append_byte(out, WORD_END);
}

/* Where endings such as .tar.gz begin. */
static const byte *stem_end(const byte *start, const byte *end) {
    for (const byte *at = end; at > start;) {
        while (at > start && (is_letter(at[-1]) || is_digit(at[-1]) || at[-1] == '~')) at--;
        if (at == start || at == end || at[-1] != '.' || is_digit(*at)) break;
        end = --at;
    }
    return end;
}

static void append_version(Bytes *out, Span text) {
    const byte *end = text.at + text.size, *stem = stem_end(text.at, end);
    bool is_dots = text.size <= 2 && !memcmp(text.at, "..", text.size);
    append_byte(out, is_dots ? (byte)text.size : *text.at == '.' ? 3 : 4);
    append_pairs(out, text.at, stem);
    append_pairs(out, text.at, end);
}

static bool is_ignored(const Key *key, byte c) {
    if (key->only == 'd') return !is_blank(c) && !is_letter(c) && !is_digit(c);
    return key->only == 'i' && (c < ' ' || c > '~');
}

/* The text without what -d and -i ignore, and in upper case for -f. */
static void append_cleaned(Bytes *out, const Key *key, Span text) {
    byte small[256], *cleaned = text.size <= sizeof small ? small : malloc(text.size);
    if (!cleaned) return (void)(out->failed = true);
    size_t size = 0;
    if (key->only) {
        for (size_t i = 0; i < text.size; i++)
            if (!is_ignored(key, text.at[i])) cleaned[size++] = key->folds_case ? upper(text.at[i]) : text.at[i];
    } else {
        for (; size < text.size; size++) cleaned[size] = upper(text.at[size]);
    }
    if (key->kind == 'V') append_version(out, (Span){cleaned, size});
    else append_text(out, (Span){cleaned, size});
    if (cleaned != small) free(cleaned);
}

void append_key(Bytes *out, const Key *key, Span text) {
    size_t start = out->size;
    if (key->numeric) append_decimal(out, text, key->strict);
    else if (key->kind == 'g') append_general(out, text, key->precision);
    else if (key->kind == 'h') append_human(out, text, key->folds_case);
    else if (key->kind == 'M') append_month(out, text);
    else if (key->only || key->folds_case) append_cleaned(out, key, text);
    else if (key->kind == 'V') append_version(out, text);
    else append_text(out, text);
    if (key->reverse) invert(out, start);
}

void append_sort_key(Bytes *out, const Order *order, Span line) {
    for (const Key *key = order->keys; key < order->keys + order->sort_keys; key++)
        append_key(out, key, key_text(order, key, line));
}
