"""Numbers as bytes that compare as sort's -n, -h and -g do. native/numbers.c is the fast twin."""

from __future__ import annotations

import re

INVERTED = bytes(range(255, -1, -1))
HASHED_DIGITS = 256
_DECIMAL = rb"(-?)0*([0-9]*)(?:\.([0-9]*))?"
_UNITS = {b"k": 1, **{bytes([unit]): power for power, unit in enumerate(b"KMGTPEZY", 1)}}
_GENERAL = (
    rb"(?i)\s*([-+]?)(?:(inf|nan)|0x(?=\.?[0-9a-f])([0-9a-f]*)\.?([0-9a-f]*)(?:p([-+]?[0-9]+))?"
    rb"|(?=\.?[0-9])([0-9]*)\.?([0-9]*)(?:e([-+]?[0-9]+))?)"
)
_WORDS = {b"nan": b"\1", b"-nan": b"\2", b"-inf": b"\3", b"inf": b"\7"}
_NO_NUMBER, _NEGATIVE, _ZERO, _POSITIVE = b"\0", b"\4", b"\5", b"\6"


def length_of(digits: bytes) -> bytes:
    return bytes([len(digits)]) if len(digits) < 255 else b"\xff" + len(digits).to_bytes(4, "big")


def _match_decimal(text: bytes) -> re.Match[bytes]:
    match = re.match(_DECIMAL, text)
    assert match
    return match


def plain_number(text: bytes) -> bytes:
    """What is hashed of a numeric key: equal numbers must land in one part."""
    match = _match_decimal(text.lstrip(b" \t"))
    whole, fraction = match[2][:HASHED_DIGITS], (match[3] or b"").rstrip(b"0")[:HASHED_DIGITS]
    sign = match[1] if whole or fraction else b""
    return sign + (whole or b"0") + (b"." + fraction if fraction else b"")


def decimal(text: bytes, strict: bool = False) -> bytes:
    if strict and not text:
        return b"\0"
    match = _match_decimal(text if strict else text.lstrip(b" \t"))
    whole, fraction = match[2], (match[3] or b"").rstrip(b"0")
    if not whole and not fraction:
        return b"\2"
    body = length_of(whole) + whole + fraction + b"\0"
    return b"\1" + body.translate(INVERTED) if match[1] else b"\3" + body


def human(text: bytes) -> bytes:
    """The unit decides first, so 2000K comes before 1M."""
    text = text.lstrip(b" \t")
    match, power = _match_decimal(text), 0
    if match[0].strip(b"-0."):
        power = _UNITS.get(text[match.end() : match.end() + 1], 0)
    return bytes([8 - power if match[1] else 8 + power]) + decimal(text)


def general(text: bytes, precision: int) -> bytes:
    """As sort(1) reads it: into a long double with that many bits."""
    if not (match := re.match(_GENERAL, text)):
        return _NO_NUMBER
    sign, word, hex_whole, hex_fraction, twos, whole, fraction, tens = match.groups(b"")
    sign, digits = sign.strip(b"+"), (whole + fraction).lstrip(b"0")
    # The value is 0.DIGITS times ten to this exponent.
    exponent = _whole_number(tens) + len(digits) - len(fraction)
    digits = digits.rstrip(b"0")
    if word:
        return _WORDS[sign + word.lower()]
    is_held = len(digits) <= _safe_digits(precision)
    is_held &= abs(exponent) <= (4900 if precision > 53 else 300)
    if hex_whole or hex_fraction or (digits and not is_held):
        from unixmr.runtime.records import long_doubles

        if digits:
            value = long_doubles.of_decimal(digits, exponent, precision)
        else:
            twos_in_all = _whole_number(twos) - 4 * len(hex_fraction)
            value = long_doubles.of_hex(hex_whole + hex_fraction, twos_in_all, precision)
        if value is None:
            return _WORDS[sign + b"inf"]
        digits, exponent = long_doubles.spelled(value, _safe_digits(precision), precision)
    if not digits:
        return _ZERO
    body = (exponent + 0x8000).to_bytes(2, "big") + digits + b"\0"
    return _NEGATIVE + body.translate(INVERTED) if sign else _POSITIVE + body


def _safe_digits(precision: int) -> int:
    """Numbers with no more digits than this stay different when they are rounded."""
    return (precision - 1) * 30103 // 100_000


def _whole_number(text: bytes) -> int:
    """Parses an exponent. A huge one is cut to 15 digits, which is still beyond any range."""
    magnitude = int(text.lstrip(b"+-0")[:15] or 0)
    return -magnitude if text.startswith(b"-") else magnitude
