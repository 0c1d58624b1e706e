"""Signals become an exception, so that cleaning up is ordinary code."""

import contextlib
import signal
from collections.abc import Iterator

from unixmr.runtime.errors import Interrupted

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_holding = False


def _interrupt(number: int, _: object) -> None:
    global _holding
    if not _holding:
        _holding = True  # A second signal must not cut the clean-up short.
        raise Interrupted(number)


def see_children_end() -> None:
    """With SIGCHLD ignored, as some daemons leave it, every child would seem to exit with 0."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def raise_on_signals() -> None:
    for number in ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:  # Leave ignored signals so, as for nohup.
            signal.signal(number, _interrupt)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """For a command's last, bounded steps. Signals that come meanwhile are dropped."""
    global _holding
    was_holding, _holding = _holding, True
    try:
        yield
    finally:
        _holding = was_holding
