"""Rounds as strtold(3) does on the master, so that hosts with other CPUs agree on -g's order.

A value is a Fraction of at least 0, or None for infinity.
"""

from __future__ import annotations

from decimal import MAX_EMAX, MIN_EMIN, ROUND_05UP, Context, Decimal
from fractions import Fraction

BEYOND_ANY_RANGE = 20_000  # No long double reaches this exponent, in base 2 or 10.
DECIDING_DIGITS = 12_000  # Later digits only tell whether a number lies above a tie.


def _context(digits: int, rounding: str | None = None) -> Context:
    return Context(digits, rounding, MIN_EMIN, MAX_EMAX)


def _rounded(value: Fraction, precision: int) -> Fraction | None:
    highest = 16384 if precision > 53 else 1024
    power = value.numerator.bit_length() - value.denominator.bit_length()
    power += value >= Fraction(2) ** power  # Now it is the first power of 2 above the value.
    step = Fraction(2) ** (max(power, 3 - highest) - precision)
    rounded = round(value / step) * step
    return rounded if rounded < 2**highest else None


def of_decimal(digits: bytes, exponent: int, precision: int) -> Fraction | None:
    """Rounds the value of 0.DIGITS times ten to the power of `exponent`."""
    exponent = max(-BEYOND_ANY_RANGE, min(exponent, BEYOND_ANY_RANGE))
    number = _context(DECIDING_DIGITS, ROUND_05UP).plus(Decimal(f"0.{digits.decode()}e{exponent}"))
    return _rounded(Fraction(number), precision)


def of_hex(digits: bytes, twos: int, precision: int) -> Fraction | None:
    whole = int(digits, 16)
    twos = max(-BEYOND_ANY_RANGE - whole.bit_length(), min(twos, BEYOND_ANY_RANGE))
    return _rounded(whole * Fraction(2) ** twos, precision)


def spelled(value: Fraction, safe_digits: int, precision: int) -> tuple[bytes, int]:
    """The digits and exponent for `of_decimal`. They are short if that rounds to `value` too."""
    number = _context(safe_digits).divide(value.numerator, value.denominator)
    if _rounded(Fraction(number), precision) != value:
        number = _context(safe_digits + 20).divide(value.numerator, value.denominator)
    return "".join(map(str, number.as_tuple().digits)).rstrip("0").encode(), number.adjusted() + 1
