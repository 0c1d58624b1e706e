"""A task as a command line of the small commands, for people to run again."""

import os

from unixmr.inputs.pieces import Piece
from unixmr.master.job import Job
from unixmr.sorting.scans import count_lines
from unixmr.system.disk import read_file
from unixmr.text import quoted

_UNPACK = {"gz": "gzip -dc", "bz2": "bzip2 -dc", "xz": "xz -dc", "zst": "zstd -dc"}


def _line(*words: str) -> str:
    return " ".join(map(quoted, words))


def _file(label: str) -> str:
    return f"./{label}" if label.startswith("-") else label


def _header_options(job: Job) -> list[str]:
    framing = job.recipe.framing
    return (
        ["--header"] * framing.header
        + ["--skip-header"] * framing.skip_header
        + ["--csv"] * framing.csv
    )


def _command(job: Job, program: str, *words: str) -> str:
    statuses = [f"--ok-status={status}" for status in job.recipe.ok_statuses[:8]]
    settings = [f"{name}={value}" for name, value in job.recipe.variables if not job.recipe.hadoop]
    return _line(*["env", *settings] * bool(settings), program, *statuses, *words)


def file_behind(piece: Piece) -> str | None:
    """The name of the plain file that a piece is a range of, if it has one."""
    if piece.label != "-":
        return piece.label if piece.stamp or os.path.isfile(piece.label) else None
    path = os.path.realpath(piece.path)
    return path if piece.stamp and not path.startswith("/dev/") and os.path.isfile(path) else None


def _reader(job: Job, piece: Piece) -> str:
    name = file_behind(piece)
    if piece.host and piece.host != ":":
        path = quoted(piece.path)
        remote = f"tail -c +{piece.offset + 1} {path} | head -c {piece.length}"
        remote = f"head -c {piece.header} {path}; " * bool(piece.header) + remote
        remote = (
            f"{_UNPACK[piece.codec]} {path}" + " | tail -n +2" * piece.drop_header
            if piece.codec
            else remote
        )
        login = job.access.login_words(next(spec for spec in job.hosts if spec.name == piece.host))
        if login[0] == "ssh":
            return _line(*login, remote)
        return f"{_line('echo', remote)} | {_line(*login, 'sh')}"
    if piece.dataset:
        return _line(
            "mr-split",
            *["-F", job.access.ssh_config or ""] * bool(job.access.ssh_config),
            *_header_options(job),
            _file(os.path.dirname(piece.label)),
        )
    if name and not piece.first_line:
        span = [] if piece.codec else ["--range", f"{piece.offset}:{piece.length}"]
        return _line("mr-split", *_header_options(job), *span, _file(name))
    if not piece.first_line:
        return "true"
    lines = sum(map(count_lines, read_file(piece.path))) - bool(piece.header)
    span_of_lines = f"{piece.first_line},{piece.first_line + max(lines, 1) - 1}p"
    select = _line("sed", "-n", "1p;" * bool(piece.header) + span_of_lines)
    return f"{_line('mr-split', _file(name))} | {select}" if name else f"THE_SAME_INPUT | {select}"


def map_command(job: Job, piece: Piece, record: bytes | None = None) -> str:
    """A short `record` stands in for input that is gone."""
    recipe, reader = job.recipe, _reader(job, piece)
    if (
        record
        and len(record) < 400
        and b"\0" not in record
        and not piece.header
        and not file_behind(piece)
    ):
        reader = _line("printf", r"%s\n", record[:-1].decode(errors="surrogateescape"))
    command = f"{reader} | {_command(job, 'mr-map', recipe.mapper or '')}"
    if recipe.combiner and not record:
        order = recipe.order.options()
        command += f" | {_line('mr-shuffle', *order)} | {_command(job, 'mr-reduce', *order, recipe.combiner)}"
    return command


def reduce_command(job: Job) -> str:
    recipe, order = job.recipe, job.recipe.order.options()
    inputs = [word for text in job.inputs if text != "-" for word in ("-i", text)]
    if job.hosts_file:
        inputs += ["-F", job.access.ssh_config or ""] * bool(job.access.ssh_config) + [
            job.hosts_file
        ]
    command = "THE_SAME_INPUT | " * ("-" in job.inputs)
    command += _command(
        job, "mr-master", "-m", recipe.mapper or "", *order, *_header_options(job), *inputs
    )
    if not recipe.reducer:
        return command
    options = ["--per-key"] * recipe.per_key + order
    return f"{command} | {_command(job, 'mr-reduce', *options, recipe.reducer)}"
