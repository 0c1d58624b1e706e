"""Decides for a run of stubs which of them become a job, and gives each its exit status.

If a command fails in the job, the stubs run the real commands, so that output and statuses are
bash's own. That rerun skips as many bytes of output as the job has already printed.
"""

import contextlib
import json
import os
import pickle
import re
import select
import shlex
import signal
import socket
import stat
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple, NoReturn

from unixmr.plan.job import Job
from unixmr.plan.parallel_stages import ONCE
from unixmr.plan.pipeline import PlannedLine, plan_line
from unixmr.plan.sizing import weight_of
from unixmr.runtime.errors import (
    Changed,
    CommandError,
    DataError,
    Error,
    Interrupted,
    describe,
    unexpected,
)
from unixmr.runtime.sources.formats import codec_by_ending
from unixmr.runtime.system.environment import locale_for, locale_of
from unixmr.runtime.system.pipes import CHUNK, wait_until, write_all
from unixmr.runtime.system.reading import read_range
from unixmr.runtime.system.scratch import own_scratch
from unixmr.runtime.system.signals import raise_on_signals
from unixmr.runtime.system.threads import start_thread
from unixmr.script.instrumentation import ScriptSite
from unixmr.script.messages import call, end_the_script
from unixmr.shell.filters.known_commands import AWKS, GREPS

SIGPIPE_STATUS = 128 + signal.SIGPIPE
_AFTER_A_WRITE_ERROR = dict.fromkeys(["sort", "jq", *GREPS, *AWKS], 2) | {"sed": 4}
_OWN_TO_A_PROCESS = ("_", "SHLVL")


class Script(NamedTuple):
    """What the master sends to the process that leads a site's stubs."""

    template: Job
    sites: list[ScriptSite]
    large: list[int]  # For each site, the smallest input in bytes that is worth a job.
    reads_all_statuses: bool  # Whether it may look at PIPESTATUS.


class Stub(NamedTuple):
    connection: socket.socket
    streams: list[int]  # Its stdin, stdout and stderr.
    words: list[str]
    environment: dict[str, str]
    has_all_streams: bool  # False if the script has closed one.
    position: int  # Its index among the commands of its site.

    @classmethod
    def at(cls, position: int, address: str) -> "Stub":
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address)
        streams = socket.recv_fds(connection, 1, 3)[1]
        for fd in streams:
            os.set_inheritable(fd, False)
        with connection.makefile("rb") as reader:
            words, environment, has_all_streams = json.loads(reader.readline())
        return cls(connection, streams, words, environment, has_all_streams, position)

    def tell(self, status: int | None, copy: int | None = None, skipped: int = 0) -> None:
        """Tells the stub to exit with `status`, or to run its real command if that is None."""
        with contextlib.suppress(OSError):
            socket.send_fds(
                self.connection,
                [json.dumps([status, skipped]).encode()],
                [] if copy is None else [copy],
            )

    def close(self) -> None:
        self.connection.close()
        for fd in self.streams:
            os.close(fd)


def _collates_plainly(environment: Mapping[str, str]) -> bool:
    values = (locale_for(category, environment) for category in ("LC_COLLATE", "LC_NUMERIC"))
    return all(re.fullmatch(r"(?i)C|POSIX|C\.UTF-?8", value) for value in values)


def _text_of(stub: Stub, head: Stub) -> str | None:
    """The stub's command line. None if it cannot share a job with `head`, the first stub."""
    if not stub.has_all_streams:
        return None
    variables, first = stub.environment, head.environment
    differing = sorted(
        n for n in {*variables, *first} - {*_OWN_TO_A_PROCESS} if variables.get(n) != first.get(n)
    )
    if not all(
        re.fullmatch(r"LC_\w+|LANG", name) and variables.get(name) == "C" for name in differing
    ):
        return None
    stderr, firsts = (os.fstat(one.streams[2]) for one in (stub, head))
    is_quiet = os.path.samestat(stderr, os.stat(os.devnull)) and not os.path.samestat(
        stderr, firsts
    )
    if not (is_quiet or os.path.samestat(stderr, firsts)) or (
        stub.words[0] == "sort" and not _collates_plainly(variables)
    ):
        return None
    return " ".join(
        [*(f"{name}=C" for name in differing), shlex.join(stub.words), *["2> /dev/null"] * is_quiet]
    )


def _reads_its_output(line: PlannedLine, last: Stub) -> bool:
    """Whether the output is also an input. Programs differ then: grep refuses, cat may loop."""
    names = (name for files in line.job.stage_files.values() for name in files)
    output = os.fstat(last.streams[1])
    inputs = chain([os.fstat(0)], map(os.stat, names))
    return stat.S_ISREG(output.st_mode) and any(os.path.samestat(info, output) for info in inputs)


