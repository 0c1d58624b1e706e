"""Choosing range cuts from a bounded sample of the maps' keys."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise

from unixmr.scheduler.messages import MapOutput, Plan, Policy

SAMPLE_BYTES = 8 << 20
ENTRY_BYTES = 100
PART_SIZE = 64 << 20
MAX_WAVES = 32
TOLERANCE = 1.2


class KeySample:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._weights: dict[bytes, int] = {}
        self._held = self._records = self._bare = self._alike = 0
        self._last_median: bytes | None = None
        self.size = 0
        self.hash_sizes = [0] * ((policy.reducers or 0) * policy.hashed)

    def add(self, output: MapOutput) -> None:
        self.size += output.size
        self._records, self._bare = self._records + output.records, self._bare + output.bare
        if self._policy.hashed:
            for part, size in enumerate(output.part_sizes):
                self.hash_sizes[part] += size
        elif self._policy.reducers != 1 and output.ranks:
            self._compare(sorted(output.ranks))
            for rank in output.ranks:
                self._held += 0 if rank in self._weights else len(rank) + ENTRY_BYTES
                self._weights[rank] = self._weights.get(rank, 0) + output.stride
            if self._held > SAMPLE_BYTES:
                self._thin()

    def _compare(self, ranks: list[bytes]) -> None:
        median, self._last_median = self._last_median, ranks[len(ranks) // 2]
        if median is not None:
            low, high = bisect_left(ranks, median), bisect_right(ranks, median)
            alike = low <= 0.7 * len(ranks) and high >= 0.3 * len(ranks)
            self._alike = self._alike + 1 if alike else 0

    @property
    def is_steady(self) -> bool:
        """Whether the last maps had much the same keys, as those of sorted input do not."""
        return self._alike >= 2

    def _thin(self) -> None:
        """Folds light keys into their left neighbours, leaving about half of them."""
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
        """The nearest cut at or below that separates no key."""
        separator = self._policy.separator
        if separator is None or not self._bare:
            return cut
        if keep_tabless and self._policy.user_reducer and (end := re.search(rb"[ ,;|]", cut)):
            cut = cut[: end.end()]
        # Between `a` and `a\t1` lie the lines that go on with a smaller byte than the tab.
        spans_them = self._bare < self._records or self._policy.gathers_keys
        if spans_them and (end := re.search(rb"[\0-\x%02x]" % separator, cut)):
            cut = cut[: end.start()]
        return cut

    def auto_parts(self, size: int, slots: int) -> int:
        waves = min(MAX_WAVES, -(-size // (slots * PART_SIZE)))
        smallest = 64 << 10 if self._policy.user_reducer else 1 << 20
        return max(1, min(slots * waves, size // smallest))

    def plan(self, parts: int, keep_tabless: bool = True) -> Plan:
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
        return Plan(self._policy.reducers or len(cuts) + 1, cuts)

    def sizes(self, plan: Plan) -> list[int]:
        if self._policy.hashed:
            return self.hash_sizes
        if plan.parts == 1:
            return [self.size]
        ranks = sorted(self._weights)
        ends = [0, *accumulate(map(self._weights.__getitem__, ranks))]
        bounds = [0, *(ends[bisect_left(ranks, cut)] for cut in plan.cuts)]
        bounds += [ends[-1]] * (plan.parts + 1 - len(bounds))
        return [high - low for low, high in pairwise(bounds)]

    def is_safe(self, plan: Plan) -> bool:
        return all(self._safe(cut) == cut for cut in plan.cuts)

    def is_uneven_for_tabless_lines(self, parts: int) -> bool:
        if not (self._bare and self._policy.user_reducer and parts > 1 and self._weights):
            return False
        return self.is_worse(self.plan(parts), self.plan(parts, keep_tabless=False), 1.8)

    def is_worse(self, plan: Plan, other: Plan, factor: float = TOLERANCE) -> bool:
        return max(self.sizes(plan)) > factor * max(self.sizes(other))
