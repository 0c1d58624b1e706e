"""Takes the snapshot: the fixed state of a job's files and variables, which all its tasks get."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from unixmr.plan.job import Job, is_inside
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.graph import Plan
from unixmr.runtime.snapshot_spec import INPUT_FILE, ParsedCommand, SnapshotFile, SnapshotSpec
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import FileVersion, file_version
from unixmr.runtime.sources.glob_expansion import absolute, id_of
from unixmr.runtime.system.digests import digest_of_chunks, digest_of_values
from unixmr.runtime.system.disk import is_under
from unixmr.runtime.system.environment import given_environment, with_locale
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.task.command_resolver import ending, is_script
from unixmr.runtime.task.script_normalization import cleaned
from unixmr.runtime.task_spec import LARGEST_COPIED
from unixmr.runtime.text import listed, quoted
from unixmr.shell.command_lines import parse
from unixmr.shell.dependencies.finder import DependencyFinder
from unixmr.shell.dependencies.path_rewriting import PathRewriter
from unixmr.shell.dependencies.variables import sorted_out
from unixmr.shell.filters.mapper_analysis import is_known

ALL_COPIED = 64 << 20  # The most bytes of files to hold in memory. The rest are read when sent.
MOST_WARNINGS = 10


class Snapshot(NamedTuple):
    spec: SnapshotSpec
    contents: dict[str, bytes]  # The bytes of the files that are copied, by name.
    digest: str
    withheld: dict[str, str]  # What scripts name and hosts do not get, with the reason.
    texts: list[tuple[str, str]]  # All code, with its language.
    variables: list[str]  # The names that the code refers to, whether they are set or not.

    def read(self, file: SnapshotFile) -> Iterator[bytes]:
        if not file.is_shared:
            yield self.contents[file.name]
            return
        yield from read_file(file.source)
        now = os.stat(file.source)
        if (now.st_size, now.st_mtime_ns) != (file.size, file.mtime):
            raise Error(f"{quoted(file.source)} has changed since the job began")

    def changed_data(self) -> str:
        """The name of a data file that has changed since the snapshot was taken, or ""."""
        for file in self.spec.files:
            with contextlib.suppress(OSError):
                now = os.stat(file.source)
                has_changed = (now.st_size, now.st_mtime_ns) != (file.size, file.mtime)
                if has_changed and not is_script(file.source):
                    return shown(file.source)
        return ""

    def values(self) -> dict[str, str]:
        """The values of all variables that the job takes from this machine's environment."""
        values, secrets = self.spec.variables
        return values | {name: os.environ[name] for name in secrets}

    def listing(self) -> Iterator[str]:
        """What travels, in words."""
        names = [re.sub("BASH_FUNC_(.*)%%", r"\1()", name) for name in self.spec.variables.values]
        files = [shown(file.source) for file in self.spec.files]
        for kind, items in (("files", files), ("variables", names)):
            yield f"{kind} that travel: {listed(items, 200) or 'none'}"

    def warnings(self) -> Iterator[str]:
        """Names the withheld files, for --check and where the watcher cannot see a task's needs."""
        for path, why in list(self.withheld.items())[:MOST_WARNINGS]:
            yield f"hosts do not get {shown(path)}, as {why}; to send it: --file {shown(path)}"


def shown(path: str) -> str:
    return quoted(os.path.relpath(path) if is_under(path, os.getcwd()) else path)


class _JobData:
    """The job's inputs and outputs."""

    def __init__(self, job: Job, inputs: Iterable[InputFile]) -> None:
        inputs = list(inputs)
        self._inputs = {(file.device, file.version.inode) for file in inputs if file.version}
        self._input_folders = {os.path.dirname(file.path) for file in inputs}
        self._on_hosts = [text.rpartition(":")[2] for text in job.common.inputs if ":" in text]
        self._outputs = set()
        for file in (1, 2, job.cluster_options.report or ""):
            with contextlib.suppress(OSError):
                self._outputs.add(id_of(os.stat(file)))
        self._folder = os.path.realpath(job.common.output) if job.common.output else None
        streams = filter(os.path.isfile, ["/dev/stdout", "/dev/stderr"])
        paths = filter(None, [job.common.output, job.cluster_options.report, *streams])
        self.outputs = sorted(set(map(os.path.realpath, paths)))

    def is_input(self, path: str) -> bool:
        if any(fnmatch.fnmatchcase(path, pattern) for pattern in self._on_hosts):
            return True
        return os.path.exists(path) and id_of(os.stat(path)) in self._inputs

    def holds(self, path: str) -> bool:
        if self._folder and is_under(os.path.realpath(path) + "/", self._folder):
            return True
        is_output = os.path.exists(path) and id_of(os.stat(path)) in self._outputs
        return is_output or path in self._input_folders or self.is_input(path)


