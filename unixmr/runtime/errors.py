"""Failures that reach the user as a message rather than a traceback."""

import contextlib
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextvars import ContextVar

from unixmr.runtime.text import printable, quoted


class Error(Exception):
    """Something that another attempt or another host might not run into."""

    status = 1


class UsageError(Error):
    status = 2


class CommandError(Error):
    """A job has failed as its pipeline would have, through no fault of a host's or of ours."""


class DataError(Error):
    """A fault of the input or of a script's output, which no retry can mend."""


class BadInput(DataError):
    """An input that is damaged or cannot be read. --allow-missing may leave its host out."""


class Damaged(Error):
    """Stored bytes that fail their checksum, or are gone."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{quoted(path)} is damaged: {why}")
        self.path = path


class Changed(DataError):
    """An input file no longer holds the bytes that were planned."""


class Unreachable(Error):
    """A stream to another host broke. It says nothing about the data."""


class Stale(Error):
    """A cached map is not what its input gives now."""


class NeedsFallback(Error):
    """A map has found that its input does not allow the quick way."""


class Garbled(Error):
    """Bytes that should be a message or a stored value, and are not."""


class CommandFailed(CommandError):
    def __init__(self, program: str, exit_status: int, how: str = "") -> None:
        if exit_status < 0:
            how = f"was killed by {signal_name(-exit_status)}"
        super().__init__(f"{printable(program, 100)} {how or f'exited with status {exit_status}'}")
        self.program, self.exit_status = program, exit_status


class BadValue(CommandFailed):
    """A built-in cannot read a line. It counts as a failed command, so the record is looked for."""

    def __init__(self, built_in: str, why: str) -> None:
        super().__init__(built_in, os.EX_DATAERR)
        self.args = (f"{built_in}: {why}",)


def _print_warning(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"{os.path.basename(sys.argv[0])}: warning: {text}\n".encode())


# Where this thread's warnings about its input go.
ON_WARNING: ContextVar[Callable[[str], None]] = ContextVar("on_warning", default=_print_warning)


def signal_name(number: int) -> str:
    names = {known.value: known.name for known in signal.Signals}
    return names.get(number, f"signal {number}")


class Interrupted(BaseException):
    """A signal asked the command to end."""

    def __init__(self, number: int) -> None:
        self.number = number


def address_limit() -> str:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return "" if limit == resource.RLIM_INFINITY else f" under ulimit -v {limit >> 10}"


def unexpected(error: BaseException) -> Error:
    """Any exception as a message. One that we did not foresee is named, with its place."""
    if isinstance(error, Error):
        return error
    if isinstance(error, (OSError, MemoryError)):
        return Error(describe(error))
    if isinstance(error, ImportError) and address_limit():
        return Error(f"out of memory{address_limit()}: {error}")
    trace, place = error.__traceback__, ""
    while trace:
        place = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}"
        trace = trace.tb_next
    return Error(f"an error in unixmr itself{place}: {type(error).__name__}: {error}")


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        name = error.filename
        place = f"{quoted(os.fsdecode(name))}: " if isinstance(name, (str, bytes)) else ""
        return place + error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory{address_limit()}; try a smaller -S or fewer slots"
    return str(error) or type(error).__name__
