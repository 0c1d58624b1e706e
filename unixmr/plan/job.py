"""A job as its command line describes it.

An option is a field of one of four classes, and that decides how the rest treats it. Those about
records and headers are in `Framing`, inside the plan.

    class            a change stops --resume from reusing    --spark
    Plan             yes, -S aside                           honours it
    ResultOptions    yes                                     refuses it
    CommonOptions    no                                      honours it
    ClusterOptions   no                                      refuses it

--spark also refuses --same-names and --input-command.
--resume also compares the snapshot, which covers --file and --env. It finds the earlier job by
its -o, or else by its commands and -i: see cache/keys.py.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import Plan
from unixmr.runtime.sources.glob_expansion import absolute
from unixmr.runtime.system.environment import given_environment, with_locale
from unixmr.runtime.text import quoted, without_url_secrets
from unixmr.transports.hosts import LOCAL, HostSpec
from unixmr.transports.transport_selection import TransportOptions


class ResultOptions(NamedTuple):
    setup: str | None = None
    replicas: int | None = None
    incremental: bool = False


class CommonOptions(NamedTuple):
    inputs: Sequence[str] = ("-",)
    output: str | None = None
    overwrite: bool = False
    input_command: str | None = None
    side_files: Sequence[tuple[str, str]] = ()  # The name for tasks, and the path here.
    sent_variables: Sequence[str] = ()  # Only names: the values are in the snapshot.
    scratch: str | None = None
    attempts: int = 4
    verbosity: int = 0


class ClusterOptions(NamedTuple):
    hosts: Sequence[HostSpec] = (HostSpec(LOCAL),)
    hosts_file: str | None = None
    host_lists: Sequence[str] = ()
    ssh_config: str | None = None
    rsh: list[str] | None = None
    slurm: bool = False
    no_listen: bool = False
    host_timeout: float = 15.0
    slots: int | None = None
    nice: bool = False
    newer_than: float | None = None
    allow_missing: int = 0
    skip_bad: int = 0
    reduce_attempts: int | None = None
    task_timeout: float | None = None
    no_backup_tasks: bool = False
    resume: bool = False
    keep_at_most: int | None = None
    report: str | None = None
    shared_logins: str = ""  # The folder of a script's master, which holds the logins.


NOT_ON_SPARK = (*ResultOptions._fields, *ClusterOptions._fields, "input_command", "same_names")


SMALL_INPUT = 1 << 20  # bash processes this many bytes in the time that a job takes to start.
SUBSTITUTION = "MR_SUBSTITUTION_"


class SerialCommand(NamedTuple):
    """One command of a serial stage. bash runs it on the master."""

    text: str
    advice: str = ""  # This tells the user how to declare that it may run in parallel.
    gives_the_status: bool = False  # Whether bash would exit with its status.
    reads_all: bool = False  # Whether it could not be spread, and so gets all of its input.
    shown: str = ""  # The command as the user wrote it, in case we have rewritten `text`.
    # How many of its <(...) are the stage's last inputs. $MR_SUBSTITUTION_n has each descriptor.
    substitutions: int = 0
    may_fail: bool = False  # bash ignores the status of a command inside <(...).


class Job(NamedTuple):
    plan: Plan
    common: CommonOptions = CommonOptions()
    result_options: ResultOptions = ResultOptions()
    cluster_options: ClusterOptions = ClusterOptions()
    program: str = "mr-master"
    inputs_as_written: str = ""  # The pipeline command that names the inputs, unexpanded.
    stage_files: Mapping[str, Sequence[str]] = {}  # What map stages read in place of the inputs.
    serial: Mapping[str, Sequence[SerialCommand]] = {}  # By stage.
    last_grep: str = ""  # The stage whose grep gives the status 1, if it finds nothing.
    # True for commands such as mr-map -j. The job then has no journal, its tasks write to our
    # stderr, and a task's failure is reported as the command's own.
    is_a_filter: bool = False
    journal_fd: int | None = None  # For a pipeline of a script: its facts go to that master.

    @property
    def access(self) -> TransportOptions:
        cluster_options = self.cluster_options
        return TransportOptions(
            cluster_options.ssh_config,
            cluster_options.rsh,
            cluster_options.slurm,
            not cluster_options.no_listen,
            cluster_options.host_timeout,
            self.common.scratch,
            cluster_options.shared_logins,
        )

    @property
    def reads_stdin_alone(self) -> bool:
        return list(self.common.inputs) == ["-"] and not self.common.input_command

    @property
    def is_local(self) -> bool:
        """Whether all its tasks run on this machine. It says nothing of a job on Spark."""
        return all(spec.is_local or spec.runs_nothing for spec in self.cluster_options.hosts)

    @property
    def command(self) -> str:
        return " ".join(map(quoted, [self.program, *map(_as_shown, sys.argv[1:])]))


def _as_shown(word: str) -> str:
    return without_url_secrets(word) if re.match(r"(?i)(-i|--input=)?https?://", word) else word


def environment_of(plan: Plan) -> dict[str, str]:
    """For commands that run on the master."""
    return with_locale(given_environment() | plan.variables, plan.locale or {})


def is_inside(name: str) -> bool:
    return not os.path.isabs(name) and ".." not in name.split("/")


def arrival_name(path: str) -> str:
    """A --file's name for tasks: its relative path if below this folder, else its base name."""
    return os.path.normpath(path) if is_inside(path) else os.path.basename(absolute(path))


def check_report_path(path: str | None, output: str | None) -> None:
    """Refuses a bad --report path before the job runs, rather than after."""
    if path is None:
        return
    if not path.lower().endswith((".json", ".html", ".htm")):
        raise UsageError(f"the report {quoted(path)} must end in .json or .html")
    folder = os.path.dirname(os.path.realpath(path))
    if output and folder == os.path.realpath(output):
        raise UsageError(
            "the report cannot go into the output folder, which a failed job does not make"
        )
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise UsageError(
            f"cannot write the report: {quoted(folder)} is not a folder that can be written"
        )


def stage_inputs(job: Job) -> dict[str, Sequence[str]]:
    """The names that each map stage reads, unless it reads a serial stage."""
    return {
        name: job.stage_files.get(name, job.common.inputs)
        for name, stage in job.plan.stages.items()
        if stage.kind == "map" and not any(edge.stage for edge in stage.inputs)
    }
