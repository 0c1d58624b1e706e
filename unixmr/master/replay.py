"""A task as a command line of the small commands, for people to run again."""

import os

from unixmr.inputs.pieces import Piece
from unixmr.master.job import Job
from unixmr.sorting.scans import count_lines
from unixmr.stages.shipping import plan_shipment
from unixmr.system.disk import read_file
from unixmr.text import quoted

_UNPACK = {"gz": "gzip -dc", "bz2": "bzip2 -dc", "xz": "xz -dc", "zst": "zstd -dc"}
_GONE = "THE_SAME_INPUT"
SHORT_RECORD = 400


def _line(*words: str) -> str:
    return " ".join(map(quoted, words))


def _file(label: str) -> str:
    return f"./{label}" if label.startswith("-") else label


def _header_options(job: Job) -> list[str]:
    framing = job.recipe.framing
    return ["--header"] * framing.header + ["--skip-header"] * framing.skip_header


def _access_options(job: Job) -> list[str]:
    if job.access.rsh:
        return ["--rsh", _line(*job.access.rsh)]
    return ["-F", job.access.ssh_config] if job.access.ssh_config else []


def _command(job: Job, program: str, *words: str, settings: tuple[str, ...] = ()) -> str:
    statuses = [f"--ok-status={status}" for status in job.recipe.ok_statuses]
    settings += tuple(f"{name}={value}" for name, value in job.recipe.variables)
    line = _line(*["env", *settings] * bool(settings), program, *statuses, *words)
    return f"({job.recipe.setup} && {line})" if job.recipe.setup else line


def _name_of_open_file(path: str) -> str | None:
    real = os.path.realpath(path)
    return real if not real.startswith("/dev/") and os.path.isfile(real) else None


def file_behind(piece: Piece) -> str | None:
    """The name of the plain file that a piece comes from, if it has one."""
    if piece.label == "-":
        return _name_of_open_file(piece.path) if piece.stamp else None
    return piece.label if piece.stamp or os.path.isfile(piece.label) else None


def _remote_reader(job: Job, piece: Piece) -> str:
    path = quoted(piece.path)
    if piece.codec:
        remote = f"{_UNPACK[piece.codec]} {path}" + " | tail -n +2" * piece.drop_header
    else:
        remote = f"head -c {piece.header} {path}; " * bool(piece.header)
        remote += f"tail -c +{piece.offset + 1} {path} | head -c {piece.length}"
    login = job.access.login_words(next(spec for spec in job.hosts if spec.name == piece.host))
    if login[0] == "ssh":
        return _line(*login, remote)
    return f"{_line('echo', remote)} | {_line(*login, 'sh')}"


def _reader(job: Job, piece: Piece) -> str:
    name, options = file_behind(piece), _header_options(job) + ["--csv"] * job.recipe.framing.csv
    if piece.host not in ("", ":"):
        return _remote_reader(job, piece)
    if piece.dataset:
        return _line(
            "mr-split", *_access_options(job), *options, _file(os.path.dirname(piece.label))
        )
    if not piece.first_line:
        span = [] if piece.codec else ["--range", f"{piece.offset}:{piece.length}"]
        return _line("mr-split", *options, *span, _file(name)) if name else "true"
    lines = max(1, sum(map(count_lines, read_file(piece.path))) - bool(piece.header))
    select = "1p;" * bool(piece.header) + f"{piece.first_line},{piece.first_line + lines - 1}p"
    return f"{_line('mr-split', _file(name)) if name else _GONE} | {_line('sed', '-n', select)}"


def _asks_for_its_file(mapper: str) -> bool:
    scripts = (b"".join(read_file(path)) for path in plan_shipment([mapper], []).scripts)
    return "MR_INPUT_FILE" in mapper or any(b"MR_INPUT_FILE" in script for script in scripts)


def map_command(job: Job, piece: Piece, record: bytes | None = None) -> str:
    """A short `record` stands in for input that is gone."""
    recipe, reader, mapper = job.recipe, _reader(job, piece), job.recipe.mapper or ""
    is_gone = reader.startswith(_GONE) and not piece.header
    if is_gone and record and len(record) < SHORT_RECORD and b"\0" not in record:
        reader = _line("printf", r"%s\n", record[:-1].decode(errors="surrogateescape"))
    settings = (f"MR_INPUT_FILE={piece.name}",) * _asks_for_its_file(mapper)
    stages = [reader, _command(job, "mr-map", mapper, settings=settings)]
    if recipe.combiner and not record:
        order = recipe.order.options()
        stages += [_line("mr-shuffle", *order), _command(job, "mr-reduce", *order, recipe.combiner)]
    return " | ".join(stages)


def reduce_command(job: Job, pieces: list[Piece]) -> str:
    """The job's sorted lines, into the reducer. `pieces` are some of the input's."""
    recipe, order = job.recipe, job.recipe.order.options()
    stdin = next(filter(None, (file_behind(piece) for piece in pieces if piece.label == "-")), None)
    words = [
        "-m",
        recipe.mapper or "",
        *["-c", recipe.combiner or ""] * bool(recipe.combiner),
        *order,
    ]
    words += _header_options(job) + recipe.framing.rule_options()
    for text in job.inputs:
        words += ["-i", text] if text != "-" else ["-i", stdin] if stdin else []
    if job.hosts_file and any(piece.host or piece.dataset for piece in pieces):
        words += [*_access_options(job), job.hosts_file]
    stages = [_GONE] * ("-" in job.inputs and not stdin) + [_command(job, "mr-master", *words)]
    if recipe.reducer:
        stages.append(
            _command(job, "mr-reduce", *["--per-key"] * recipe.per_key, *order, recipe.reducer)
        )
    return " | ".join(stages)