class _SideFiles:
    """The files of --file, by the absolute names that they have for tasks."""

    def __init__(self, given: Iterable[tuple[str, str]]) -> None:
        self.sources: dict[str, str] = {}
        self.folders: set[str] = set()
        self.links: dict[str, str] = {}  # From a file's original path to its name for tasks.
        for arrival, path in given:
            if not os.path.isfile(path) and not os.path.isdir(path):
                raise UsageError(
                    f"the side file {quoted(path)} does not exist, or is no plain file"
                )
            self._add(name := os.path.abspath(arrival), absolute(path), ())
            if name != os.path.abspath(path):
                self.links[os.path.abspath(path)] = name

    def _add(self, name: str, path: str, parents: tuple[str, ...]) -> None:
        if os.path.isdir(path) and (real := os.path.realpath(path)) not in parents:
            self.folders.add(name)
            for entry in sorted(set(os.listdir(path)) - {"__pycache__"}):
                self._add(os.path.join(name, entry), os.path.join(path, entry), (*parents, real))
        elif os.path.isfile(path) and not os.path.samefile(
            self.sources.setdefault(name, path), path
        ):
            one, other = quoted(self.sources[name]), quoted(path)
            raise UsageError(f"{one} and {other} would both be {quoted(os.path.relpath(name))}")

    def links_beside(self, names: Iterable[str]) -> dict[str, str]:
        """The links, without those whose path is needed for another file, link or folder."""
        names = [os.getcwd(), *names, *self.links]
        return {
            place: name
            for place, name in self.links.items()
            if names.count(place) == 1 and not any(is_under(other, place) for other in names)
        }


def take_snapshot(job: Job, inputs: Iterable[InputFile], stays_here: bool = False) -> Snapshot:
    plan, given, data = job.plan, given_environment(), _JobData(job, inputs)
    environment, side = given | plan.variables, _SideFiles(job.common.side_files)
    arrivals = {path: arrival for arrival, path in job.common.side_files if not is_inside(path)}
    lines: dict[str, list[ParsedCommand]] = {}
    by_stage = {
        stage: DependencyFinder(environment, data.holds, side.sources) for stage in plan.spread
    }
    finders = [
        *by_stage.values(),
        for_setup := DependencyFinder(environment, data.holds, side.sources),
    ]
    named_input = ""
    for stage, finder in by_stage.items():
        for line in plan.lines_of(stage):
            mover = PathRewriter(line, environment, arrivals, data.holds)
            lines[line] = [mover.moved(element) for element in parse(line)]
            finder.add_line(line, mover.files)
            if stage == plan.first_map and line == plan.first.mapper:
                named = [
                    shown(path)
                    for path in sorted(finder.data | finder.files)
                    if data.is_input(path)
                ]
                if named or any(mention.opens_input_file for mention in finder.mentions):
                    named_input = named[0] if named else INPUT_FILE
            elif not stays_here:  # An input file that a reducer names is a lookup table.
                finder.files.update(
                    filter(data.is_input, finder.data & _relative_words(lines[line]))
                )
    if job.result_options.setup:
        for_setup.add_line(job.result_options.setup)

    links = {name: target for finder in finders for name, target in finder.links.items()}
    sources = {
        name: name for finder in finders for name in finder.files - links.keys()
    } | side.sources
    scripts = {name for finder in finders for name in finder.scripts} | side.sources.keys()
    files, contents = _read_files(sources, scripts, run_bit=0o100 if plan.hadoop else 0)
    links = {name: target for name, target in links.items() if name not in sources}
    folders = sorted(side.folders.union(*(finder.folders for finder in finders)))
    referred = {name for finder in finders for name in finder.variables}
    functions = {name for finder in finders for name in finder.functions}
    is_cleaned = any(
        contents.get(f.name) is not None and len(contents[f.name]) != f.size for f in files
    )
    hints = {}
    for stage, finder in by_stage.items():
        known = {mapper.line for mapper in plan.stages[stage].mappers if mapper.is_known}
        stage_hints = finder.hints(
            all(line in known or is_known(line, environment) for line in plan.lines_of(stage))
        )
        # A task needs a private folder for a script's cleaned copy, or to write beside its input.
        may_write = stage_hints.may_write or is_cleaned or plan.stages[stage].framing.whole_files
        hints[stage] = stage_hints._replace(may_write=may_write)
    spec = SnapshotSpec(
        folder=os.getcwd(),
        lines=lines,
        hints=hints,
        files=files,
        links=links | side.links_beside([*sources, *links, *folders]),
        folders=folders,
        variables=sorted_out(
            (referred & given.keys()) - plan.variables.keys(),
            functions,
            job.common.sent_variables,
            given,
        ),
        named_input="" if job.is_a_filter else named_input,
        outputs=data.outputs,
        has_output_folder=bool(job.common.output),
    )
    if not stays_here:
        variables = (
            environment if plan.locale is None else with_locale(given, plan.locale) | plan.variables
        )
        spec = _with_what_hosts_must_match(spec, plan, by_stage, variables)
    withheld = {path: why for finder in finders for path, why in finder.withheld.items()}
    withheld |= {p: "it is an input" for finder in finders for p in finder.data if data.is_input(p)}
    withheld = {
        path: why
        for path, why in sorted(withheld.items())
        if path not in sources and not any(is_under(name, path) for name in sources)
    }
    texts = [text for finder in finders for mention in finder.mentions for text in mention.texts]
    return Snapshot(
        spec, contents, _digest(spec, contents, given), withheld, texts, sorted(referred)
    )


