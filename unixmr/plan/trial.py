"""Whether a job may cut its files by its own choice, which depends on what its mapper does."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from unixmr.host.inputs.discovery import InputFile
from unixmr.host.seal import Seal
from unixmr.host.specs import Plan
from unixmr.plan.filters.table import treats_each_line_alone

WHOLE = sys.maxsize  # As the size of splits. It is always right.
MAPPED_WHOLE = (
    "the mapper's output depends on earlier lines, so each file is mapped whole, on one core;"
    " to spread files, give --header if it needs or skips one, or --record-lines N for such records"
)


class Sample(NamedTuple):
    file: InputFile
    lines: bytes | None  # Its first ones. None for a host's own file, which that host reads.
    host: str = ""


class Trial:
    """It is held once, on the first file that would be cut."""

    def __init__(
        self,
        plan: Plan,
        seal: Seal,
        hold: Callable[[Sample], bool | None],
        warn: Callable[[str], None],
    ) -> None:
        """`hold` says whether the mapper depends on order, or None if no host could try it."""
        self._hold, self._warn, mapper = hold, warn, plan.stages[0].mapper
        is_users_choice = plan.split_size or plan.framing.is_the_users_choice or plan.hadoop
        is_users_choice = is_users_choice or plan.is_one_stream
        self._is_due = bool(
            mapper and not is_users_choice and not treats_each_line_alone(seal.lines[mapper])
        )
        self._allows_cuts = not self._is_due
        # Under --with-filename the user has not asked for packs, and grep -n would count on.
        self.allows_packs = not (self._is_due and plan.with_filename and seal.may_count_lines)

    def size_for(self, size: int, sample: Callable[[], Sample | None] = lambda: None) -> int:
        """That size of splits, once the mapper is known to bear cuts; else WHOLE.

        `sample` gives the start of a file that would be cut, and is called only if needed.
        """
        if self._is_due and (start := sample()):
            depends_on_order = self._hold(start)
            self._is_due, self._allows_cuts = False, depends_on_order is False
            if depends_on_order:
                self._warn(MAPPED_WHOLE)
        return size if self._allows_cuts else WHOLE
