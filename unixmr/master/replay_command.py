"""Writes a task as a pipeline of mr-split, mr-map and the like, so that a user can rerun it."""

import os
from collections.abc import Mapping, Sequence

from unixmr.plan.job import Job
from unixmr.plan.snapshot import Snapshot
from unixmr.plan.sources import Split
from unixmr.runtime.graph import Shuffle, TaskId
from unixmr.runtime.sort.sorter import count_lines
from unixmr.runtime.sources.formats import FORMATS
from unixmr.runtime.sources.input_ranges import (
    CommandOutput,
    FileRange,
    Piece,
    Replica,
    Spooled,
    UrlRange,
)
from unixmr.runtime.system.disk import is_made_by_the_kernel
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.text import quoted, without_url_secrets
from unixmr.transports.hosts import HostSpec

_GONE = "THE_SAME_INPUT"
SHORT_RECORD = 400


def command_for(
    job: Job,
    snapshot: Snapshot,
    task: TaskId,
    maps: Mapping[str, Sequence[Split]],
    suspects: Sequence[Piece] = (),
    record: bytes | None = None,
    host: str = "",
) -> str:
    """The replay command, run on `host` if given. Empty if the task cannot be replayed."""
    plan, is_a_map = job.plan, task.stage in maps
    if plan.hadoop or task.stage not in (("map",) if plan.is_one_stream else ("map", "reduce")):
        return ""
    if plan.first.with_filename or plan.first.framing.whole_files or suspects[1:]:
        return ""
    if is_a_map and maps[task.stage][task.ordinal].bundled:
        return ""
    spec = next((s for s in job.cluster_options.hosts if s.name == host and not s.is_local), None)
    spec = None if job.cluster_options.slurm else spec  # The allocation may be over.
    if not is_a_map:
        return _reduce_command(
            job, plan.shuffles[0], [task.pieces[0] for task in maps["map"]], spec
        )
    return _map_command(
        job, snapshot, (suspects or maps["map"][task.ordinal].pieces)[0], record, spec
    )


def reducing(shuffle: Shuffle, built_in: str) -> str:
    """The pipeline to append to a map's replay, if a built-in has refused one of its values."""
    order = shuffle.order.options()
    return f" | {_line('mr-shuffle', *order)} | {_line('mr-reduce', *order, built_in)}"


def _on_host(job: Job, spec: HostSpec, *words: str) -> str:
    options = [f"--ok-status={status}" for status in job.plan.ok_statuses]
    options += [f"--env={name}={value}" for name, value in job.plan.variables.items()]
    options += [f"--env={name}" for name in job.common.sent_variables]
    options += [f"--file={path}" for _, path in job.common.side_files]
    options += [f"--setup={job.result_options.setup}"] if job.result_options.setup else []
    line = _line("mr-master", *job.access.options(), *options, "--attempts=1", *words)
    return f"{line} <({_line('echo', spec.line())})"


def _line(*words: str) -> str:
    return " ".join(map(quoted, words))


def _file(label: str) -> str:
    return f"./{label}" if label.startswith("-") else label


def _command(job: Job, program: str, *words: str, variables: dict[str, str] | None = None) -> str:
    statuses = [f"--ok-status={status}" for status in job.plan.ok_statuses]
    settings = [
        f"{name}={value}" for name, value in ((variables or {}) | job.plan.variables).items()
    ]
    line = _line(*(["env", *settings] if settings else []), program, *statuses, *words)
    return f"({job.result_options.setup} && {line})" if job.result_options.setup else line


def file_behind(piece: Piece) -> str | None:
    """The name of the plain file that a piece comes from, if it has one."""
    if piece.host and not piece.stored_on:  # The piece is from a copy of a host's file.
        return None
    if piece.label != "-":
        return (
            piece.label
            if isinstance(piece.content, (FileRange, UrlRange)) or os.path.isfile(piece.label)
            else None
        )
    real = os.path.realpath(piece.content.path) if isinstance(piece.content, FileRange) else ""
    return real if not is_made_by_the_kernel(real) and os.path.isfile(real) else None


def _remote_reader(job: Job, piece: Piece, content: FileRange) -> str:
    path = quoted(piece.name)
    remote = f"tail -c +{content.offset + 1} {path} | head -c {content.length}"
    if piece.codec:
        remote = FORMATS[piece.codec].command.format(path) + (
            " | tail -n +2" if piece.drop_header else ""
        )
    elif piece.header_size:
        remote = f"head -c {piece.header_size} {path}; {remote}"
    return _by_login(job, piece.host, remote)


