"""What the journal and the user are told when a host comes or goes."""

from unixmr.journal.record_types import HostChanged
from unixmr.runtime.text import host_text
from unixmr.transports.cluster import HostLeft
from unixmr.transports.connection import LiveHost
from unixmr.transports.hosts import HostSpec


def arrival(member: LiveHost) -> HostChanged:
    (slots, prepared, *_), info = member.readiness, member.info
    return HostChanged(
        member.name, "up", None, slots, info.python, info.sorter, prepared.lacks_bash
    )


def departure(left: HostLeft, spec: HostSpec, owns_files: bool) -> tuple[HostChanged, str]:
    """The fact for the journal, and a warning that is empty if the departure was expected."""
    is_expected = left.by_pause or spec.runs_nothing
    if left.lacks_python and owns_files:
        state, verdict = "files only", "only gives its files"
        is_expected |= not spec.python
    elif left.was_up:
        state, verdict = "lost", "was lost"
    elif left.for_good:
        state, verdict = "refused", "cannot be used"
    else:
        state, verdict = "unreachable", "is unreachable"
    warning = "" if is_expected else f"{host_text(left.host)} {verdict}: {left.why}"
    return HostChanged(left.host, state, left.why), warning
