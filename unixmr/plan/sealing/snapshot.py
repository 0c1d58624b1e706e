"""Takes the snapshot: the one version of its files and variables that all of a job's tasks get."""

import contextlib
import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import xxhash

from unixmr.host.commands.clean_copies import cleaned
from unixmr.host.commands.scripts import ending, is_script
from unixmr.host.errors import Error
from unixmr.host.inputs.discovery import InputFile
from unixmr.host.inputs.listing import id_of
from unixmr.host.inputs.stamps import state_of
from unixmr.host.seal import INPUT_FILE, Element, Seal, SealedFile
from unixmr.host.system.disk import is_under
from unixmr.host.system.environment import given_environment
from unixmr.host.system.reading import read_file
from unixmr.host.text import listed, quoted
from unixmr.plan.filters.table import treats_each_line_alone
from unixmr.plan.job import Job, is_inside
from unixmr.plan.lines import parse
from unixmr.plan.sealing.finding import Finder, is_installed, is_personal
from unixmr.plan.sealing.moving import Mover
from unixmr.plan.sealing.variables import sorted_out

# Files within these limits are held in memory, and each attempt gets a copy. Others are shared.
LARGEST_COPIED, ALL_COPIED = 16 << 20, 64 << 20


MOST_WARNINGS = 10


class Touched(NamedTuple):
    """What a job's code touches besides the snapshot. Only --incremental needs it."""

    texts: list[tuple[str, str]]  # All code, with its language.
    behind: list[str]  # Files that it names, and that stay where they are.
    inputs: list[str]  # Inputs that it names.
    variables: list[str]  # That it refers to, whether they are set or not.
    patterns: list[str]  # For all else that its commands may read, also what only hosts have.
    programs: list[str]


class Snapshot(NamedTuple):
    seal: Seal
    contents: dict[str, bytes]  # Of the files that are copied, by name.
    digest: str
    withheld: dict[str, str]  # What scripts name and hosts do not get, with the reason.
    touched: Touched

    def read(self, file: SealedFile) -> Iterator[bytes]:
        if not file.is_shared:
            yield self.contents[file.name]
            return
        yield from read_file(file.source)
        now = os.stat(file.source)
        if (now.st_size, now.st_mtime_ns) != (file.size, file.mtime):
            raise Error(f"{quoted(file.source)} has changed since the job began")

    def values(self) -> dict[str, str]:
        """Of all variables that the job has from this machine's environment."""
        defaults, given, secrets = self.seal.variables
        return defaults | given | {name: os.environ[name] for name in secrets}

    def listing(self) -> Iterator[str]:
        """What travels, in words."""
        variables = self.seal.variables
        names = [*variables.defaults, *variables.given]
        names = [name.replace("BASH_FUNC_", "").replace("%%", "()") for name in names]
        files = [_shown(file.source) for file in self.seal.files]
        for kind, items in (("files", files), ("variables", names)):
            yield f"{kind} that travel: {listed(items, 200) or 'none'}"

    def warnings(self) -> Iterator[str]:
        """For a job with other hosts than this machine."""
        for path, why in list(self.withheld.items())[:MOST_WARNINGS]:
            yield f"hosts do not get {_shown(path)}, as {why}; to send it: --file {_shown(path)}"


def _shown(path: str) -> str:
    return quoted(os.path.relpath(path) if is_under(path, os.getcwd()) else path)


class _JobData:
    """The job's inputs and outputs."""

    def __init__(self, job: Job, inputs: Iterable[InputFile]) -> None:
        inputs = list(inputs)
        self._inputs = {(file.device, file.stamp.inode) for file in inputs if file.stamp}
        self._input_folders = {os.path.dirname(file.path) for file in inputs}
        self._on_hosts = [text.rpartition(":")[2] for text in job.common.inputs if ":" in text]
        self._outputs = set()
        for file in (1, 2, job.supervision.report or ""):
            with contextlib.suppress(OSError):
                self._outputs.add(id_of(os.stat(file)))
        self._folder = os.path.realpath(job.common.output) if job.common.output else None

    def is_input(self, path: str) -> bool:
        if any(fnmatch.fnmatchcase(path, pattern) for pattern in self._on_hosts):
            return True
        return os.path.exists(path) and id_of(os.stat(path)) in self._inputs

    def holds(self, path: str) -> bool:
        if self._folder and is_under(os.path.realpath(path) + "/", self._folder):
            return True
        is_output = os.path.exists(path) and id_of(os.stat(path)) in self._outputs
        return is_output or path in self._input_folders or self.is_input(path)


