"""Answers the hook of prelude.bash: whether a run of commands is worth starting its stubs."""

import contextlib
import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from unixmr.plan.sizing import weight_of
from unixmr.runtime.sources.formats import codec_by_ending
from unixmr.runtime.system.disk import remove
from unixmr.runtime.system.threads import start_thread
from unixmr.script.instrumentation import ScriptSite
from unixmr.shell.filters.known_commands import GREPS

REPLY_PIPES = 16  # As in prelude.bash.
# The cost of stubs that start no job, and the share of the script's time that they may waste.
STUB_SECONDS, WASTED_SHARE = 0.12, 0.015
# The cost of one question. After the free ones, the hook is paused to keep to that share too.
QUESTION_SECONDS, FREE_QUESTIONS = 0.0015, 200


def large_input_of(site: ScriptSite) -> int:
    """Below this size, a job takes longer to start than it can save."""
    is_light = {*site.names} <= {"cat", "wc", "head", "tail", *GREPS}
    return 64 << 20 if is_light else 16 << 20


class SizeChecks:
    def __init__(self, folder: str, large: Sequence[int]) -> None:
        """`large` holds, for each site, the smallest input that is worth a job."""

        def made(name: str) -> int:
            os.mkfifo(f"{folder}/{name}", 0o600)
            return os.open(f"{folder}/{name}", os.O_RDWR)

        self._questions, self._large = made("questions"), large
        self._replies = [made(f"answers-{number}") for number in range(REPLY_PIPES)]
        self._in_vain: set[int] = set()  # The sites whose last stubs have made no job.
        self._pause_mark, self._asked = f"{folder}/paused", 0
        self._jobs = Counter[int]()
        self._began, self._wasted = time.monotonic(), 0.0

    def start(self) -> None:
        start_thread(self._serve)

    def note_a_job(self, site: int) -> None:
        self._jobs[site] += 1
        self._in_vain.discard(site)

    @contextlib.contextmanager
    def stubs_of(self, site: int) -> Iterator[None]:
        jobs_before = self._jobs[site]
        yield
        if self._jobs[site] == jobs_before:
            self._in_vain.add(site)

    def _serve(self) -> None:
        held = b""
        while True:
            *questions, held = (held + os.read(self._questions, 1 << 16)).split(b"\0\1\0")
            for question in questions:
                # Long questions that were asked at the same time may be mixed up.
                with contextlib.suppress(ValueError, IndexError):
                    site, pid, folder, count, *words = question.split(b"\0")
                    size = self._size(int(pid), folder, int(count), words)
                    is_worth_it = (
                        size is None or size >= self._large[int(site)]
                    ) and self._may_try(int(site))
                    if is_worth_it and size is None:  # Stubs on a small pipe never call us.
                        self._in_vain.add(int(site))
                    os.write(self._replies[int(pid) % REPLY_PIPES], b"y" if is_worth_it else b"n")
            self._asked += len(questions)
            if (self._asked - FREE_QUESTIONS) * QUESTION_SECONDS > self._allowance:
                with contextlib.suppress(OSError):
                    os.mkdir(self._pause_mark)
                    threading.Timer(
                        QUESTION_SECONDS / WASTED_SHARE, remove, [self._pause_mark]
                    ).start()

    @property
    def _allowance(self) -> float:
        return WASTED_SHARE * (time.monotonic() - self._began)

    @staticmethod
    def _size(pid: int, folder: bytes, count: int, words: list[bytes]) -> int | None:
        """The size of the files among the words, or else of stdin. None if it is unknown."""
        sizes = []
        for word in words:
            with contextlib.suppress(OSError):
                if stat.S_ISREG((info := os.stat(os.path.join(folder, word))).st_mode):
                    sizes.append(weight_of(info.st_size, codec_by_ending(os.fsdecode(word))))
        if sizes or words == [b"-"]:
            return sum(sizes) * count // len(words) if sizes else None
        with contextlib.suppress(OSError):
            info = os.stat(f"/proc/{pid}/fd/0")
            return None if stat.S_ISFIFO(info.st_mode) else info.st_size
        return None

    def _may_try(self, site: int) -> bool:
        if site in self._in_vain:
            if self._wasted + STUB_SECONDS > self._allowance:
                return False
            self._wasted += STUB_SECONDS
        return True
