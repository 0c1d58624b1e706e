"""Before the first task: which hosts are up, which files they have, and how large splits are."""

import contextlib
import os
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from unixmr.journal.facts import SplitSize
from unixmr.master.cluster import Cluster
from unixmr.master.connection import USUAL_SECONDS, ask_all
from unixmr.master.holders import Holders, find_holders
from unixmr.master.same_files import SameFiles
from unixmr.plan.job import Job
from unixmr.plan.sources import TOO_OLD, OwnFiles, Source, owners_of
from unixmr.plan.splitting import Readers, Sizing, files_to_cut, sizing_for
from unixmr.plan.trial import Candidate, Trial
from unixmr.runtime.errors import DataError, Error, Unreachable
from unixmr.runtime.sources.discovery import InputFile, NoMatch, refuse_parts_of
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.pieces import Piece
from unixmr.runtime.sources.stamps import Stamp
from unixmr.runtime.system.disk import SLOWEST_DISK, TempFolder
from unixmr.runtime.system.threads import Background
from unixmr.runtime.text import host_text, listed, quoted
from unixmr.runtime.worker.questions import (
    CutFiles,
    FindFiles,
    ListCodecs,
    Question,
    StartsWith,
    TryMapper,
)
from unixmr.transports.hosts import LOCAL

if TYPE_CHECKING:
    from unixmr.master.copies import Copies
    from unixmr.runtime.task.trial import Finding

TRIAL_SECONDS = 3600

T = TypeVar("T")
K = TypeVar("K")

OnHost = tuple[int, str]  # The number of a source, and one of its hosts.


class Survey(NamedTuple):
    readers: Readers
    sizing: Sizing
    file_count: int
    holders: Holders
    own_pieces: dict[OnHost, list[Piece]]
    copied: dict[OnHost, list[InputFile]]  # The own files of hosts without a worker, now here.


def try_mapper(
    cluster: Cluster, candidate: Candidate, sample: list[bytes] | None
) -> "Finding | None":
    """On the file's owner, or else on the first host that can: another than this machine if any can."""
    able = [
        m for m in cluster.up().values() if m.readiness.slots and m.readiness.prepared.can_run(0)
    ]
    able.sort(key=lambda member: (member.spec.reduce is False, member.spec.is_local))
    for member in able:
        if candidate.host in ("", member.name):
            with contextlib.suppress(Error):
                question = TryMapper(candidate.file, candidate.size, sample, member.readiness.slots)
                return cluster.ask(member.name, question, TRIAL_SECONDS)
    return None