def _with_what_hosts_must_match(
    spec: SnapshotSpec,
    plan: Plan,
    finders: dict[str, DependencyFinder],
    variables: Mapping[str, str],
) -> SnapshotSpec:
    from unixmr.runtime.probes import has_locale
    from unixmr.shell.dependencies.program_features import StageCommands, probes_for

    compared: dict[str, FileVersion] = {}
    rewritten = {
        word.text
        for line in spec.lines.values()
        for e in line
        for word in e.words
        if word.rewritten
    }
    for path in sorted(
        {path for finder in finders.values() for path in finder.typed_and_left} - rewritten
    ):
        with contextlib.suppress(OSError):
            if not path.startswith(("/proc/", "/sys/")):
                compared[path] = file_version(path)
    stages = [
        StageCommands(
            stage,
            [command for mention in finder.mentions for command in mention.commands],
            any(
                re.search(r"\bLC_\w+=", text)
                for mention in finder.mentions
                for text, _ in mention.texts
            ),
            is_sorted_next=bool(plan.shuffle_after(stage)),
        )
        for stage, finder in finders.items()
    ]
    probes = probes_for(stages, variables)
    return spec._replace(compared=compared, has_locale=has_locale(variables), probes=probes)


def _relative_words(stages: list[ParsedCommand]) -> set[str]:
    """The absolute path that each relative word would name, if it were a file's name."""
    words = (word.text for stage in stages for word in stage.words if word.text)
    return {os.path.abspath(word) for word in words if not os.path.isabs(word)}


def _read_files(
    sources: dict[str, str], scripts: set[str], run_bit: int
) -> tuple[list[SnapshotFile], dict[str, bytes]]:
    files, contents, room = [], {}, ALL_COPIED
    for name, path in sorted(sources.items(), key=lambda item: (os.path.getsize(item[1]), item)):
        info = os.stat(path)
        is_shared = info.st_size > min(room, LARGEST_COPIED)
        if not is_shared:
            content = b"".join(read_file(path))
            # Python reads CRLF itself. A script that is only copied or moved keeps its bytes.
            is_cleaned = name in scripts and is_script(path) and ending(path) != ".py"
            contents[name] = cleaned(content) if is_cleaned else content
            room -= len(content)
        mode = info.st_mode & 0o777 | 0o600 | run_bit
        files.append(SnapshotFile(name, path, mode, info.st_size, info.st_mtime_ns, is_shared))
    return sorted(files), contents


def _digest(spec: SnapshotSpec, contents: dict[str, bytes], given: dict[str, str]) -> str:
    """Covers only the snapshot. Other files that tasks read are their results' dependencies."""
    files = [
        (file.name, file.mode, digest_of_chunks([contents[file.name]]))
        if file.name in contents
        else (file.name, file.size, file.mtime, os.stat(file.source).st_ctime_ns)
        for file in spec.files
    ]
    secrets = [given[name] for name in spec.variables.secrets]
    return digest_of_values(spec.lines, files, spec.links, spec.variables, secrets)
