"""What the master can ask a worker. Each question is a class, and `answer` runs on the host.

Modules that only hosts need are imported inside `answer`, so that the master starts sooner.
"""

from __future__ import annotations

import contextlib
import os
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, Union

from unixmr.runtime.cache_spec import CacheSpec, CacheState, Segment
from unixmr.runtime.codec import Codec, annotated_type
from unixmr.runtime.errors import Changed, DataError
from unixmr.runtime.graph import Plan
from unixmr.runtime.protocol import PutSplit, StartAttempt
from unixmr.runtime.snapshot_spec import SnapshotSpec
from unixmr.runtime.sources.discovery import InputFile, find_each
from unixmr.runtime.sources.file_versions import FileVersion, digest_of, file_version
from unixmr.runtime.sources.formats import CODECS
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.sources.input_ranges import Piece
from unixmr.runtime.sources.rotation_fallback import with_fallbacks
from unixmr.runtime.sources.splitting import CutFile, cut_with_header, lines_before
from unixmr.runtime.sources.verified_reading import ReadPiece, verify
from unixmr.runtime.sources.versioned_file import VersionedFile
from unixmr.runtime.system.disk import is_plain_name, unique_name, write_file
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.task_result import BadRecord, RunInfo, TrialResult
from unixmr.runtime.text import quoted

if TYPE_CHECKING:
    from unixmr.runtime.worker.session import Session

A = TypeVar("A")
A_co = TypeVar("A_co", covariant=True)


class Question(Protocol[A_co]):
    def answer(self, session: Session) -> A_co: ...


def codec_of_answer(question: Question[A]) -> Codec[A]:
    return Codec(annotated_type(question.answer.__annotations__["return"], __name__))


# Getting ready


class Prepared(NamedTuple):
    programs: list[str]
    missing: dict[str, list[str]]  # By stage, the programs that the host lacks.
    runs: frozenset[str]  # All runs that the host has taken over from earlier workers.
    verified: dict[str, RunInfo]  # The last invocation's runs that passed verification.
    own_versions: dict[str, str] = {}  # As in probes.py.
    lacks_bash: bool = False
    cached: dict[str, int] = {}  # Under --incremental: by key, when each cached map was last made.
    unfit: dict[str, str] = {}  # As in the TaskSetting.
    current_stages: list[str] = []  # The stages whose earlier dependencies are unchanged.
    locale: str = ""
    awk: str = ""  # The program that stands in for the host's awk, if any does.
    has_watcher: bool = False

    def can_run(self, stage: str) -> bool:
        return not self.missing[stage] and stage not in self.unfit


class Prepare(NamedTuple):
    plan: Plan
    snapshot: SnapshotSpec
    on_master: bool
    setup: str | None
    nice: bool
    earlier_runs: list[str]
    slots: int
    token: str  # The names of this invocation's runs start with it.
    cache: CacheSpec | None = None
    earlier_dependencies: dict[str, dict[str, str]] = {}  # By stage.
    keeps_stderr: bool = True  # As in the TaskSetting.

    def answer(self, session: Session) -> Prepared:
        from unixmr.runtime.cache.map_cache import MapCache
        from unixmr.runtime.cache.store import entry_of
        from unixmr.runtime.folders.dependency_versions import DependencyVersions
        from unixmr.runtime.probes import locale_text, own_versions
        from unixmr.runtime.task.command_resolver import AWK_VARIABLE
        from unixmr.runtime.worker.preparation import setting_for

        earlier = set(self.earlier_runs)
        session.folder.take_over(
            lambda name: entry_of(name) in earlier or name.startswith(self.token)
        )
        setting = setting_for(self.plan, self.snapshot, session, self.on_master, self.setup)
        commands, variables, template = setting.commands, setting.variables, setting.template
        assert template
        programs = {
            os.path.basename(s.argv[0]) for command in commands.values() for s in command.steps
        }
        missing = {
            stage: [
                program for line in self.plan.lines_of(stage) for program in commands[line].missing
            ]
            for stage in self.plan.spread
        }
        results = {run: session.results.take(run) for run in filter(is_plain_name, earlier)}
        verified = {
            run: result.outcome
            for run, result in results.items()
            if result and isinstance(result.outcome, RunInfo)
        }
        versions, cache = DependencyVersions(template), None
        if self.cache:
            values = [
                variables.get(n, "").removeprefix(template.root) for n in self.cache.variables
            ]
            own_part = [*values, locale_text(variables)]
            cache = MapCache(session.cache_root, session.host, self.cache, own_part, versions)
        template = template._replace(notes_versions=bool(cache) or session.folder.is_resumable)
        setting = setting._replace(
            nice=self.nice, template=template, keeps_stderr=self.keeps_stderr
        )
        session.take_job(setting, cache, self.slots)
        return Prepared(
            sorted(programs),
            missing,
            frozenset(os.listdir(session.folder.runs)),
            verified,
            {}
            if self.on_master
            else own_versions(self.snapshot, variables, self.token, bool(self.setup)),
            any(command.lacks_bash for command in commands.values()),
            cache.listing() if cache else {},
            setting.unfit,
            [
                name
                for name, earlier in self.earlier_dependencies.items()
                if versions.are_current(earlier)
            ],
            locale_text(variables),
            os.readlink(variables[AWK_VARIABLE]) if AWK_VARIABLE in variables else "",
            bool(template.watcher),
        )