def _first_job(stubs: list[Stub], script: Script, needs_all_statuses: bool) -> PlannedLine | None:
    """Plans as many leading stubs as fit one job. We must have the first's stdin and variables."""
    texts = []
    for stub in stubs:
        # Only running the real `head` shows whether the commands before it get SIGPIPE.
        stops_early = stub.words[0] == "head" or (
            stub.words[0] == "sed" and stub.words[-1].endswith("q")
        )
        if (needs_all_statuses and stops_early) or (text := _text_of(stub, stubs[0])) is None:
            break
        texts.append(text)
    template = script.template._replace(
        plan=script.template.plan._replace(locale=locale_of(stubs[0].environment))
    )
    while texts:
        line = plan_line(" | ".join(texts), template)
        ends = [
            n + placement.has_a_last_step
            for n, placement in enumerate(line.placements)
            if placement.where == ONCE or placement.has_a_last_step
        ]
        count = min([*ends, len(texts)])
        if (
            count == len(texts)
            and not _reads_its_output(line, stubs[count - 1])
            and sum(stage.kind == "map" for stage in line.job.plan.stages.values()) == 1
        ):
            return line
        del texts[min(count, len(texts) - 1) :]
    return None


def _gathers(line: PlannedLine, stubs: list[Stub]) -> bool:
    """Whether it prints only after its input ends, so that buffering the input delays nothing."""
    return any(placement.is_a_sort for placement in line.placements) or (
        line.placements[-1].has_a_last_step and stubs[-1].words[0] not in ("head", "sed")
    )


class _PipeCopy:
    """Keeps all that is taken from a pipe, since the commands may have to run after all."""

    def __init__(self, scratch: str) -> None:
        self._file, self._source = tempfile.TemporaryFile(dir=scratch), os.dup(0)  # noqa: SIM115
        self._taking = threading.Lock()
        self.fd, self._size, self._is_wanted = self._file.fileno(), 0, True

    def _take(self) -> bytes:
        chunk = os.read(self._source, CHUNK)
        write_all(self.fd, chunk)
        self._size += len(chunk)
        return chunk

    def has_at_least(self, size: int) -> bool:
        while self._size < size and self._take():
            pass
        return self._size >= size

    def become_stdin(self) -> None:
        """Only this process may hold the writing end, so call it after the worker is forked."""
        reading, self._target = os.pipe()
        os.dup2(reading, 0)
        os.close(reading)

    def start(self, on_failure: Callable[[str], object]) -> None:
        def feed() -> None:
            try:
                for chunk in read_range(self.fd, 0, self._size):
                    write_all(self._target, chunk)
                while self._is_wanted:
                    with self._taking:
                        if not self._is_wanted or not wait_until(self._source, select.POLLIN, 0.05):
                            continue
                        chunk = self._take()
                    if not chunk:
                        return os.close(self._target)
                    write_all(self._target, chunk)
            except OSError as error:
                on_failure(f"cannot keep a pipeline's input: {describe(error)}")

        start_thread(feed)

    def for_a_rerun(self) -> int:
        self._is_wanted = False
        with self._taking:
            os.lseek(self.fd, 0, os.SEEK_SET)
        return self.fd


def _statuses(stubs: list[Stub], matches: int) -> Iterable[int]:
    """`matches` has a bit for each grep, which is set if it has found a line."""
    for stub in stubs:
        is_a_grep = stub.words[0].removeprefix("z") in GREPS
        yield int(is_a_grep and not matches & 1)
        matches >>= is_a_grep


def _end_with(connections: list[socket.socket]) -> None:
    """Ends this job when a stub dies. Stubs send nothing more, so a readable socket means that."""
    select.select(connections, [], [])
    os.kill(os.getpid(), signal.SIGTERM)


