"""What every command does around its work: signals, one message for a failure, an exit status."""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import click

from unixmr import __version__
from unixmr.cli.help import GroupedCommand
from unixmr.runtime.errors import Interrupted, unexpected
from unixmr.runtime.system.pipes import enlarge, keep_heap_warm, write_all
from unixmr.runtime.system.resources import fit_into_address_limit
from unixmr.runtime.system.signals import raise_on_signals, see_children_end
from unixmr.runtime.text import printable_lines


def say(program: str, text: str) -> None:
    with contextlib.suppress(OSError):
        write_all(2, f"{program}: {printable_lines(text)}\n".encode())


def print_chunks(chunks: Iterable[bytes]) -> None:
    enlarge(1)
    for chunk in chunks:
        try:
            write_all(1, chunk)
        except OSError as error:
            error.filename = "stdout"
            raise


def run_and_exit(program: str, work: Callable[[], int | None]) -> NoReturn:
    # Fill any closed standard descriptor, so that no file that we open gets 0, 1 or 2.
    while (fd := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    raise_on_signals()
    see_children_end()
    try:
        fit_into_address_limit()
        keep_heap_warm()
        status = work() or 0
        if sys.stdout:
            sys.stdout.flush()
    except Interrupted as interruption:
        status = 128 + interruption.number
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except Exception as error:
        failure = unexpected(error)
        say(program, str(failure))
        status = failure.status
    os._exit(status)  # Clean-up is done. Do not wait for threads that may hang on dead hosts.


def _rejoin_completed_word() -> None:
    """bash breaks @sum into two words before it asks for completions."""
    words, at = os.environ.get("COMP_WORDS", "").split("\n"), os.environ.get("COMP_CWORD", "")
    if at.isdigit() and "@" in words[: int(at)]:
        before = "\n".join(words[: int(at) + 1]).replace("\n@\n", "\n@")
        os.environ.update(COMP_WORDS=before, COMP_CWORD=str(before.count("\n")))


def command(
    program: str, cls: type[click.Command] = GroupedCommand
) -> Callable[[Callable[..., int | None]], click.Command]:
    def decorate(work: Callable[..., int | None]) -> click.Command:
        if f"_{program.upper().replace('-', '_')}_COMPLETE" in os.environ:
            _rejoin_completed_word()

        @functools.wraps(work)
        def guarded(**options: Any) -> None:
            run_and_exit(program, lambda: work(**options))

        versioned = click.version_option(
            __version__, prog_name=program, message="%(prog)s %(version)s"
        )
        # click drops -h as a name for --help where an option uses it, as in mr-shuffle.
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        return click.command(program, cls, context_settings=settings)(versioned(guarded))

    return decorate