class TryMapper(NamedTuple):
    """Whether cuts change its output. The answer is None if the file has no cut."""

    file: InputFile
    size: int
    sample: list[bytes] | None  # None if the file is this host's own.

    def answer(self, session: Session) -> TrialResult | None:
        from unixmr.runtime.task.splittability_trial import sample_of_file
        from unixmr.runtime.worker.attempt import HostAttempt

        assert session.setting
        sample = self.sample or sample_of_file(
            self.file, self.size, session.setting.plan.first.framing
        )
        piece = Piece(None, self.file.name, self.file.label)
        return HostAttempt.try_mapper(session, piece, sample) if sample else None


class TrimCache(NamedTuple):
    """Drops all of the job's cached maps except those with these keys."""

    keys: list[str]

    def answer(self, session: Session) -> CacheState:
        return session.cache.trim(self.keys) if session.cache else CacheState(0)


class DropCache(NamedTuple):
    job: str

    def answer(self, session: Session) -> None:
        from unixmr.runtime.cache.map_cache import drop_cache

        drop_cache(session.cache_root, self.job)


class DropEarlier(NamedTuple):
    def answer(self, session: Session) -> None:
        session.folder.take_over()


class CanReach(NamedTuple):
    host: str

    def answer(self, session: Session) -> bool:
        exchange = session.network.connect(session.network.peer(self.host))
        if exchange:
            exchange.channel.close()
        return exchange is not None


class ProbeSharedFolder(NamedTuple):
    """If the master's freshly made file is here, leaves a file beside it for the master to find."""

    path: str

    def answer(self, session: Session) -> str | None:
        with contextlib.suppress(OSError):
            if os.path.exists(self.path):
                name = unique_name()
                write_file(os.path.join(os.path.dirname(self.path), name), [b"\n"], sync=True)
                return name
        return None


# Input files


class FindFiles(NamedTuple):
    """Each pattern's files within `newer_than`, or None if it matches no file of any age."""

    patterns: list[str]
    output: str | None
    newer_than: float | None

    def answer(self, session: Session) -> list[list[InputFile] | None]:
        found = find_each(self.patterns, self.output)
        for file in (file for files in found for file in files or () if file.kind != "file"):
            raise DataError(
                f"{quoted(file.label)} is not a plain file of known size; copy it to one"
            )
        wanted = [
            [f for f in fs if f.is_newer_than(self.newer_than)] if fs else None for fs in found
        ]
        files = [file for item in wanted for file in item or ()]
        held = iter(with_fallbacks(files, self.patterns, session.folder.temp.new_path()))
        return [item and [next(held) for _ in item] for item in wanted]