class Surveyor:
    def __init__(
        self,
        job: Job,
        sources: list[Source],
        cluster: Cluster,
        trial: Trial,
        temp: TempFolder,
        warn: Callable[[str], None],
        report_missing: Callable[[frozenset[str], Mapping[str, str]], None],
    ) -> None:
        self._job, self._cluster, self._trial, self._warn = job, cluster, trial, warn
        self._sources, self._temp = sources, temp
        self._copies: dict[str, Copies] = {}
        self._patterns = {
            n: source for n, source in enumerate(sources) if isinstance(source, OwnFiles)
        }
        self._report_missing = report_missing
        # Owners that are asked no more. Whether the job may do without them is the scheduler's say.
        self._silent: set[str] = set()

    def survey(self, needed: set[str], earlier: SplitSize | None) -> Survey:
        """It waits for the `needed` hosts, however slow their logins are."""
        job, cluster = self._job, self._cluster
        owners = owners_of(self._sources)
        cluster.settle(needed | owners)
        self._lose(owners - cluster.up().keys() - cluster.without_python())
        names = [spec.name for spec in job.supervision.hosts]
        if not cluster.wait_for_any(names, job.access.patience):
            advice = ""
            if cluster.without_python():
                advice = "; add `:` to the hosts file to use this machine"
            raise Error(f"no host is left to run the job: {listed(names)}{advice}")
        found = self._find_own_files()
        own = {on_host: files for on_host, files in found.items() if on_host[1] not in self._copies}
        copied = {
            (number, host): [self._copies[host].here[file.path] for file in files]
            for (number, host), files in found.items()
            if host in self._copies
        }
        able = [member for member in cluster.up().values() if member.takes_any_task]
        slots = sum(member.readiness.slots for member in able) or 1
        ours = [source for source in self._sources if isinstance(source, InputFile)]
        files = ours + [file for files in found.values() for file in files]
        is_incremental = job.rules.incremental
        sizing = sizing_for(job.plan, files, slots, is_incremental=is_incremental)
        if earlier:  # Its maps can be reused only if the input is divided in the same way.
            sizing, slots = sizing._replace(size=earlier.size), earlier.slots or slots
        size = sizing.size
        remote = [member for member in able if not member.spec.is_local]
        codecs = set(CODECS)
        if copied or any(file.format for file in ours):
            codecs.intersection_update(*ask_all(remote, lambda c: c.ask(ListCodecs())).values())
        listings = [(host, listing) for (_, host), listing in own.items()]
        listings += [("", listing) for listing in (ours, *copied.values())]
        self._trial.hold(
            candidate
            for host, some in listings
            for candidate in files_to_cut(some, size, job.plan.framing, is_incremental, host)
        )
        own_size = self._trial.size_of_splits(size)
        cuts = {
            on_host: (on_host[1], CutFiles(files, own_size, job.plan.framing))
            for on_host, files in own.items()
        }
        seconds = USUAL_SECONDS + sum(file.size for file in files) / SLOWEST_DISK
        pieces = self._ask_owners(cuts, seconds)
        holders = find_holders(ours, remote)
        # An archive that is kept need not be unpacked.
        has_kept_maps = any(member.readiness.prepared.kept for member in able)
        readers = Readers(slots, codecs, get_spools_cheaply=not has_kept_maps)
        return Survey(readers, sizing, len(files), holders, pieces, copied)

    def _lose(self, hosts: set[str], reasons: Mapping[str, str] = {}) -> None:
        """`reasons` are for those that are not down."""
        if hosts:
            self._silent |= hosts
            self._report_missing(frozenset(hosts), reasons)

    def _ask_owners(
        self, questions: Mapping[K, tuple[str, Question[T]]], seconds: float
    ) -> dict[K, T]:
        ask = self._cluster.ask
        return self._from_owners(
            {
                key: (host, partial(ask, host, what, seconds))
                for key, (host, what) in questions.items()
            }
        )

    def _from_owners(self, questions: Mapping[K, tuple[str, Callable[[], T]]]) -> dict[K, T]:
        """The answers of hosts that are not missing."""
        asked = {
            key: Background(ask)
            for key, (host, ask) in questions.items()
            if host not in self._silent
        }
        answers = {}
        for key, answer in asked.items():
            try:
                answers[key] = answer.result()
            except Unreachable:
                self._lose({questions[key][0]} - self._silent)
            except Error as error:
                raise DataError(f"{questions[key][0]}: {error}") from None
        return {
            key: answer for key, answer in answers.items() if questions[key][0] not in self._silent
        }

    def _find_own_files(self) -> dict[OnHost, list[InputFile]]:
        job, up = self._job, self._cluster.up()
        numbers: dict[str, list[int]] = {}
        for number, source in self._patterns.items():
            for host in source.hosts:
                numbers.setdefault(host, []).append(number)
        questions = {}  # One a host, so that all its patterns are listed at one moment.
        plain = self._cluster.without_python()
        for host, own in numbers.items():
            sees_output = job.common.output and host in up and up[host].readiness.sees_drafts
            output = os.path.realpath(job.common.output or "") if sees_output else None
            patterns = [self._patterns[number].pattern for number in own]
            if host in plain:
                questions[host] = host, partial(self._copy_files, host, patterns)
            else:
                question = FindFiles(patterns, output, job.supervision.newer_than)
                questions[host] = host, partial(self._cluster.ask, host, question)
        listings = {
            (number, host): files
            for host, answer in self._from_owners(questions).items()
            for number, files in zip(numbers[host], answer, strict=True)
        }
        without = {
            host: ", ".join(quoted(self._patterns[number].pattern) for number in own)
            for host, own in numbers.items()
            if host != LOCAL and all(listings.get((number, host), []) is None for number in own)
        }
        for number, source in self._patterns.items():
            self._check(
                source,
                {h: listings[number, h] for h in source.hosts if (number, h) in listings},
                without,
            )
        self._lose(set(without), {h: f"it has no file for {own}" for h, own in without.items()})
        boots = {name: member.info.boot for name, member in (up | self._cluster.up()).items()}
        boots |= {host: copies.boot for host, copies in self._copies.items()}
        own_files = self._each_file_once(
            {on_host: files for on_host, files in listings.items() if files}, boots
        )
        has_others = len(self._patterns) < len(self._sources) or self._silent
        if job.supervision.newer_than is not None and not own_files and not has_others:
            raise DataError(f"there is no input file{TOO_OLD}")
        return own_files

    def _copy_files(self, host: str, patterns: list[str]) -> list[list[InputFile] | None]:
        from unixmr.master.copies import copy_files

        spec, newer_than = self._cluster.specs[host], self._job.supervision.newer_than
        self._copies[host] = copy_files(spec, self._job.access, patterns, newer_than, self._temp)
        return self._copies[host].listings

    def _has_grown_into(self, host: str, path: str, stamp: Stamp) -> bool:
        if host in self._copies:
            raise DataError(
                f"{host} may share {quoted(path)} with another host; list only one of them"
            )
        return any(self._ask_owners({0: (host, StartsWith(path, stamp))}, USUAL_SECONDS).values())

    def _check(
        self, source: OwnFiles, found: dict[str, list[InputFile] | None], missing: Container[str]
    ) -> None:
        """`found` is without the hosts that are down."""
        without = [host for host, files in found.items() if files is None]
        if without == source.hosts:
            no_hosts = " on this machine; name hosts with -H, or in a hosts file"
            raise NoMatch(source.text, no_hosts if self._job.is_local else " on any host")
        without = [host for host in without if host not in missing and host != LOCAL]
        too_old = [host for host, files in found.items() if files == []]
        for hosts, how in ((without, ""), (too_old, TOO_OLD)):
            if hosts:
                self._warn(f"{quoted(source.pattern)} matches no file{how} on {listed(hosts, 50)}")
        for host, files in found.items():
            for file in () if self._job.plan.framing.whole_files else files or ():
                file.require_lines(host)
            if self._job.common.output:
                refuse_parts_of(self._job.common.output, files or ())

    def _each_file_once(
        self, listings: dict[OnHost, list[InputFile]], boots: dict[str, str]
    ) -> dict[OnHost, list[InputFile]]:
        same = SameFiles(boots, self._has_grown_into)
        own: dict[OnHost, list[InputFile]] = {}
        twins = {}
        for (number, host), files in listings.items():
            for file in files:
                if (first := same.first_host_of(host, file)) == host:
                    own.setdefault((number, host), []).append(file)
                else:
                    twins[host] = first
        for host, first in twins.items():
            self._warn(
                f"{host_text(host)} has the very files that {host_text(first)} has; each is read once"
            )
        return own