def _by_login(job: Job, host: str, remote: str) -> str:
    spec = next(s for s in job.cluster_options.hosts if s.name == host)
    if spec.is_local:
        return _line("bash", "-c", remote)
    login = job.access.login_words(spec)
    return (
        _line(*login, remote)
        if login[0] == "ssh"
        else f"{_line('echo', remote)} | {_line(*login, 'sh')}"
    )


def _reader(job: Job, piece: Piece) -> str:
    name = file_behind(piece)
    content = piece.content
    options = job.plan.first.framing.header_options()
    if job.plan.first.framing.csv:
        options.append("--csv")
    match content:
        case FileRange() if piece.host not in ("", ":"):
            return _remote_reader(job, piece, content)
        case FileRange() | UrlRange() if name:
            is_whole = piece.codec and not content.offset and not piece.overlap.stored
            span = (
                []
                if is_whole
                else ["--range", f"{content.offset}:{content.length - piece.overlap.stored}"]
            )
            return _line("mr-split", *options, *span, _file(name))
        case CommandOutput(line, host):
            return _by_login(job, host, line)
        case Replica():
            return _line(
                "mr-split", *job.access.options(), *options, _file(os.path.dirname(piece.label))
            )
        case Spooled():
            lines = sum(map(count_lines, read_file(content.path))) - bool(piece.header_size)
            select = f"{piece.first_line},{piece.first_line + max(lines, 1) - 1}p"
            whole = _line("mr-split", _file(name)) if name else _GONE
            return (
                f"{whole} | {_line('sed', '-n', f'1p;{select}' if piece.header_size else select)}"
            )
    return "true"


def _asks_for_its_file(mapper: str, snapshot: Snapshot) -> bool:
    return any(
        b"MR_INPUT_FILE" in text for text in [os.fsencode(mapper), *snapshot.contents.values()]
    )


def _map_command(
    job: Job, snapshot: Snapshot, piece: Piece, record: bytes | None, spec: HostSpec | None
) -> str:
    """A short `record` stands in for input that is gone."""
    reader, mappers = _reader(job, piece), job.plan.first.mappers
    mapper = " | ".join(mapper.line for mapper in mappers) or "cat"
    is_gone = reader.startswith(_GONE) and not piece.header_size
    if is_gone and record and len(record) < SHORT_RECORD and b"\0" not in record:
        reader = _line("printf", r"%s\n", record[:-1].decode(errors="surrogateescape"))
    if spec:
        return f"{reader} | {_on_host(job, spec, '-R', '0', '-s', '1T', '-m', mapper)}"
    variables = {"MR_INPUT_FILE": piece.name} if _asks_for_its_file(mapper, snapshot) else {}
    commands = [reader, _command(job, "mr-map", mapper, variables=variables)]
    if (shuffle := job.plan.shuffle_after("map")) and shuffle.combiner and not record:
        order = shuffle.order.options()
        commands += [
            _line("mr-shuffle", *order),
            _command(job, "mr-reduce", *order, shuffle.combiner),
        ]
    return " | ".join(commands)


def _reduce_command(job: Job, shuffle: Shuffle, pieces: list[Piece], spec: HostSpec | None) -> str:
    """A pipeline that feeds the job's sorted lines to the reducer. `pieces` sample the input."""
    order, framing, inputs = shuffle.order.options(), job.plan.first.framing, job.common.inputs
    stdin = next(filter(None, (file_behind(piece) for piece in pieces if piece.label == "-")), None)
    words = ["-m", job.plan.first.mapper or "cat"]
    if framing.sample:
        words += ["--sample", str(framing.sample)]
    if shuffle.combiner:
        words += ["-c", shuffle.combiner]
    words += order + framing.header_options() + framing.rule_options()
    for name in filter(None, (stdin if text == "-" else text for text in inputs)):
        words += ["-i", without_url_secrets(name)]
    words += ["--input-command", job.common.input_command] if job.common.input_command else []
    needs_hosts = any(p.host or isinstance(p.content, Replica) for p in pieces)
    if needs_hosts:
        words += [*job.access.options(), *filter(None, [job.cluster_options.hosts_file])]
        words += [f"-H{hosts}" for hosts in job.cluster_options.host_lists]
    commands = [_GONE] if "-" in inputs and not stdin else []
    commands.append(_command(job, "mr-master", *words))
    if shuffle.reducer:
        per_key = ["--per-key"] if shuffle.per_key else []
        if spec:
            commands.append(
                _on_host(job, spec, "-m", "cat", *per_key, *order, "-r", shuffle.reducer)
            )
        else:
            commands.append(_command(job, "mr-reduce", *per_key, *order, shuffle.reducer))
    return " | ".join(commands)
