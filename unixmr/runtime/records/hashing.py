"""A line's hash part, for hosts without the native module."""

import struct
from collections.abc import Callable, Iterable
from functools import cache

from unixmr.runtime.records.numbers import plain_number
from unixmr.runtime.records.order import Order

_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_MASK = (1 << 64) - 1


def _rotate(value: int, by: int) -> int:
    value &= _MASK
    return (value << by | value >> 64 - by) & _MASK


def _mix(lane: int, word: int) -> int:
    return _rotate(lane + word * _P2, 31) * _P1 & _MASK


def portable_xxh64(data: bytes) -> int:
    """XXH64 with seed 0, for a host where xxhash is not installed."""
    at, state = len(data) // 32 * 32, _P5
    if at:
        lanes = [_P1 + _P2, _P2, 0, -_P1]
        for words in struct.iter_unpack("<4Q", data[:at]):
            lanes = list(map(_mix, lanes, words))
        state = sum(map(_rotate, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            state = (state ^ _mix(0, lane)) * _P1 + _P4
    state += len(data)
    while len(data) - at >= 8:
        state = _rotate(state ^ _mix(0, *struct.unpack_from("<Q", data, at)), 27) * _P1 + _P4
        at += 8
    if len(data) - at >= 4:
        state = _rotate(state ^ struct.unpack_from("<I", data, at)[0] * _P1, 23) * _P2 + _P3
        at += 4
    for byte in data[at:]:
        state = _rotate(state ^ byte * _P5, 11) * _P1
    for shift, factor in ((33, _P2), (29, _P3), (32, 1)):
        state &= _MASK
        state = (state ^ state >> shift) * factor
    return state


@cache
def best_xxh64() -> Callable[[bytes], int]:
    try:
        from xxhash import xxh64_intdigest
    except ImportError:
        return portable_xxh64
    return xxh64_intdigest


GOLDEN = 0x9E3779B97F4A7C15


def mixed(value: int) -> int:
    """The last step of SplitMix64, which turns numbers in a row into ones that look random."""
    value &= _MASK
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 31


def _polynomial(start: int, units: Iterable[int], base: int = 31) -> int:
    for unit in units:
        start = (base * start + unit) & 0x7FFFFFFF
    return start


def part_function(order: Order) -> Callable[[bytes], int]:
    if order.hash == "xxh64":
        xxh64, key = best_xxh64(), order.hash_keys[0]
        hashed = plain_number if key.numeric else key.identity
        return lambda line: xxh64(hashed(order.text(key, line))) % order.parts

    def part_of(line: bytes) -> int:
        text = b"".join(order.text(key, line) for key in order.hash_keys)
        if order.hash == "number":
            return _polynomial(0, (digit - ord("0") for digit in text), base=10) % order.parts
        units = memoryview(text).cast("b")
        if order.hash == "utf-16":
            units = memoryview(text.decode(errors="replace").encode("utf-16")[2:]).cast("H")
        return _polynomial(order.hash == "bytes-from-1", units) % order.parts

    return part_of
