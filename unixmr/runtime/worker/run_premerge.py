"""Merges a host's many small runs once, so that not every reduce has to open each of them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from itertools import groupby

from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.task_spec import FetchedBlocks, RunHere

FEWEST_RUNS, FEWEST_PARTS = 16, 8
SMALL_SHARE = 16 << 10  # Opening a run costs as much as merging this much of it.


class RunPremerger:
    def __init__(self, temp: TempFolder) -> None:
        self._temp, self._lock = temp, threading.Lock()
        self._merged: dict[tuple[RunHere, ...], RunHere | None] = {}

    def fewer(
        self,
        shares: list[RunHere | FetchedBlocks],
        parts: int,
        is_ordered: bool,
        merge: Callable[[list[RunHere], str], bool],
    ) -> list[RunHere | FetchedBlocks]:
        """Replaces small local runs by one. `merge(runs, path)` returns whether it succeeded."""
        if parts < FEWEST_PARTS:
            return shares
        shares = shares if is_ordered else sorted(shares, key=_is_here)
        fewer: list[RunHere | FetchedBlocks] = []
        for _, group in groupby(shares, _is_here):
            members = list(group)
            runs = tuple(share for share in members if isinstance(share, RunHere))
            one = self._as_one(runs, parts, merge) if len(runs) >= FEWEST_RUNS else None
            fewer += [one] if one else members
        return fewer

    def _as_one(
        self, runs: tuple[RunHere, ...], parts: int, merge: Callable[[list[RunHere], str], bool]
    ) -> RunHere | None:
        with self._lock:  # Other reduces wait, which is quicker than opening every run.
            if runs not in self._merged:
                self._merged[runs] = None
                with contextlib.suppress(OSError):
                    size = sum(os.path.getsize(run.path) for run in runs)
                    path = self._temp.new_path()
                    if size < len(runs) * parts * SMALL_SHARE and merge(list(runs), path):
                        self._merged[runs] = RunHere(path)
            return self._merged[runs]

    def found_damage(self, path: str) -> None:
        with self._lock:
            self._merged = {
                runs: None if one == (path,) else one for runs, one in self._merged.items()
            }


def _is_here(share: RunHere | FetchedBlocks) -> bool:
    return isinstance(share, RunHere)
