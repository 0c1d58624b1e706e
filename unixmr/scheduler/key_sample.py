"""Choosing range cuts from a bounded sample of the maps' keys."""

import copy
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import accumulate, pairwise

from unixmr.runtime.built_ins import is_built_in
from unixmr.runtime.graph import Shuffle
from unixmr.runtime.task_result import RunInfo
from unixmr.scheduler.messages import Cuts

SAMPLE_BYTES = 8 << 20
ENTRY_BYTES = 100
PART_SIZE = 64 << 20
MAX_WAVES, FINE_WAVES = 12, 3  # Few waves, since each part reads an extra block of each run.
TOLERANCE = 1.2


class KeySample:
    def __init__(self, shuffle: Shuffle) -> None:
        self._order, self._parts = shuffle.run_order, shuffle.parts
        self.needs_cuts = not shuffle.order.hash and shuffle.parts != 1
        # A reducer command may end its keys at other bytes than our separator.
        self._has_command = bool(shuffle.reducer) and not (
            is_built_in(shuffle.reducer) or shuffle.per_key
        )
        # These treat a tabless line `a` as `a\t`, which sorts after longer keys such as `a\1`.
        self._moves_bare_keys = shuffle.per_key or shuffle.reducer == "@distinct"
        self._weights: dict[bytes, int] = {}
        self._held = self._records = self._bare = self._alike = 0
        self._last_median: bytes | None = None
        self._has_key_fields = False
        self.size, self._forbids_cuts = 0, False
        self._cuts_at_blanks = bool(shuffle.uncut_if) and shuffle.order.separator == ord(" ")
        self._hash_sizes = [0] * shuffle.order.parts

    def add(self, run: RunInfo) -> None:
        self.size += run.size
        self._forbids_cuts |= run.forbids_cuts
        self._has_key_fields |= run.has_key_fields
        self._records, self._bare = self._records + run.records, self._bare + run.bare
        for part, size in enumerate(run.part_sizes):
            self._hash_sizes[part] += size
        if self.needs_cuts and run.keys:
            ranks = list(map(self._order.key.encode, run.keys) if self._order.keys else run.keys)
            self._compare(sorted(ranks))
            for rank in ranks:
                self._held += 0 if rank in self._weights else len(rank) + ENTRY_BYTES
                self._weights[rank] = self._weights.get(rank, 0) + run.stride
            if self._held > SAMPLE_BYTES:
                self._thin()

    def joined(self, other: "KeySample") -> "KeySample":
        """For two inputs that share their cuts. The plan has made their keys comparable."""
        both = copy.copy(self)
        both._weights = dict(Counter(self._weights) + Counter(other._weights))
        both.size, both._bare = self.size + other.size, self._bare + other._bare
        both._forbids_cuts |= other._forbids_cuts
        both._records = self._records + other._records
        both._hash_sizes = list(map(sum, zip(self._hash_sizes, other._hash_sizes, strict=True)))
        return both

    def _compare(self, ranks: list[bytes]) -> None:
        median, self._last_median = self._last_median, ranks[len(ranks) // 2]
        if median is not None:
            low, high = bisect_left(ranks, median), bisect_right(ranks, median)
            alike = low <= 0.7 * len(ranks) and high >= 0.3 * len(ranks)
            self._alike = self._alike + 1 if alike else 0

    @property
    def lacks_key_fields(self) -> bool:
        return bool(self._records) and not self._has_key_fields

    @property
    def is_steady(self) -> bool:
        """Whether the last few maps had similar keys. With sorted input they do not."""
        return self._alike >= 2

    def _thin(self) -> None:
        """Roughly halves the sample, by adding rare keys' weights to the keys before them."""
        limit = 3 * sum(self._weights.values()) // len(self._weights) + 1
        thinned: dict[bytes, int] = {}
        last = None
        for rank, weight in sorted(self._weights.items()):
            if last is not None and thinned[last] + weight <= limit:
                thinned[last] += weight
            else:
                thinned[last := rank] = weight
        self._weights, self._held = thinned, sum(map(len, thinned)) + ENTRY_BYTES * len(thinned)

    def _safe(self, cut: bytes, keep_tabless: bool = True) -> bytes:
        """The nearest cut at or below `cut` that keeps all lines of each key in one part."""
        if self._cuts_at_blanks and not self._order.keys:  # For join, a tab ends a key too.
            return cut.partition(b"\t")[0]
        if self._order.keys or not self._bare:  # Under -k, any cut keeps a key whole.
            return cut
        if keep_tabless and self._has_command and (end := re.search(rb"[ ,;|]", cut)):
            cut = cut[: end.end()]
        # `a` and `a\t1` share a key, but lines such as `a\1` sort between them. Do not cut there.
        spans_them = self._bare < self._records or self._moves_bare_keys
        if spans_them and (end := re.search(rb"[\0-\x%02x]" % self._order.separator, cut)):
            cut = cut[: end.start()]
        return cut

    def auto_parts(self, size: int, slots: int, finely: bool = False) -> int:
        waves = min(MAX_WAVES, -(-size // (slots * PART_SIZE)))
        if finely:
            return slots * max(waves, FINE_WAVES)
        smallest = 64 << 10 if self._has_command else 1 << 20
        return max(1, min(slots * waves, size // smallest))

    def cuts(self, parts: int, keep_tabless: bool = True) -> Cuts:
        if self._forbids_cuts:
            return Cuts(1)
        groups: dict[bytes, int] = {}
        for rank, weight in self._weights.items():
            cut = self._safe(rank, keep_tabless)
            groups[cut] = groups.get(cut, 0) + weight
        cuts: list[bytes] = []
        left, filled = sum(groups.values()), 0
        for cut, weight in sorted(groups.items()):
            parts_left = parts - len(cuts)
            if filled and parts_left > 1 and (filled + weight / 2) * parts_left > left:
                cuts.append(cut)
                left, filled = left - filled, 0
            filled += weight
        return Cuts(self._parts or len(cuts) + 1, tuple(cuts))

    def sizes(self, cuts: Cuts) -> list[int]:
        if self._order.hash:
            return self._hash_sizes
        if cuts.parts == 1:
            return [self.size]
        ranks = sorted(self._weights)
        ends = [0, *accumulate(map(self._weights.__getitem__, ranks))]
        bounds = [0, *(ends[bisect_left(ranks, cut)] for cut in cuts.ranks)]
        bounds += [ends[-1]] * (cuts.parts + 1 - len(bounds))
        return [high - low for low, high in pairwise(bounds)]

    def is_safe(self, cuts: Cuts) -> bool:
        return all(self._safe(cut) == cut and not self._forbids_cuts for cut in cuts.ranks)

    def is_uneven_for_tabless_lines(self, parts: int) -> bool:
        if not (self._bare and self._has_command and parts > 1 and self._weights):
            return False
        return self.is_worse(self.cuts(parts), self.cuts(parts, keep_tabless=False), 1.8)

    def is_worse(self, cuts: Cuts, other: Cuts, factor: float = TOLERANCE) -> bool:
        return max(self.sizes(cuts)) > factor * max(self.sizes(other))
