"""Finds the stretches of plain files whose lines ascend or descend."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

from unixmr.host.inputs.cutting import ranges
from unixmr.host.inputs.framing import Framing
from unixmr.host.inputs.planned import PlannedFile
from unixmr.host.records.order import Order
from unixmr.host.sorting import engine
from unixmr.host.system.resources import usable_cores
from unixmr.host.system.threads import in_turn

FIRST_LOOK, STEP, SHARE = 16 << 10, 1 << 20, 16 << 20

Course = Literal["ascending", "descending"]


class Lines(NamedTuple):
    """A range of a file that holds whole lines."""

    file: PlannedFile
    start: int
    end: int

    def read(self) -> bytes:
        text = self.file.read_at_once(self.start, self.end - self.start)
        if text.endswith(b"\n"):
            return text
        if self.end < self.file.size:
            raise self.file.changed("rewritten")
        return text + b"\n"


class Stretch(NamedTuple):
    """Lines that follow each other in the input, in ranges of at most a STEP."""

    course: Course
    steps: list[Lines]
    first_line: Lines
    last_line: Lines

    @property
    def size(self) -> int:
        return sum(step.end - step.start for step in self.steps)


def _follows(course: Course, text: bytes, order: Order) -> bool:
    return engine.active.first_disorder(order, text, backwards=course == "descending") < 0


def _course_of(text: bytes, order: Order, likely: Course = "ascending") -> Course | None:
    """Equal lines follow both courses, and get the likely one."""
    other: Course = "ascending" if likely == "descending" else "descending"
    return next((course for course in (likely, other) if _follows(course, text, order)), None)


def starts_with_a_stretch(file: PlannedFile, order: Order) -> bool:
    """Most files show their disorder at once."""
    text = file.read_at_once(0, min(FIRST_LOOK, file.size))
    return order.finds_all_fields(text) and bool(_course_of(text, order))


def _scan(share: Lines, order: Order) -> list[Stretch | Lines]:
    """Step by step. It gives up at a huge line, and where most steps are in disorder."""
    file, at, end = share
    likely: Course = "ascending"
    patience = 2
    found: list[Stretch | Lines] = []
    while at < end and patience:
        text = file.read_at_once(at, STEP) if end - at > STEP else Lines(file, at, end).read()
        if not (size := text.rfind(b"\n") + 1):
            break
        step = Lines(file, at, min(at + size, end))
        if course := _course_of(text, order, likely):
            first_line = step._replace(end=min(at + text.index(b"\n") + 1, end))
            last_line = step._replace(start=at + text.rfind(b"\n", 0, size - 1) + 1)
            found.append(Stretch(course, [step], first_line, last_line))
            likely, patience = course, patience + 1
        else:
            found.append(step)
            patience -= 1
        at = step.end
    if at < end:
        found.append(Lines(file, at, end))
    return found


def _goes_on(before: Stretch, after: Stretch, order: Order) -> bool:
    seam = before.last_line.read() + after.first_line.read()
    return before.course == after.course and _follows(after.course, seam, order)


def _shares(file: PlannedFile) -> Iterator[Lines]:
    for start, length in ranges(file.read, 0, file.size, SHARE, Framing(), file.source):
        yield Lines(file, start, start + length)


def stretches_of(files: Iterable[PlannedFile], order: Order) -> list[Stretch | Lines]:
    """With the lines between them, all as they come. A stretch may go on into the next file."""
    scans = (partial(_scan, share, order) for file in files for share in _shares(file))
    joined: list[Stretch | Lines] = []
    for found in chain.from_iterable(in_turn(scans, usable_cores())):
        last = joined[-1] if joined else None
        if (
            isinstance(last, Stretch)
            and isinstance(found, Stretch)
            and _goes_on(last, found, order)
        ):
            last.steps.extend(found.steps)
            joined[-1] = last._replace(last_line=found.last_line)
        else:
            joined.append(found)
    return joined
