"""When a reduce stage's input is cut into parts, and into how many."""

from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

from unixmr.runtime.sort.sort_prefixes import cut_before
from unixmr.scheduler.key_sample import KeySample
from unixmr.scheduler.maps import Maps
from unixmr.scheduler.messages import Cuts, SkewedParts
from unixmr.scheduler.reduces import Reduces
from unixmr.scheduler.run_locations import RunLocations
from unixmr.scheduler.state import Emit, Host

EARLY_CUTS_AFTER = 0.2  # Guess the cuts only once this share of the input is mapped.


class ShuffleInput(NamedTuple):
    stage: Maps | Reduces
    outputs: RunLocations

    @property
    def is_complete(self) -> bool:
        return self.stage.is_fixed and not self.stage.left and not self.outputs.has_lost_runs

    def allows_a_guess(self, hosts: int) -> bool:
        """Whether the cuts can be guessed while the stage is still running."""
        sample, covered = self.outputs.sample, self.outputs.covered
        is_telling = sample.is_steady and covered >= EARLY_CUTS_AFTER * self.stage.size
        is_worth_it = self.stage.is_fixed and hosts > 1 and is_telling
        return bool(covered) and (is_worth_it or not sample.needs_cuts)

    @property
    def expected_size(self) -> int:
        size = self.outputs.sample.size
        return size * self.stage.size // max(self.outputs.covered, 1) or size


def cut(
    parts: Reduces,
    inputs: list[ShuffleInput],
    hosts: Collection[Host],
    emit: Emit,
    now: float,
    splits: int,
) -> bool:
    """Returns whether the cuts are final.

    Cuts chosen early only start the fetching. They are judged again when all runs are in.
    `splits` is the number of input splits if each must get a part of its own, and else 0.
    """
    cuts, is_final = parts.cuts, all(side.is_complete for side in inputs)
    if not is_final and (
        cuts
        or splits
        or not all(side.is_complete or side.allows_a_guess(len(hosts)) for side in inputs)
    ):
        return False
    sample = reduce(KeySample.joined, (side.outputs.sample for side in inputs))
    slots = sum(host.slots for host in hosts if host.takes_any_task) or 1
    size = sum(side.expected_size for side in inputs)
    count = parts.shuffle.parts or sample.auto_parts(size, slots, parts.spreads_finely)
    best = Cuts(splits, tuple(map(cut_before, range(1, splits)))) if splits else sample.cuts(count)
    if not cuts or (not splits and (not sample.is_safe(cuts) or sample.is_worse(cuts, best))):
        parts.begin(cuts := best)
        parts.find_homes(now)
    if is_final:
        parts.set_sizes(sample.sizes(cuts), now)
        if sample.is_uneven_for_tabless_lines(count):
            emit(SkewedParts())
    return is_final
