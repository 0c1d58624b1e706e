"""mr-status"""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import click

from unixmr.cache.incremental_index import CacheNote
from unixmr.cli import options as shared
from unixmr.cli.command import command, print_chunks
from unixmr.cli.options import access_from, option
from unixmr.journal import journal, status_output
from unixmr.journal.journal import HistoryEntry
from unixmr.journal.json_report import overview_of, report_of
from unixmr.journal.record_types import Timed
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.system.disk import default_scratch
from unixmr.runtime.system.scratch import sweep
from unixmr.runtime.text import host_text, listed, printable, size_text, table

RECENT = 10


@command("mr-status")
@click.argument(
    "job",
    required=False,
    shell_complete=lambda *asked: [
        n for n in ["last", *(e.id for e in journal.entries())] if n.startswith(asked[2])
    ],
)
@option("--all", is_flag=True, help=f"List all jobs, not only the last {RECENT}.")
@option(
    "--tasks", is_flag=True, help="List all of JOB's tasks, not only those running or troubled."
)
@option("--logs", is_flag=True, help="Print what JOB's attempts wrote to stderr.")
@option(
    "-f",
    "--follow",
    is_flag=True,
    help="Print JOB's events, or with --logs its stderr, until it ends.",
)
@option("--json", "as_json", is_flag=True, help="Print JSON, for one job as --report writes it.")
@option(
    "--clear",
    is_flag=True,
    help="Forget JOB, or all ended jobs, and remove what they left or keep on hosts.",
)
@shared.access
def main(**options: Any) -> None:
    """List running and recent jobs, or show one. JOB is an id, the end of one, or `last`."""
    shared.refuse_without(options, "job", "a JOB, such as `last`", "tasks", "logs", "follow")
    chosen = [_find(options["job"])] if options["job"] else journal.entries()
    if options["clear"]:
        return _clear(chosen, options)
    lines: Iterable[str]
    if not options["job"]:
        lines = (
            [_overviews(chosen[::-1])]
            if options["as_json"]
            else _listing(chosen[::-1], options["all"])
        )
    elif options["logs"] or options["follow"]:
        facts = _followed(chosen[0]) if options["follow"] else chosen[0].facts()
        lines = (
            status_output.log_lines(facts) if options["logs"] else status_output.event_lines(facts)
        )
    elif options["as_json"]:
        lines = [json.dumps(report_of(status_output.state_of_job(chosen[0])), indent=1)]
    else:
        lines = status_output.details(status_output.state_of_job(chosen[0]), options["tasks"])
    print_chunks(f"{line}\n".encode() for line in lines)


def _listing(entries: list[HistoryEntry], wants_all: bool) -> Iterator[str]:
    """Only a terminal gets a shortened list. Programs get every job, with full lines."""
    is_for_a_person = os.isatty(1) or "COLUMNS" in os.environ
    width = shutil.get_terminal_size().columns if is_for_a_person else sys.maxsize
    shown = entries
    if is_for_a_person and not wants_all:
        shown = [entry for n, entry in enumerate(entries) if n < RECENT or entry.is_running()]
    yield status_output.job_table(shown, width)
    if older := len(entries) - len(shown):
        yield f"and {older} older: mr-status --all"
    if kept := _cache_table(CacheNote.all(), width):
        yield f"\n{kept}"


def _cache_table(notes: Iterable[CacheNote], width: int) -> str:
    """Empty if --incremental has cached nothing."""
    rows = [
        [
            size_text(sum(note.sizes.values())) if note.sizes else "?",  # No job has succeeded.
            listed(list(map(host_text, note.sizes or note.hosts)), 3),
            printable(note.command),
        ]
        for note in notes
    ]
    return (
        status_output.cut_to_width(table([["kept", "on", "by --incremental for"], *rows]), width)
        if rows
        else ""
    )


def _overviews(entries: list[HistoryEntry]) -> str:
    return json.dumps(
        [overview_of(entry.id, status_output.state_of_job(entry)) for entry in entries], indent=1
    )


def _find(name: str) -> HistoryEntry:
    entries = journal.entries()
    found = (
        entries[-1:] if name == "last" else [entry for entry in entries if entry.id.endswith(name)]
    )
    if len(found) != 1:
        raise UsageError(
            f"{len(found) or 'no'} jobs are called '{printable(name)}'; mr-status lists them"
        )
    return found[0]


def _followed(entry: HistoryEntry) -> Iterator[Timed]:
    with open(entry.path, "rb") as file:
        while entry.is_running():
            yield from journal.read_facts(file)
            time.sleep(0.2)
        yield from journal.read_facts(file)


def _clear(entries: list[HistoryEntry], options: dict[str, Any]) -> None:
    from unixmr.master.cleanup import clear, clear_cache, clear_leftovers

    if options["job"] and entries[0].is_running():
        raise UsageError(f"{entries[0].id} is still running")
    access = access_from(options)
    for root in {job.scratch for entry in entries if (job := entry.beginning())} | {
        default_scratch()
    }:
        sweep(root)  # mr-pipe's own temporary files are not recorded in any journal.
    left = clear_leftovers(access, only=entries[0] if options["job"] else None)
    # Clearing up after a failure must not cost the next night all the maps that are kept.
    succeeded = (entry for entry in entries if not options["job"] or not entry.has_failed())
    owners = {job.keeps for entry in succeeded if (job := entry.beginning())}
    notes = [note for note in CacheNote.all() if note.owner in owners or not options["job"]]
    left |= {note.path: clear_cache(note, access) for note in notes}
    left |= {entry.path: clear(entry, access) for entry in entries if not entry.is_running()}
    if problems := [f"{listed(hosts)}, noted in {path}" for path, hosts in left.items() if hosts]:
        raise Error(
            "\n  ".join(
                ["some hosts could not be cleared; run this again when they are up", *problems]
            )
        )