def _job_statuses(
    stubs: list[Stub], line: PlannedLine, copy: _PipeCopy | None, folder: str, site: int
) -> tuple[list[int], int]:
    """Runs the job. Returns the statuses, or if a command failed, [] and the bytes printed."""
    from unixmr.master.job_lifecycle import Invocation

    facts = call(folder, "facts", site, stubs[0].position, len(stubs))
    invocation = Invocation(line.job._replace(journal_fd=facts.fileno()), 1)
    if copy:
        copy.become_stdin()
        copy.start(partial(end_the_script, folder))
    try:
        invocation.to_the_end()
    except OSError as error:
        is_unread = isinstance(error, BrokenPipeError)
        if not is_unread and error.filename != "stdout":
            raise
        sorts = [n for n, placement in enumerate(line.placements) if placement.is_a_sort]
        statuses = list(_statuses(stubs[: max(sorts, default=0)], invocation.matches))
        statuses += [SIGPIPE_STATUS] * (len(stubs) - len(statuses))
        if not is_unread:
            program = stubs[-1].words[0]
            write_all(stubs[-1].streams[2], f"{program}: write error: {error.strerror}\n".encode())
            statuses[-1] = _AFTER_A_WRITE_ERROR.get(program, 1)
        return statuses, 0
    except (CommandError, DataError) as error:
        if isinstance(error, Changed) and invocation.printed:
            raise
        return [], invocation.printed
    return list(_statuses(stubs, invocation.matches)), 0


def _spread(stubs: list[Stub], line: PlannedLine, script: Script, folder: str, site: int) -> None:
    job, copy, info = line.job, None, os.fstat(0)
    start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(info.st_mode) else None
    if stat.S_ISFIFO(info.st_mode) and not job.stage_files and _gathers(line, stubs):
        copy = _PipeCopy(own_scratch(job.common.scratch))
    connections = [stub.connection for stub in stubs]
    start_thread(_end_with, connections)
    try:
        if copy:
            is_large = copy.has_at_least(script.large[site])
        elif names := [name for files in job.stage_files.values() for name in files]:
            sizes = (weight_of(os.path.getsize(name), codec_by_ending(name)) for name in names)
            is_large = sum(sizes) >= script.large[site]
        else:
            is_large = start is not None and info.st_size - start >= script.large[site]
        statuses, printed = _job_statuses(stubs, line, copy, folder, site) if is_large else ([], 0)
    except Interrupted:
        if not select.select(connections, [], [], 0)[0]:
            raise
        statuses = [SIGPIPE_STATUS] * len(stubs)  # The script has killed one of the commands.
    # From here on, stubs end because we tell them to.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if statuses:
        for stub, status in zip(stubs, statuses, strict=True):
            stub.tell(status)
        return
    if start is not None:
        os.lseek(0, start, os.SEEK_SET)
    for stub in stubs:
        is_first, is_last = stub is stubs[0], stub is stubs[-1]
        stub.tell(None, copy.for_a_rerun() if copy and is_first else None, printed * is_last)


def _take_the_place_of(head: Stub, last: Stub) -> None:
    for target, fd in enumerate([head.streams[0], last.streams[1], head.streams[2]]):
        os.dup2(fd, target)
    os.environ.clear()
    os.environ.update(head.environment)


def lead(addresses: list[str], folder: str, site: int, has_pipefail: bool) -> NoReturn:
    """Divides the stubs into jobs. Each is forked, as it takes over stdin, stdout and variables."""
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    stubs: list[Stub] = []
    script = None
    # Without a master the script has ended, and has left these commands in the background.
    with contextlib.suppress(OSError, EOFError, ValueError):
        for position, address in enumerate(addresses):
            stubs.append(Stub.at(position, address))
        os.getcwd()
        # The jobs inherit this socket, and the master waits until all have closed it.
        lifeline = call(folder, "job", site).makefile("rb")
        script = pickle.load(lifeline)
    while stubs:
        line = None
        _take_the_place_of(stubs[0], stubs[0])
        with contextlib.suppress(Error, OSError):
            line = script and _first_job(stubs, script, has_pipefail or script.reads_all_statuses)
        count = len(line.placements) if line else 1
        taken, stubs = stubs[:count], stubs[count:]
        if not line or not script:
            taken[0].tell(None)
        elif not os.fork():
            _take_the_place_of(taken[0], taken[-1])
            for other in stubs:
                other.close()
            _run_and_exit(partial(_spread, taken, line, script, folder, site), folder)
        for stub in taken:
            stub.close()
    os._exit(0)


def _run_and_exit(work: Callable[[], None], folder: str) -> NoReturn:
    raise_on_signals()
    try:
        work()
    except Interrupted:
        pass
    except Exception as error:
        end_the_script(folder, str(unexpected(error)))
    os._exit(0)


def feed_the_script(job: Job, target: int, folder: str) -> NoReturn:
    """Prints the inputs of -i and --input-command to the script's stdin."""

    def feed() -> None:
        from unixmr.master.job_lifecycle import run_job

        os.dup2(target, 1)
        facts = call(folder, "input facts")
        with contextlib.suppress(BrokenPipeError):
            run_job(job._replace(journal_fd=facts.fileno()))

    _run_and_exit(feed, folder)
