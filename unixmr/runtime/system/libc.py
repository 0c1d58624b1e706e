"""Calls of the C library that Python does not wrap."""

from __future__ import annotations


def call_libc(function: str, *arguments: int | bytes) -> int | None:
    """None where the library lacks the function, or this Python was built without ctypes."""
    try:
        import ctypes

        return int(getattr(ctypes.CDLL(None), function)(*arguments))
    except (ImportError, AttributeError):
        return None