class DigestPieces(NamedTuple):
    pieces: list[Piece]
    size: int
    framing: Framing
    threads: int

    def answer(self, session: Session) -> list[list[Segment]]:
        from unixmr.runtime.cache.segments import segments_of

        return segments_of(self.pieces, self.size, self.framing, self.threads)


class StartsWith(NamedTuple):
    """Whether the file here starts with the bytes that the version describes."""

    path: str
    version: FileVersion

    def answer(self, session: Session) -> bool:
        with contextlib.suppress(Changed), VersionedFile(self.path, self.version, "") as file:
            file.check()
            return True
        return False


class CutFiles(NamedTuple):
    files: list[InputFile]
    size: int
    framing: Framing
    cuts_archives: bool

    def answer(self, session: Session) -> list[CutFile]:
        return [
            cut_with_header(
                file,
                self.size,
                self.framing,
                "" if file.at_url else session.host,
                self.cuts_archives,
            )
            for file in self.files
        ]


class FindPossibleCopies(NamedTuple):
    """Of the master's files, those that have the same size and sampled blocks here."""

    versions: dict[str, FileVersion]

    def answer(self, session: Session) -> dict[str, FileVersion]:
        found = {}
        for path, theirs in self.versions.items():
            with contextlib.suppress(OSError):
                if os.path.isfile(path) and os.path.getsize(path) == theirs.size:
                    ours = file_version(path)
                    if (ours.size, ours.samples) == (theirs.size, theirs.samples):
                        found[path] = ours
        return found


class DigestFiles(NamedTuple):
    sizes: dict[str, int]

    def answer(self, session: Session) -> dict[str, str]:
        found = {}
        for path, size in self.sizes.items():
            with contextlib.suppress(OSError):
                found[path] = digest_of(path, size)
        return found


class ListCodecs(NamedTuple):
    def answer(self, session: Session) -> list[str]:
        from unixmr.runtime.sources.compressed_files import can_decompress

        return list(filter(can_decompress, CODECS))


class VerifyReadings(NamedTuple):
    readings: list[ReadPiece]

    def answer(self, session: Session) -> None:
        verify(self.readings)


class CountLines(NamedTuple):
    path: str
    version: FileVersion
    offsets: list[int]

    def answer(self, session: Session) -> list[int]:
        return lines_before(self.path, self.version, self.offsets)


class FindBadRecord(NamedTuple):
    start: StartAttempt

    def answer(self, session: Session) -> BadRecord | None:
        from unixmr.runtime.worker.attempt import HostAttempt

        with HostAttempt(session) as attempt:
            return next(iter(attempt.run(self.start).skipped), None)


# Data sets


class ListSplits(NamedTuple):
    dataset: str

    def answer(self, session: Session) -> frozenset[str]:
        return frozenset(session.store.held(self.dataset))


class CopySplit(NamedTuple):
    put: PutSplit
    hosts: list[str]
    copies: int

    def answer(self, session: Session) -> list[str]:
        from unixmr.runtime.worker.replica_transfer import spread_split

        read = partial(read_file, session.store.path(self.put.dataset, self.put.name))
        return spread_split(session.network, self.put, read, self.hosts, self.copies)[0]


class CommitDataset(NamedTuple):
    dataset: str
    keep: list[str]

    def answer(self, session: Session) -> None:
        session.store.commit(self.dataset, self.keep)


class RemoveDataset(NamedTuple):
    dataset: str

    def answer(self, session: Session) -> None:
        session.store.remove(self.dataset)


QUESTIONS: Codec[Question[Any]] = Codec(
    Union[
        Prepare, DropEarlier, CanReach, ProbeSharedFolder, FindFiles, StartsWith, CutFiles,
        FindPossibleCopies, DigestFiles, ListCodecs, VerifyReadings, CountLines, FindBadRecord,
        ListSplits, CopySplit, CommitDataset, RemoveDataset, TryMapper, DigestPieces, TrimCache,
        DropCache,
    ]
)  # fmt: skip
