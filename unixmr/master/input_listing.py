"""Before the first task: which hosts are up, and which files they have."""

import os
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from unixmr.master.duplicate_files import DuplicateFiles
from unixmr.master.file_locality import Holders, find_holders
from unixmr.master.remote_object_splitting import cut_objects
from unixmr.plan.inputs import TOO_OLD, Dataset, Input, OwnFiles, owners_of
from unixmr.plan.job import Job
from unixmr.plan.sources import (
    CopiedFile,
    DatasetSplits,
    HostCommand,
    HostFile,
    LateInput,
    Source,
    local_source,
)
from unixmr.plan.splitter import ReaderTraits
from unixmr.runtime.errors import DataError, Error, Unreachable
from unixmr.runtime.sources.discovery import InputFile, NoMatch, refuse_parts_of
from unixmr.runtime.sources.file_versions import FileVersion
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.input_ranges import CommandOutput
from unixmr.runtime.system.disk import SLOWEST_DISK, TempFolder
from unixmr.runtime.system.threads import Background
from unixmr.runtime.text import host_text, listed, quoted
from unixmr.runtime.worker.requests import CutFiles, FindFiles, ListCodecs, Question, StartsWith
from unixmr.transports.cluster import Cluster
from unixmr.transports.connection import USUAL_SECONDS, ask_all
from unixmr.transports.hosts import LOCAL

if TYPE_CHECKING:
    from unixmr.master.host_file_copies import HostFileCopies


T = TypeVar("T")
K = TypeVar("K")

OnHost = tuple[int, str]  # The number of an input, and one of its hosts.


class Listing(NamedTuple):
    sources: list[Source]
    readers: ReaderTraits
    holders: Holders


