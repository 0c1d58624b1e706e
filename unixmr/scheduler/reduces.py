"""A reduce stage's tasks, one per part, and which hosts gather their input.

Gathering takes no slot, and a reduce starts only where its input is complete. So a reducer
never waits in a slot, and never keeps a lost map from running again.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from unixmr.runtime.graph import Stage, TaskId
from unixmr.runtime.protocol import Gather, Release
from unixmr.scheduler.messages import Cuts, CutsChosen, Tell
from unixmr.scheduler.retries import Retries
from unixmr.scheduler.state import Durations, Emit, Host, Task

QUEUE_WAIT = 0.5
MAX_SITES = 3


class GatheredCopy:
    """One host's copy of one part's input."""

    def __init__(self, part: Task, host: Host) -> None:
        self.part, self.host = part, host
        self.ticket = 0
        self.asked = 0.0
        self.ready = False


class Reduces:
    def __init__(
        self, name: str, stage: Stage, hosts: dict[str, Host], retries: Retries, emit: Emit
    ) -> None:
        self.name, self.inputs = name, [edge.stage for edge in stage.inputs]
        self.spreads_finely = stage.spreads_finely
        assert stage.inputs[0].shuffle
        self.shuffle = stage.inputs[0].shuffle  # A second input is cut in the same way.
        self._hosts, self._retries, self._emit = hosts, retries, emit
        self.cuts: Cuts | None = None
        self.is_fixed = False  # Until then the cuts are a guess, and no task starts.
        self.tasks: list[Task] = []
        self.unfinished: dict[Task, None] = {}
        self.size = 0
        self._overtake: set[Task] = set()  # Stragglers, to be backed up where their input is ready.
        self.durations, self._gathering_durations = Durations(), Durations()
        self._input_complete_at = 0.0
        self._tickets = itertools.count(1)
        self._pending: dict[int, GatheredCopy] = {}
        self._of_part: dict[Task, dict[Host, GatheredCopy]] = defaultdict(dict)
        self._of_host: dict[Host, dict[Task, GatheredCopy]] = defaultdict(dict)

    @property
    def left(self) -> int:
        return len(self.unfinished)

    def fix(self) -> None:
        self.is_fixed = True

    def unfix(self) -> None:
        self.is_fixed = False

    def begin(self, cuts: Cuts | None) -> None:
        for part in self.unfinished:
            self._retries.excuse(part)
            self.release(part)
        self.cuts, self.tasks = cuts, []
        if cuts:
            self.tasks = [Task(TaskId(self.name, index)) for index in range(cuts.parts)]
            self._emit(CutsChosen(self.name, cuts))
        self.unfinished = dict.fromkeys(self.tasks)

    def set_sizes(self, sizes: list[int], now: float) -> None:
        self.size, self._input_complete_at = sum(sizes), now
        for part, size in zip(self.tasks, sizes, strict=True):
            part.size = size

    def complete(self, part: Task) -> None:
        part.completed = True
        del self.unfinished[part]
        self.release(part)

    def reopen(self, part: Task) -> None:
        part.completed, self.unfinished[part] = False, None

    def find_homes(self, now: float) -> None:
        """Assigns idle parts to hosts by their slots: least loaded first, then most runs first."""
        turns: Iterable[Host] | None = None
        for part in self.unfinished:
            if part.attempts or any(
                self._retries.suits(part, host) for host in self._of_part[part]
            ):
                continue
            if part.tried:
                host = self._retries.best_for(part, self._hosts.values())
            else:
                turns = turns or itertools.cycle(self._slots_in_turn())
                host = next(iter(turns), None)
            if host and host not in self._of_part[part]:
                for site in list(self._of_part[part].values()):
                    self.drop(site)
                self.gather(part, host, now)

    def _takes_new_part(self, host: Host) -> bool:
        return self._retries.takes_new_work(self.name, host)

    def _slots_in_turn(self) -> list[Host]:
        hosts = list(filter(self._takes_new_part, self._hosts.values()))
        hosts.sort(key=lambda host: (len(self._of_host[host]) / host.slots, -len(host.runs)))
        most = max((host.slots for host in hosts), default=0)
        return [host for slot in range(most) for host in hosts if slot < host.slots]

    def gather(self, part: Task, host: Host, now: float) -> None:
        """Asks the host to gather the part. An answer to any earlier request no longer counts."""
        site = self._of_part[part].get(host) or GatheredCopy(part, host)
        self._of_part[part][host] = self._of_host[host][part] = site
        self._pending.pop(site.ticket, None)
        site.ticket, site.asked, site.ready = next(self._tickets), now, False
        self._pending[site.ticket] = site
        assert self.cuts
        selection = self.cuts.selection(part.id.ordinal, hashed=bool(self.shuffle.order.hash))
        self._emit(Tell(host.name, Gather(part.id, self.inputs, selection, site.ticket)))

    def gather_all_again(self, now: float) -> None:
        for part in self.unfinished:
            for host in list(self._of_part[part]):
                self.gather(part, host, now)

    def answered(self, ticket: int) -> GatheredCopy | None:
        return self._pending.pop(ticket, None)

    def mark_ready(self, site: GatheredCopy, now: float) -> None:
        site.ready = True
        self._gathering_durations.add(
            now - max(site.asked, self._input_complete_at), site.part.size
        )

    def drop(self, site: GatheredCopy) -> None:
        del self._of_part[site.part][site.host], self._of_host[site.host][site.part]
        self._pending.pop(site.ticket, None)
        if site.host.up:
            self._emit(Tell(site.host.name, Release(site.part.id)))

    def release(self, part: Task) -> None:
        self._overtake.discard(part)
        for site in list(self._of_part[part].values()):
            self.drop(site)

    def forget(self, host: Host) -> None:
        for site in list(self._of_host[host].values()):
            self.drop(site)

    def needs_runs(self) -> bool:
        if self._pending:
            return True
        return any(not self._of_part[part] for part in self.unfinished)

    def next_for(self, host: Host, now: float) -> Task | None:
        if not self.is_fixed:
            return None
        for part, site in self._of_host[host].items():
            wanted = part.idle or (part in self._overtake and not part.runs_on(host))
            if site.ready and wanted and self._retries.suits(part, host):
                self._overtake.discard(part)
                return part
        return None

    def _wants_another_site(self, part: Task, now: float) -> bool:
        sites = self._of_part[part].values()
        waited = now - max([self._input_complete_at, *(site.asked for site in sites)])
        others = [site for site in sites if not part.runs_on(site.host)]
        if part.attempts and part not in self._overtake:
            return False
        if not others:
            return bool(part.attempts)
        if waited >= QUEUE_WAIT and not any(site.host.free for site in others):
            return True
        is_slow = self._gathering_durations.is_slow(waited, part.size)
        return is_slow and not any(site.ready for site in others)

    def use_spare_hosts(self, hosts: Iterable[Host], stragglers: set[Task], now: float) -> None:
        """Lets idle hosts also gather parts that run slowly, wait for a slot or arrive slowly. The
        first host that is ready runs the part."""
        self._overtake = stragglers
        if not self.is_fixed:
            return
        spare = {}
        for host in filter(self._takes_new_part, hosts):
            mine = self._of_host[host]
            if (room := host.free - sum(part.idle or part in self._overtake for part in mine)) > 0:
                spare[host] = room
        for part in reversed(self.unfinished):
            if not spare:
                return
            sites = self._of_part[part]
            if not self._wants_another_site(part, now):
                continue
            if taker := next(
                (h for h in spare if h not in sites and self._retries.suits(part, h)), None
            ):
                unused = [s for s in sites.values() if not part.runs_on(s.host)]
                if len(sites) >= MAX_SITES and unused:
                    self.drop(unused[-1])
                self.gather(part, taker, now)
                spare[taker] -= 1
                if not spare[taker]:
                    del spare[taker]
