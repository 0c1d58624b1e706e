"""A job as its command line describes it."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from unixmr.errors import UsageError
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.pieces import Piece
from unixmr.scheduler.messages import Policy
from unixmr.stages.folding import is_built_in
from unixmr.stages.recipe import Recipe
from unixmr.text import quoted
from unixmr.transports.access import Access
from unixmr.transports.hosts import LOCAL, HostSpec


class Job(NamedTuple):
    recipe: Recipe
    inputs: Sequence[str] = ("-",)
    output: str | None = None
    overwrite: bool = False
    hosts: Sequence[HostSpec] = (HostSpec(LOCAL),)
    hosts_file: str | None = None
    access: Access = Access()
    reducers: int | None = 1  # None to choose, 0 for none.
    split_size: int | None = None
    slots: int | None = None
    side_files: Sequence[tuple[str, str]] = ()  # The name for tasks, and the path here.
    attempts: int = 4
    reduce_attempts: int | None = None
    backups: bool = True
    task_timeout: float | None = None
    allow_missing: int = 0
    max_age: float | None = None
    replicas: int | None = None
    resume: bool = False
    skip_bad: int = 0
    report: str | None = None
    verbosity: int = 0
    program: str = "mr-master"
    arguments: Sequence[str] = tuple(sys.argv[1:])
    # For front ends with ways of their own:
    cutter: Callable[[list[InputFile]], Iterable[Piece]] | None = None  # A task a piece.
    part_suffix: str = ""
    own_folder: bool = (
        False  # Tasks on this machine, too, get a folder with the side files, runnable.
    )

    def policy(self) -> Policy:
        order, reducer = self.recipe.order, self.recipe.reducer
        return Policy(
            reducers=self.reducers,
            hashed=bool(order.hash),
            separator=None if order.keys else order.separator,
            user_reducer=bool(reducer) and not is_built_in(reducer) and not self.recipe.per_key,
            gathers_keys=self.recipe.per_key or reducer == "@distinct",
            attempts=self.attempts,
            reduce_attempts=self.reduce_attempts,
            backups=self.backups,
            task_timeout=self.task_timeout,
            patience=self.access.patience,
            allow_missing=self.allow_missing,
            streaming=self.output is None,
        )


def check_report_path(path: str | None, output: str | None) -> None:
    """Now, rather than when the job has run."""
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
