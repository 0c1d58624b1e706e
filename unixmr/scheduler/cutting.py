"""When a stage's input is cut into parts, and into how many."""

from unixmr.scheduler.maps import Maps
from unixmr.scheduler.outputs import Outputs
from unixmr.scheduler.parts import Parts

EARLY_CUTS_AFTER = 0.2  # of the input


def can_guess_cuts(before: Maps | Parts, outputs: Outputs, hosts: int) -> bool:
    """While the stage before is still running."""
    is_telling = outputs.sample.is_steady and outputs.covered >= EARLY_CUTS_AFTER * before.size
    is_worth_it = before.is_fixed and hosts > 1 and is_telling
    return bool(outputs.covered) and (is_worth_it or not outputs.sample.needs_cuts)


def parts_wanted(
    before: Maps | Parts, outputs: Outputs, parts: Parts, slots: int, finely: bool
) -> int:
    sample = outputs.sample
    expected = sample.size * before.size // max(outputs.covered, 1) or sample.size
    return parts.shuffle.parts or sample.auto_parts(expected, slots, finely)