class InputLister:
    def __init__(
        self,
        job: Job,
        inputs: Sequence[Input | Source],
        cluster: Cluster,
        temp: TempFolder,
        warn: Callable[[str], None],
        report_missing: Callable[[frozenset[str], Mapping[str, str]], None],
    ) -> None:
        self._job, self._cluster, self._warn = job, cluster, warn
        self._inputs, self._temp = inputs, temp
        self._copies: dict[str, HostFileCopies] = {}
        self._patterns = {
            n: source for n, source in enumerate(inputs) if isinstance(source, OwnFiles)
        }
        self._report_missing = report_missing
        # Hosts that we no longer ask for files. The scheduler decides if the job can go on.
        self._silent: set[str] = set()
        self._late: set[str] = set()
        self._boots: dict[str, str] = {}
        self._same_files = DuplicateFiles(self._boots, self._has_grown_into)

    def list_all(self, needed: set[str]) -> Listing:
        """It waits for the `needed` hosts, however slow their logins are."""
        job, cluster = self._job, self._cluster
        owners = owners_of(self._inputs)
        plan = job.plan
        needs_all = (
            plan.has_a_part_for_each_piece
            or plan.first.framing.keep_header
            or job.result_options.incremental
        )
        cluster.settle(needed | owners if needs_all else needed)
        self._late = owners & cluster.undecided()
        self._lose_absent(owners - self._late)
        names = [spec.name for spec in job.cluster_options.hosts]
        if not cluster.wait_for_any(names, job.access.patience):
            advice = ""
            if cluster.without_python():
                advice = "; add `:` to the hosts file to use this machine"
            raise Error(f"no host is left to run the job: {listed(names)}{advice}")
        found = self._find_own_files(owners - self._late)
        able = [member for member in cluster.up().values() if member.takes_any_task]
        remote = [member for member in able if not member.spec.is_local]
        holders = find_holders(
            [item for item in self._inputs if isinstance(item, InputFile)], remote
        )
        sources = list(self._sources(found, holders))
        codecs = set(CODECS)
        if any(source.file.format and not source.host for source in sources):
            codecs.intersection_update(*ask_all(remote, lambda c: c.ask(ListCodecs())).values())
        slots = sum(member.readiness.slots for member in able) or 1
        by_host = {name: member.readiness.slots for name, member in cluster.up().items()}
        # An archive whose maps are cached need not be decompressed.
        has_cached_maps = any(member.readiness.prepared.cached for member in able)
        return Listing(
            sources,
            ReaderTraits(
                slots, codecs, get_spools_cheaply=not has_cached_maps, slots_by_host=by_host
            ),
            holders,
        )

    def _sources(self, found: dict[OnHost, list[InputFile]], holders: Holders) -> Iterator[Source]:
        here = {LOCAL} & self._cluster.specs.keys()
        for number, item in enumerate(self._inputs):
            if isinstance(item, InputFile):
                others = holders.get(item.path)
                yield local_source(item, self._job, frozenset({*others, *here} if others else ()))
            elif isinstance(item, OwnFiles):
                for host in item.hosts:
                    if host in self._late:
                        yield LateInput(number, item.pattern, host)
                    else:
                        yield from self._own_sources(number, host, found)
            else:
                yield DatasetSplits(item) if isinstance(item, Dataset) else item

    def _own_sources(
        self, number: int, host: str, found: dict[OnHost, list[InputFile]]
    ) -> list[Source]:
        patterns, copies = self._patterns[number], self._copies.get(host)
        if patterns.is_a_command:
            return (
                []
                if host in self._silent
                else [
                    HostCommand(CommandOutput(patterns.pattern, host, self._job.plan.ok_statuses))
                ]
            )
        files = found.get((number, host), ())
        if copies:
            pattern = patterns.pattern.removeprefix("~/")
            named = (copies.here[f.path]._replace(pattern=pattern) for f in files)
            return [CopiedFile(file, host) for file in named]
        return [HostFile(file, host) for file in files]

    def late_inputs(self, late: Collection[LateInput]) -> Iterator[tuple[LateInput, list[Source]]]:
        """Yields each late input's sources as its host answers. Reports silent hosts as missing."""
        while self._late:
            self._late -= (hosts := self._cluster.first_decided(self._late))
            self._lose_absent(hosts)
            found = self._find_own_files(hosts)
            for item in (item for item in late if item.host in hosts):
                yield item, self._own_sources(item.number, item.host, found)

    def has_lost(self, host: str) -> bool:
        return host in self._silent

    def _lose_absent(self, hosts: set[str]) -> None:
        """A host without Python can give its files, but cannot map the output of a command."""
        plain = set() if self._job.common.input_command else self._cluster.without_python()
        self._lose(hosts - self._cluster.up().keys() - plain)

    def cut_on_hosts(self, sources: list[Source], size: int) -> list[Source]:
        """Has the hosts cut their own files. Returns the sources without those of lost hosts."""
        cut_objects(sources, size, self._job, self._cluster)
        by_host: dict[str, list[HostFile]] = {}
        for source in sources:
            if isinstance(source, HostFile) and not isinstance(source, HostCommand):
                by_host.setdefault(source.host, []).append(source)
        framing = self._job.plan.first.framing
        questions = {
            host: (
                host,
                CutFiles(
                    [source.file for source in items],
                    size,
                    framing,
                    not self._job.result_options.incremental,
                ),
            )
            for host, items in by_host.items()
        }
        seconds = USUAL_SECONDS + sum(source.size for source in sources) / SLOWEST_DISK
        for host, answers in self._ask_owners(questions, seconds).items():
            for item, answer in zip(by_host[host], answers, strict=True):
                item.cut_there = answer
        return [source for source in sources if source.host not in self._silent]

    def _lose(self, hosts: set[str], reasons: Mapping[str, str] = {}) -> None:
        """Reports these hosts as missing. `reasons` says why, for those that are not down."""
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
        """Asks the hosts concurrently, and returns the answers of those that are not missing."""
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
                if not self._job.cluster_options.allow_missing:
                    raise DataError(f"{questions[key][0]}: {error}") from None
                self._lose({questions[key][0]} - self._silent, {questions[key][0]: str(error)})
        return {
            key: answer for key, answer in answers.items() if questions[key][0] not in self._silent
        }

    def _find_own_files(self, hosts: set[str]) -> dict[OnHost, list[InputFile]]:
        job, up = self._job, self._cluster.up()
        numbers: dict[str, list[int]] = {}
        for number, source in self._patterns.items():
            for host in () if source.is_a_command else filter(hosts.__contains__, source.hosts):
                numbers.setdefault(host, []).append(number)
        questions = {}  # Each host gets one question, so that it lists all patterns at once.
        plain = self._cluster.without_python()
        for host, wanted in numbers.items():
            sees_output = job.common.output and host in up and up[host].readiness.sees_drafts
            output = os.path.realpath(job.common.output or "") if sees_output else None
            patterns = [self._patterns[number].pattern for number in wanted]
            if host in plain:
                questions[host] = host, partial(self._copy_files, host, patterns)
            else:
                question = FindFiles(patterns, output, job.cluster_options.newer_than)
                questions[host] = host, partial(self._cluster.ask, host, question)
        listings = {
            (number, host): files
            for host, answer in self._from_owners(questions).items()
            for number, files in zip(numbers[host], answer, strict=True)
        }
        without = {
            host: ", ".join(quoted(self._patterns[number].pattern) for number in wanted)
            for host, wanted in numbers.items()
            if host != LOCAL and all(listings.get((number, host), []) is None for number in wanted)
        }
        for number, source in self._patterns.items():
            self._check(
                source,
                {h: listings[number, h] for h in source.hosts if (number, h) in listings},
                without,
            )
        self._lose(
            set(without), {h: f"it has no file for {wanted}" for h, wanted in without.items()}
        )
        self._boots |= {
            name: member.info.boot for name, member in (up | self._cluster.up()).items()
        }
        self._boots |= {host: copies.boot for host, copies in self._copies.items()}
        own_files = self._each_file_once(
            {on_host: files for on_host, files in listings.items() if files}
        )
        is_all = len(self._patterns) == len(self._inputs) and not job.common.input_command
        has_others = not is_all or self._silent or not hosts.issuperset(owners_of(self._inputs))
        if job.cluster_options.newer_than is not None and not own_files and not has_others:
            raise DataError(f"there is no input file{TOO_OLD}")
        return own_files

    def _copy_files(self, host: str, patterns: list[str]) -> list[list[InputFile] | None]:
        from unixmr.master.host_file_copies import copy_files

        spec, newer_than = self._cluster.specs[host], self._job.cluster_options.newer_than
        self._copies[host] = copy_files(spec, self._job.access, patterns, newer_than, self._temp)
        return self._copies[host].listings

    def _has_grown_into(self, host: str, path: str, version: FileVersion) -> bool:
        if host in self._copies:
            raise DataError(
                f"{host} may share {quoted(path)} with another host; list only one of them"
            )
        return any(self._ask_owners({0: (host, StartsWith(path, version))}, USUAL_SECONDS).values())

    def _check(
        self, source: OwnFiles, found: dict[str, list[InputFile] | None], missing: Container[str]
    ) -> None:
        """Refuses or warns about an input's listings. `found` omits the hosts that are down."""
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
            for file in () if self._job.plan.first.framing.whole_files else files or ():
                file.require_lines(host)
            if self._job.common.output:
                refuse_parts_of(self._job.common.output, files or ())

    def _each_file_once(
        self, listings: dict[OnHost, list[InputFile]]
    ) -> dict[OnHost, list[InputFile]]:
        host_files: dict[OnHost, list[InputFile]] = {}
        twins = {}
        for (number, host), files in listings.items():
            for file in files:
                if (first := self._same_files.first_host_of(host, file)) == host:
                    host_files.setdefault((number, host), []).append(file)
                else:
                    twins[host] = first
        for host, first in twins.items():
            self._warn(
                f"{host_text(host)} has the very files that {host_text(first)} has; each is read once"
            )
        return host_files
