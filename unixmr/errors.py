"""Failures that reach the user as a message rather than a traceback."""

import os

from unixmr.text import quoted


class Error(Exception):
    """Something that another attempt or another host might not run into."""

    status = 1


class UsageError(Error):
    status = 2


class DataError(Error):
    """A fault of the input or of a script's output, which no retry can mend."""


class Damaged(Error):
    """Stored bytes that fail their checksum, or are gone."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{quoted(path)} is damaged: {why}")
        self.path = path


class Interrupted(BaseException):
    """A signal asked the command to end."""

    def __init__(self, number: int) -> None:
        self.number = number


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        name = error.filename
        place = f"{quoted(os.fsdecode(name))}: " if isinstance(name, (str, bytes)) else ""
        return place + error.strerror
    if isinstance(error, MemoryError):
        return "out of memory; try a smaller -S or fewer slots"
    return str(error) or type(error).__name__
