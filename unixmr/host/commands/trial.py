"""Tells whether a mapper's output depends on the order of its records, from a few of them."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

from unixmr.host.commands.runner import Runner
from unixmr.host.errors import CommandFailed, Error
from unixmr.host.inputs.framing import Framing, RecordCutter
from unixmr.host.inputs.pieces import Piece
from unixmr.host.specs import Setting

SAMPLE_SIZE, LONGEST_TRIED = 256 << 10, 4 << 20
# Primes, so that a swap also shifts a mapper that counts lines in twos, threes or fours.
FIRST, SECOND = 7, 13
NEAR = 500  # Records among which one that gives output is looked for.
RUN_SECONDS, SEARCH_SECONDS = 5.0, 3.0
MOST_OUTPUT = 32 << 20

Output = list[bytes]


class _NoVerdict(Exception):
    pass


def first_lines(chunks: Iterable[bytes]) -> bytes:
    """Enough for a trial. A huge line is left out, with all after it."""
    start = bytearray()
    for chunk in chunks:
        start += chunk[:LONGEST_TRIED]
        if (end := start.find(b"\n", SAMPLE_SIZE - 1) + 1) or len(start) >= LONGEST_TRIED:
            return bytes(start[: end or start.rfind(b"\n") + 1])
    return bytes(start)


class Swap:
    def __init__(
        self, setting: Setting, runner: Runner, piece: Piece, refresh: Callable[[], None]
    ) -> None:
        """`refresh` takes back what a run has left in its folder."""
        self._plan, self._is_suspect = setting.plan, setting.may_count_lines
        self._runner, self._piece, self._refresh = runner, piece, refresh

    def depends_on_order(self, lines: bytes) -> bool:
        cutter = RecordCutter([lines], Framing().for_file(self._piece.label))
        records = list(islice(iter(lambda: b"".join(cutter.take(1)), b""), NEAR + 1))
        if self._is_suspect and (many_more := b"".join(cutter.take(SAMPLE_SIZE // 2))):
            records.append(many_more)
        if len(records) > 2 and not cutter.has_more():
            records.pop()  # The sample may end inside it.
        with contextlib.suppress(_NoVerdict):
            return len(records) > 1 and self._judge(records)
        return self._is_suspect  # Nothing has cleared it.

    def _judge(self, records: list[bytes]) -> bool:
        cut = min(FIRST, len(records) // 2)
        first, second = records[:cut], records[cut : cut + SECOND]
        straight = self._output(first + second)
        if straight is None:  # It may fail now and then.
            straight = self._needed_output(first + second)
        if self._differs_when_swapped(first, second, straight):
            return True
        rest = records[cut:]
        if self._is_suspect and self._differs_when_swapped(
            first, rest, self._needed_output(records)
        ):
            return True
        if len(straight) >= len(first + second):
            return False
        alone = self._needed_output(first)
        if self._adds_up_wrongly(first + second, alone + self._needed_output(second), straight):
            return True
        # A skipped record shows only if it would have given output.
        start = self._first_to_give_output(records, cut, alone)
        if start is None or start > NEAR:
            return self._is_suspect  # Nothing clears it.
        if start == cut:
            return False
        first, second = records[:start], records[start:][:SECOND]
        return self._differs_when_swapped(first, second, self._needed_output(first + second))

    def _differs_when_swapped(
        self, first: list[bytes], second: list[bytes], straight: Output
    ) -> bool:
        if self._output(second + first) == straight:
            return False
        self._require_repeatable(first + second, straight)
        return True

    def _adds_up_wrongly(self, records: list[bytes], apart: Output, together: Output) -> bool:
        """Counting all lines but the first gives the same both ways, yet not when it is cut."""
        shuffle = self._plan.shuffle_after(0)
        if not shuffle or shuffle.reducer != "@sum" or shuffle.order.keys:
            return False
        one, other = _sums(apart), _sums(together)
        if one is None or other is None or one == other:
            return False
        self._require_repeatable(records, together)
        return True

    def _require_repeatable(self, records: list[bytes], output: Output) -> None:
        if self._output(records) != output:
            raise _NoVerdict

    def _first_to_give_output(self, records: list[bytes], start: int, alone: Output) -> int | None:
        deadline, low, high, step = time.monotonic() + SEARCH_SECONDS, start, start + 1, 1
        while self._needed_output(records[:high]) == alone:
            if high >= len(records) or time.monotonic() > deadline:
                return None
            step *= 24
            low, high = high, min(high + step, len(records))
        while high - low > 1:
            if time.monotonic() > deadline:
                return None
            middle = (low + high) // 2
            if self._needed_output(records[:middle]) == alone:
                low = middle
            else:
                high = middle
        return low

    def _needed_output(self, records: list[bytes]) -> Output:
        if (output := self._output(records)) is None:
            raise _NoVerdict
        return output

    def _output(self, records: list[bytes]) -> Output | None:
        """Its sorted lines, or None if the mapper fails."""
        self._refresh()
        children, output = self._runner.children.branch(), bytearray()
        timer = threading.Timer(RUN_SECONDS, children.end)
        timer.start()
        try:
            for chunk in self._runner.for_trials(children).map([b"".join(records)], self._piece):
                output += chunk
                if len(output) > MOST_OUTPUT:
                    raise _NoVerdict
        except CommandFailed:
            if children.has_ended:
                raise _NoVerdict from None
            return None
        except Error:
            raise _NoVerdict from None
        finally:
            timer.cancel()
        return sorted(bytes(output).split(b"\n")[:-1])


def _sums(lines: Output) -> dict[bytes, int] | None:
    """None unless all values are whole numbers, whose sums are exact."""
    sums: Counter[bytes] = Counter()
    for line in lines:
        if not (fields := re.fullmatch(rb"([^\t]*)\t(-?[0-9]{1,100})", line)):
            return None
        sums[fields[1]] += int(fields[2])
    return dict(sums)
