"""What --explain prints, and what the summary says of stages that ran once."""

import textwrap
from collections.abc import Iterator, Sequence

from unixmr.pipeline.rounds import Placement
from unixmr.pipeline.running import Wait
from unixmr.runtime.text import duration_text, printable

WORTH_A_WORD = 1.0  # seconds


def explanation(placements: Sequence[Placement]) -> Iterator[str]:
    for number, (text, where, why, advice) in enumerate(placements, 1):
        yield f"{number}. {printable(text)}"
        yield f"   runs {where}: {printable(why)}"
        if advice:
            yield textwrap.indent(advice, "   ")


def advice_on(waits: Sequence[Wait], seconds: float) -> Iterator[str]:
    """`seconds` is the time of the whole line."""
    for waited, commands in waits:
        declarable = [once for once in commands if once.advice]
        if declarable and waited > max(WORTH_A_WORD, seconds / 2):
            names = " | ".join(printable(once.text, 60) for once in declarable)
            yield f"`{names}` ran once, on this machine, and took {duration_text(waited)}."
            yield from declarable[0].advice.splitlines()
