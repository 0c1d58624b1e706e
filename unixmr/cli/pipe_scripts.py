"""The command line of mr-pipe -f."""

import re
import sys

from unixmr.cli.command import print_chunks
from unixmr.cli.options import Options, given_options
from unixmr.plan.job import Job, environment_of
from unixmr.runtime.errors import UsageError, describe
from unixmr.runtime.task.script_normalization import cleaned
from unixmr.runtime.text import quoted
from unixmr.script.static_analysis import as_one_line, explanation

LARGEST_SCRIPT = 4 << 20
_FOR_ANY_SCRIPT = {
    "script", "line", "hosts_file", "inputs", "input_command", "newer_than", "explain", "split_size",
    "host_lists", "ssh_config", "rsh", "no_listen", "slurm", "slots", "memory", "scratch", "nice",
    "attempts", "task_timeout", "host_timeout", "no_backup_tasks", "report", "verbose", "quiet",
}  # fmt: skip


def _read(path: str) -> bytes:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            source = file.read(LARGEST_SCRIPT + 1)
    except OSError as error:
        raise UsageError(f"cannot read the script {describe(error)}") from None
    if len(source) > LARGEST_SCRIPT:
        raise UsageError(f"the script {quoted(path)} is larger than 4 MiB, the limit")
    if b"\0" in source.partition(b"\n")[0]:
        raise UsageError(f"the script {quoted(path)} is not plain text; save it as UTF-8")
    return cleaned(source)


def take_script(options: Options) -> tuple[bytes | None, list[str]]:
    """The script and its arguments. If it is to be run as a line, `options` gets that instead."""
    words = [*([] if options["line"] is None else [options["line"]]), *options["hosts_file"]]
    option_count = len(words) - (
        len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    )
    if option_count > 1:
        raise UsageError(
            f"{quoted(words[1])} is one argument too many; a script's arguments follow a --"
        )
    options["hosts_file"], arguments, source = (
        words[:option_count],
        words[option_count:],
        _read(options["script"]),
    )
    only_for_a_line = given_options(*options.keys() - _FOR_ANY_SCRIPT)
    if found := as_one_line(source, options["script"], arguments):
        # Otherwise the same stages are spread either way, and bash can judge the statuses itself.
        if (
            only_for_a_line
            or given_options("inputs", "input_command", "explain")
            or re.search(r"<\(|\bmr-", found[0])
        ):
            options["line"] = found[0]
            options["variables"] = [*options["variables"], *found[1].items()]
            return None, []
    elif only_for_a_line:
        raise UsageError(
            f"{only_for_a_line[0]} needs a script that is one pipeline, "
            f"and {quoted(options['script'])} is more"
        )
    return source, arguments


def run_or_explain(job: Job, source: bytes, arguments: list[str], options: Options) -> int:
    if options["explain"]:
        print_chunks(f"{line}\n".encode() for line in explanation(source, environment_of(job.plan)))
        return 0
    from unixmr.script.session import run_script

    return run_script(job, options["script"], source, arguments)