def take_snapshot(job: Job, inputs: Iterable[InputFile], stays_here: bool = False) -> Snapshot:
    plan, given, data = job.plan, given_environment(), _JobData(job, inputs)
    environment = given | plan.variables
    finder, side_files = Finder(environment, data.holds, stays_here), job.common.side_files
    for arrival, path in side_files:
        finder.add_side_file(arrival, path)
    arrivals = {path: arrival for arrival, path in side_files if not is_inside(path)}
    lines, named_input, absolute_files, counts_lines = {}, "", [], False
    for line in plan.lines:
        mover = Mover(line, environment, arrivals, data.holds)
        lines[line] = [mover.moved(stage) for stage in parse(line)]
        finder.add_line(line, mover.files)
        absolute_files += mover.files
        if line == plan.stages[0].mapper:
            sent = (path for path in finder.files if glob.escape(path) in finder.named)
            named = [_shown(path) for path in sorted({*finder.data, *sent}) if data.is_input(path)]
            if named or finder.opens_input_file:
                named_input = named[0] if named else INPUT_FILE
            counts_lines = finder.counts_lines
        elif not stays_here:  # For a reducer, an input that its line names is a table.
            for path in filter(data.is_input, finder.data & _relative_words(lines[line])):
                finder.add_table(path)
    not_read = {*finder.files, *finder.written, *finder.appended}
    patterns = sorted(finder.named - set(map(glob.escape, not_read)))
    if job.rules.setup:
        finder.add_line(job.rules.setup, [])
    files, contents = _read_files(finder, run_bit=0o100 if plan.hadoop else 0)
    referred = finder.variables - plan.variables.keys()
    known = {mapper.line for stage in plan.stages for mapper in stage.mappers if mapper.is_known}
    seal = Seal(
        folder=os.getcwd(),
        lines=lines,
        files=files,
        links=finder.links,
        folders=sorted(finder.folders),
        unlinked=sorted((finder.written | finder.appended) - finder.files.keys()),
        appended=sorted(finder.appended),
        absolute_scripts=list(filter(is_script, absolute_files)),
        variables=sorted_out(referred, finder.functions, job.common.sent_variables, given),
        named_input=named_input,
        writes_nothing=all(line in known or treats_each_line_alone(lines[line]) for line in lines),
        may_count_lines=counts_lines,
        expected=sorted(
            path
            for path in finder.outside - finder.files.keys() - finder.written - finder.appended
            if is_personal(path) and not is_installed(path) and not os.access(path, os.X_OK)
        ),
    )
    named_inputs = {path: "it is an input" for path in finder.data if data.is_input(path)}
    withheld = {
        path: why
        for path, why in sorted((finder.withheld | named_inputs).items())
        if path not in finder.files and not any(is_under(name, path) for name in finder.files)
    }
    behind = finder.outside | finder.withheld.keys()
    behind -= finder.written | finder.appended | finder.data
    touched = Touched(
        finder.texts,
        sorted(behind),
        sorted(named_inputs),
        sorted(finder.referred),
        patterns,
        sorted(finder.programs),
    )
    return Snapshot(
        seal, contents, _digest(seal, contents, touched.behind, given), withheld, touched
    )


def _relative_words(stages: list[Element]) -> set[str]:
    """Each as the path that it would name."""
    words = (word.text for stage in stages for word in stage.words if word.text)
    return {os.path.abspath(word) for word in words if not os.path.isabs(word)}


def _read_files(finder: Finder, run_bit: int) -> tuple[list[SealedFile], dict[str, bytes]]:
    files, contents, room = [], {}, ALL_COPIED
    sources = {name: path for name, path in finder.files.items() if name not in finder.links}
    for name, path in sorted(sources.items(), key=lambda item: (os.path.getsize(item[1]), item)):
        info = os.stat(path)
        is_shared = info.st_size > min(room, LARGEST_COPIED)
        if not is_shared:
            content = b"".join(read_file(path))
            # Python reads CRLF itself.
            is_cleaned = is_script(path) and ending(path) != ".py" and name not in finder.in_trees
            contents[name] = cleaned(content) if is_cleaned else content
            room -= len(content)
        mode = info.st_mode & 0o777 | 0o600 | run_bit
        files.append(SealedFile(name, path, mode, info.st_size, info.st_mtime_ns, is_shared))
    return sorted(files), contents


def _quick_digest(path: str, _: int) -> str:
    """Loading hashlib would take longer than this."""
    return xxhash.xxh3_128_hexdigest(b"".join(read_file(path)))


def _digest(
    seal: Seal, contents: dict[str, bytes], behind: list[str], given: dict[str, str]
) -> str:
    """It also covers what the job names and leaves here, which tasks on this machine do read."""
    files = [
        (file.name, file.mode, xxhash.xxh3_128_hexdigest(contents[file.name]))
        if file.name in contents
        else (file.name, state_of(file.source, _quick_digest))
        for file in seal.files
    ]
    states = [(path, state) for path in behind if (state := state_of(path, _quick_digest))]
    secrets = [given[name] for name in seal.variables.secrets]
    return xxhash.xxh3_128_hexdigest(
        ascii([seal.lines, files, seal.links, seal.variables, secrets, states]).encode()
    )
