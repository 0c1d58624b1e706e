/* Numbers as bytes that memcmp orders as sort's -n, -h and -g do. records/numbers.py is the twin. */
#include "native.h"

void append_length(Bytes *out, size_t length) {
    append_byte(out, length < 255 ? (byte)length : 255);
    if (length >= 255) append(out, &(uint32_t){__builtin_bswap32((uint32_t)length)}, 4);
}

/* Sign, number of whole digits, digits, end mark. */
void append_decimal(Bytes *out, Span text, bool strict) {
    if (strict && !text.size) return append_byte(out, 0);
    Digits digits = digits_of(text, strict);
    if (!digits.whole.size && !digits.fraction.size) return append_byte(out, 2);
    append_byte(out, digits.negative ? 1 : 3);
    size_t start = out->size;
    append_length(out, digits.whole.size);
    append(out, digits.whole.at, digits.whole.size);
    append(out, digits.fraction.at, digits.fraction.size);
    append_byte(out, 0);
    if (digits.negative) invert(out, start);
}

/* The unit decides first, so 2000K comes before 1M. */
void append_human(Bytes *out, Span text, bool folds_case) {
    static const char units[] = "KMGTPEZY";
    Digits digits = digits_of(text, false);
    const byte *end = text.at + text.size, *at = digits.fraction.at;
    take_digits(&at, end);
    int power = 0;
    if (at < end && (digits.whole.size || digits.fraction.size)) {
        bool is_folded = *at == 'k' || (folds_case && is_letter(*at));
        const char *unit = memchr(units, is_folded ? *at & ~32 : *at, 8);
        power = unit ? (int)(unit - units) + 1 : 0;
    }
    append_byte(out, (byte)(8 + (digits.negative ? -power : power)));
    append_decimal(out, text, false);
}

enum { NO_NUMBER, NOT_A_NUMBER, MINUS_NOT_A_NUMBER, MINUS_INFINITY, NEGATIVE, ZERO, POSITIVE, PLUS_INFINITY };
enum { ENCODED_ROOM = 128 };

/* Python encodes the rare numbers that a long double does not hold as they are written. */
typedef size_t (*Encoder)(const byte *text, size_t size, int precision, byte *encoded);
static Encoder encode_rounded;

EXPORT void set_rounding_encoder(Encoder encoder) { encode_rounded = encoder; }

static void append_rounded(Bytes *out, Span text, int precision) {
    byte encoded[ENCODED_ROOM];
    size_t size = encode_rounded(text.at, text.size, precision, encoded);
    if (size && size <= ENCODED_ROOM) append(out, encoded, size);
    else out->failed = true;
}

static bool starts_with_word(const byte *at, const byte *end, const char *word) {
    return end - at >= 3 && (at[0] | 32) == word[0] && (at[1] | 32) == word[1] && (at[2] | 32) == word[2];
}

/* Huge ones stop growing, far beyond any range. */
static int64_t exponent_at(const byte *at, const byte *end) {
    if (at == end || (*at++ | 32) != 'e') return 0;
    bool negative = at < end && *at == '-';
    at += at < end && (*at == '-' || *at == '+');
    int64_t exponent = 0;
    for (; at < end && is_digit(*at); at++)
        if (exponent < INT64_C(1) << 40) exponent = 10 * exponent + (*at - '0');
    return negative ? -exponent : exponent;
}

/* A whole hex number of up to 64 bits, as decimal digits that end at `room`. Else empty. */
static Span decimal_of_hex(const byte *at, const byte *end, byte *room) {
    uint64_t value = 0;
    byte *digits = room;
    for (; at < end && (is_digit(*at) || ((*at | 32) >= 'a' && (*at | 32) <= 'f')); at++) {
        if (value >> 60) return (Span){room, 0};
        value = value << 4 | (uint64_t)(is_digit(*at) ? *at - '0' : (*at | 32) - 'a' + 10);
    }
    if (at < end && (*at == '.' || (*at | 32) == 'p')) return (Span){room, 0};
    do *--digits = (byte)('0' + value % 10); while (value /= 10);
    return (Span){digits, (size_t)(room - digits)};
}

static void strip_zeros(Span *whole, Span *fraction, int64_t *exponent) {
    while (whole->size && *whole->at == '0') whole->at++, whole->size--;
    *exponent += (int64_t)whole->size;
    while (!whole->size && fraction->size && *fraction->at == '0') fraction->at++, fraction->size--, --*exponent;
    while (fraction->size && fraction->at[fraction->size - 1] == '0') fraction->size--;
    while (!fraction->size && whole->size && whole->at[whole->size - 1] == '0') whole->size--;
}

/* Class, exponent, digits, end mark. */
void append_general(Bytes *out, Span text, int precision) {
    const byte *at = text.at, *end = at + text.size;
    while (at < end && (*at == ' ' || (*at >= '\t' && *at <= '\r'))) at++;
    bool negative = at < end && *at == '-';
    at += at < end && (*at == '-' || *at == '+');
    if (starts_with_word(at, end, "inf")) return append_byte(out, negative ? MINUS_INFINITY : PLUS_INFINITY);
    if (starts_with_word(at, end, "nan")) return append_byte(out, negative ? MINUS_NOT_A_NUMBER : NOT_A_NUMBER);

    byte room[20];
    Span whole, fraction = {at, 0};
    int64_t exponent = 0;
    if (end - at > 2 && at[0] == '0' && (at[1] | 32) == 'x') {
        if (!(whole = decimal_of_hex(at + 2, end, room + sizeof room)).size) return append_rounded(out, text, precision);
    } else {
        whole = take_digits(&at, end);
        if (at < end && *at == '.') at++, fraction = take_digits(&at, end);
        if (!whole.size && !fraction.size) return append_byte(out, NO_NUMBER);
        exponent = exponent_at(at, end);
    }
    strip_zeros(&whole, &fraction, &exponent);
    size_t digits = whole.size + fraction.size, safe_digits = (size_t)(precision - 1) * 30103 / 100000;
    if (!digits) return append_byte(out, ZERO);
    if (digits > safe_digits || llabs(exponent) > (precision > 53 ? 4900 : 300))
        return append_rounded(out, text, precision);
    append_byte(out, negative ? NEGATIVE : POSITIVE);
    size_t start = out->size;
    append(out, &(uint16_t){__builtin_bswap16((uint16_t)(exponent + 0x8000))}, 2);
    append(out, whole.at, whole.size);
    append(out, fraction.at, fraction.size);
    append_byte(out, 0);
    if (negative) invert(out, start);
}
