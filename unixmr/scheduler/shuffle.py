"""Which hosts gather which parts.

Gathering takes no slot, and a reduce starts only where its input is complete. So a reducer
never waits in a slot, and never keeps a lost map from running again.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from unixmr.scheduler.blame import Blame
from unixmr.scheduler.messages import Gather, Plan, Release
from unixmr.scheduler.state import Emit, Host, Pace, Task

QUEUE_WAIT = 0.5
MAX_SITES = 3


class Site:
    """One host's copy of one part's input."""

    def __init__(self, part: Task, host: Host) -> None:
        self.part, self.host = part, host
        self.ticket = 0
        self.asked = 0.0
        self.ready = False


class Shuffle:
    def __init__(self, hosts: dict[str, Host], blame: Blame, emit: Emit) -> None:
        self._hosts, self._blame, self._emit = hosts, blame, emit
        self.plan: Plan | None = None
        self.parts: list[Task] = []
        self.unfinished: dict[Task, None] = {}
        self.maps_ended = 0.0
        self.overtake: set[Task] = set()  # Stragglers, to be started again where they are ready.
        self._pace = Pace()
        self._tickets = itertools.count(1)
        self._pending: dict[int, Site] = {}
        self._of_part: dict[Task, dict[Host, Site]] = defaultdict(dict)
        self._of_host: dict[Host, dict[Task, Site]] = defaultdict(dict)

    def begin(self, plan: Plan, committed: Iterable[int], now: float) -> None:
        for part in self.unfinished:
            self._blame.excuse(part)
            self.release(part)
        self.plan, self.parts = plan, [Task("reduce", index) for index in range(plan.parts)]
        for index in committed:
            self.parts[index].completed = True
        self.unfinished = {part: None for part in self.parts if not part.completed}
        self.find_homes(now)

    def complete(self, part: Task) -> None:
        part.completed = True
        del self.unfinished[part]
        self.release(part)

    def reopen(self, part: Task) -> None:
        part.completed, self.unfinished[part] = False, None

    def find_homes(self, now: float) -> None:
        """Gives each idle part a host where it may run, in turns by slots, fullest hosts first."""
        turns: Iterable[Host] | None = None
        for part in self.unfinished:
            if part.attempts or any(self._blame.suits(part, host) for host in self._of_part[part]):
                continue
            if part.tried:
                host = self._blame.best_for(part, self._hosts.values())
            else:
                turns = turns or itertools.cycle(self._slots_in_turn())
                host = next(iter(turns), None)
            if host and host not in self._of_part[part]:
                for site in list(self._of_part[part].values()):
                    self.drop(site)
                self.gather(part, host, now)

    def _takes_new_part(self, host: Host) -> bool:
        return self._blame.takes_new_work("reduce", host)

    def _slots_in_turn(self) -> list[Host]:
        hosts = list(filter(self._takes_new_part, self._hosts.values()))
        hosts.sort(key=lambda host: (len(self._of_host[host]) / host.slots, -len(host.runs)))
        most = max((host.slots for host in hosts), default=0)
        return [host for slot in range(most) for host in hosts if slot < host.slots]

    def gather(self, part: Task, host: Host, now: float) -> None:
        """Asking again voids the earlier answer."""
        site = self._of_part[part].get(host) or Site(part, host)
        self._of_part[part][host] = self._of_host[host][part] = site
        self._pending.pop(site.ticket, None)
        site.ticket, site.asked, site.ready = next(self._tickets), now, False
        self._pending[site.ticket] = site
        self._emit(Gather(host.name, part.index, site.ticket))

    def gather_all_again(self, now: float) -> None:
        for part in self.unfinished:
            for host in list(self._of_part[part]):
                self.gather(part, host, now)

    def answered(self, ticket: int) -> Site | None:
        return self._pending.pop(ticket, None)

    def mark_ready(self, site: Site, now: float) -> None:
        site.ready = True
        self._pace.add(now - max(site.asked, self.maps_ended), site.part.size)

    def drop(self, site: Site) -> None:
        del self._of_part[site.part][site.host], self._of_host[site.host][site.part]
        self._pending.pop(site.ticket, None)
        if site.host.up:
            self._emit(Release(site.host.name, site.part.index))

    def release(self, part: Task) -> None:
        self.overtake.discard(part)
        for site in list(self._of_part[part].values()):
            self.drop(site)

    def forget(self, host: Host) -> None:
        for site in list(self._of_host[host].values()):
            self.drop(site)

    def needs_maps(self) -> bool:
        if self._pending:
            return True
        return any(not self._of_part[part] for part in self.unfinished)

    def next_for(self, host: Host) -> Task | None:
        for part, site in self._of_host[host].items():
            wanted = part.idle or (part in self.overtake and not part.runs_on(host))
            if site.ready and wanted and self._blame.suits(part, host):
                self.overtake.discard(part)
                return part
        return None

    def _wants_another_site(self, part: Task, now: float) -> bool:
        sites = self._of_part[part].values()
        waited = now - max([self.maps_ended, *(site.asked for site in sites)])
        others = [site for site in sites if not part.runs_on(site.host)]
        if part.attempts and part not in self.overtake:
            return False
        if not others:
            return bool(part.attempts)
        if waited >= QUEUE_WAIT and not any(site.host.free for site in others):
            return True
        return not any(site.ready for site in others) and self._pace.is_slow(waited, part.size)

    def use_spare_hosts(self, hosts: Iterable[Host], now: float) -> None:
        """Idle hosts also gather parts that straggle, queue or come slowly. The first ready runs it."""
        spare = {}
        for host in filter(self._takes_new_part, hosts):
            mine = self._of_host[host]
            if (room := host.free - sum(part.idle or part in self.overtake for part in mine)) > 0:
                spare[host] = room
        for part in reversed(self.unfinished):
            if not spare:
                return
            sites = self._of_part[part]
            if not self._wants_another_site(part, now):
                continue
            if taker := next(
                (h for h in spare if h not in sites and self._blame.suits(part, h)), None
            ):
                unused = [s for s in sites.values() if not part.runs_on(s.host)]
                if len(sites) >= MAX_SITES and unused:
                    self.drop(unused[-1])
                self.gather(part, taker, now)
                spare[taker] -= 1
                if not spare[taker]:
                    del spare[taker]
