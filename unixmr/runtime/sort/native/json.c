/* What `jq -r .a.b` makes of JSON Lines. It accepts only what RFC 8259 does, and of that only what
 * every jq prints alike. On anything else it returns false, and the real jq decides.
 *
 * The text ends with a line end, which no token accepts. So no loop needs another test for the end. */
#include "native.h"

enum { MAX_DEPTH = 100, MOST_DIGITS = 15 };

typedef struct {
    const byte *end;
    Span found; /* The value at the path as it is written, or an empty span. */
} Scan;

static inline const byte *after_spaces(const byte *at) {
    while (*at <= ' ' && (*at == ' ' || *at == '\t' || *at == '\r')) at++;
    return at;
}

static const byte *after_hex(const byte *at, uint32_t *value) {
    *value = 0;
    for (const byte *stop = at + 4; at < stop; at++) {
        byte letter = (byte)((*at | 32) - 'a');
        if (!is_digit(*at) && letter >= 6) return NULL;
        *value = *value << 4 | (is_digit(*at) ? *at - (uint32_t)'0' : letter + 10u);
    }
    return at;
}

/* `at` follows a backslash. */
static const byte *after_escape(const byte *at, uint32_t *character) {
    static const byte meanings[256] = {['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
    if (*at != 'u') return (*character = meanings[*at]) ? at + 1 : NULL;
    if (!(at = after_hex(at + 1, character)) || *character >> 10 == 0xDC00 >> 10) return NULL;
    if (*character >> 10 != 0xD800 >> 10) return at;
    uint32_t low;
    if (at[0] != '\\' || at[1] != 'u' || !(at = after_hex(at + 2, &low)) || low >> 10 != 0xDC00 >> 10) return NULL;
    *character = 0x10000 + ((*character & 1023) << 10 | (low & 1023));
    return at;
}

/* `at` follows the opening quote. */
static inline const byte *after_string(const byte *at, const byte *end, bool *has_escapes) {
    for (uint32_t character;; *has_escapes = true) {
        uint64_t marks = 0;
        for (; !marks && end - at >= 16; at += marks ? __builtin_ctzll(marks) / MARK_STEP : 16) {
            Lanes bytes = lanes_at(at);
            marks = marks_in((Lanes)((bytes == '"') | (bytes == '\\') | (bytes < ' ')));
        }
        while (!marks && *at != '"' && *at != '\\' && *at >= ' ') at++;
        if (*at == '"') return at + 1;
        if (*at != '\\' || !(at = after_escape(at + 1, &character))) return NULL;
    }
}

static inline const byte *after_digits(const byte *at) {
    if (!is_digit(*at)) return NULL;
    while (is_digit(*++at)) {}
    return at;
}

static inline const byte *after_number(const byte *at) {
    at += *at == '-';
    at = *at == '0' ? at + 1 : after_digits(at);
    if (at && *at == '.') at = after_digits(at + 1);
    if (at && (*at | 32) == 'e') at = after_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

static inline const byte *after_word(const byte *at, const char *word) {
    for (; *word; word++, at++)
        if (*at != (byte)*word) return NULL;
    return at;
}

static const byte *after_container(Scan *scan, const byte *at, const byte *path, int depth);

/* `path` has the keys that lead on from this value, each after its length, and then a 0. It is NULL
 * for a value that is off the path. */
static inline const byte *after_value(Scan *scan, const byte *at, const byte *path, int depth) {
    bool has_escapes, leads_on = path && *path;
    const byte *stop;
    if (leads_on && *at != '{' && *at != 'n') return NULL;
    if (*at == '"') stop = after_string(at + 1, scan->end, &has_escapes);
    else if ((*at | 32) == '{') stop = after_container(scan, at, leads_on ? path : NULL, depth + 1);
    else if (*at < 'f') stop = after_number(at);
    else stop = after_word(at, *at == 't' ? "true" : *at == 'f' ? "false" : "null");
    if (stop && path && !leads_on) scan->found = (Span){at, (size_t)(stop - at)};
    return stop;
}

static const byte *after_container(Scan *scan, const byte *at, const byte *path, int depth) {
    byte closing = *at + 2;
    if (depth > MAX_DEPTH) return NULL;
    if (*(at = after_spaces(at + 1)) == closing) return at + 1;
    for (;; at = after_spaces(at + 1)) {
        const byte *rest = NULL, *key = at + 1;
        if (closing == '}') {
            bool has_escapes = false;
            if (*at != '"' || !(at = after_string(key, scan->end, &has_escapes)) || (path && has_escapes)) return NULL;
            if (path && same((Span){key, (size_t)(at - 1 - key)}, (Span){path + 1, *path})) {
                rest = path + 1 + *path;
                scan->found.size = 0; /* Of equal keys, the last counts. */
            }
            if (*(at = after_spaces(at)) != ':') return NULL;
            at = after_spaces(at + 1);
        }
        if (!(at = after_value(scan, at, rest, depth))) return NULL;
        if (*(at = after_spaces(at)) != ',') return *at == closing ? at + 1 : NULL;
    }
}

/* The size of the valid UTF-8 sequence that starts with a byte above 127, or else 0. */
static size_t sequence_size(const byte *at) {
    size_t size = *at < 0xC2 ? 0 : *at < 0xE0 ? 2 : *at < 0xF0 ? 3 : *at < 0xF5 ? 4 : 0;
    byte low = *at == 0xE0 ? 0xA0 : *at == 0xF0 ? 0x90 : 0x80, high = *at == 0xED ? 0x9F : *at == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < size; i++, low = 0x80, high = 0xBF)
        if (at[i] < low || at[i] > high) return 0;
    return size;
}

static byte *put_character(byte *to, uint32_t character) {
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *to++ = (byte)(more ? 0xFF80 >> more | character >> 6 * more : character);
    while (more--) *to++ = (byte)(0x80 | (character >> 6 * more & 63));
    return to;
}

/* jq replaces invalid UTF-8, and its versions differ on NUL. */
static byte *put_string(byte *to, const byte *at) {
    while (*at != '"') {
        uint32_t character;
        if (*at == '\\') {
            at = after_escape(at + 1, &character);
            if (!character) return NULL;
            to = put_character(to, character);
        } else if (*at < 128) {
            *to++ = *at++;
        } else {
            size_t size = sequence_size(at);
            if (!size) return NULL;
            while (size--) *to++ = *at++;
        }
    }
    return to;
}

/* Old jqs print the nearest double, and new ones the number as it is written. */
static bool prints_as_written(Span number) {
    Digits digits = digits_of(number, true);
    size_t plain = digits.negative + (digits.whole.size ? digits.whole.size : 1) + digits.fraction.size + !!digits.fraction.size;
    bool is_tiny = !digits.whole.size && digits.fraction.size > 3 && !memcmp(digits.fraction.at, "000", 3);
    return plain == number.size && !is_tiny && digits.whole.size + digits.fraction.size <= MOST_DIGITS;
}

EXPORT bool json_values(const byte *text, size_t start, size_t stop, const byte *path, Bytes *out) {
    for (const byte *at = text + start, *end = text + stop; at < end; at++) {
        Scan scan = {end, {NULL, 0}};
        if (*(at = after_spaces(at)) == '\n') continue;
        if (*at != '{' || !(at = after_container(&scan, at, path, 1)) || *(at = after_spaces(at)) != '\n') return false;
        Span value = scan.found.size ? scan.found : (Span){(const byte *)"null", 4};
        if (!reserve(out, value.size + 1)) return false;
        byte *to = out->at + out->size;
        if (*value.at == '"') to = put_string(to, value.at + 1);
        else if (is_letter(*value.at) || (*value.at <= '9' && prints_as_written(value)))
            to = (byte *)memcpy(to, value.at, value.size) + value.size;
        else to = NULL;
        if (!to) return false;
        *to++ = '\n';
        out->size = (size_t)(to - out->at);
    }
    return true;
}
