"""A job's facts in words: the lines of -v, and the summary at its end."""

from collections import Counter
from collections.abc import Iterator, Sequence

from unixmr.journal import record_types as f
from unixmr.journal.job_state import BUILT_IN_GROUP, JobState
from unixmr.plan.job import SerialCommand
from unixmr.runtime.system import platforms
from unixmr.runtime.task_result import REUSED_BYTES
from unixmr.runtime.text import counted, duration_text, host_text, listed, printable, size_text

MAX_COUNTERS_SHOWN = 20
PIPELINE_HEADS = ["line", "state", "read", "pipeline"]
# Starting a script takes about as long as reading SMALL_FILE bytes.
MANY_FILES, SMALL_FILE = 50, 200_000


def event_line(fact: f.Fact, state: JobState) -> str | None:
    match fact:
        case f.HostChanged(name, "up", _, slots, python, sorter):
            return f"{host_text(name)} is up: {counted(slots or 0, 'slot')}, Python {python}, sorter {sorter}"
        case f.SplitSize(size):
            return f"splits of {size_text(size)}"
        case f.InputComplete(kind):
            return f"the input has ended: {counted(len(state.stages[kind].sizes), 'map')}"
        case f.PartsCut(parts):
            return f"the output will have {counted(parts, 'part')}"
        case f.InputGathered(part, host, kind):
            return f"{host_text(host)} has the input of {kind} {part}"
        case f.AttemptBegan(_, host, kind, task, number, backup, command):
            which = f"attempt {number}, a backup" if backup else f"attempt {number}"
            return f"{kind} {task} starts on {host_text(host)} ({which}): {command}"
        case f.AttemptOver(id, outcome, message) if attempt := state.attempts.get(id):
            start, took = attempt.start, duration_text(attempt.seconds)
            line = f"{start.kind} {start.task} on {host_text(start.host)}: {outcome} after {took}"
            return f"{line}: {message}" if message else line
        case f.RunMissed(task, message, kind):
            return f"the output of {kind} {task} is lost: {message}"
        case f.ResultRevoked(kind, task):
            return f"the result of {kind} {task} is void"
    return None


def summary_lines(state: JobState) -> Iterator[str]:
    counters = state.counters()
    built_in = Counter(counters.pop(BUILT_IN_GROUP))
    used = {attempt.start.host for attempt in state.spread_attempts}
    local = 100 * built_in["local maps"] // max(built_in["map tasks"], 1)
    words = [
        f"{counted(built_in['map tasks'], 'map')} ({local}% local)",
        counted(built_in["reduce tasks"], "reduce"),
    ]
    words += ["1 retry" if built_in["retries"] == 1 else f"{built_in['retries']} retries"]
    if built_in["backup attempts"]:
        words.append(counted(built_in["backup attempts"], "backup"))
    yield f"done in {duration_text(state.seconds)} on {counted(len(used), 'host')}: {', '.join(words)}"
    yield "  " + ", ".join(
        f"{name} {counted(built_in[f'{stage} records'], 'line')} ({size_text(built_in[f'{stage} bytes'])})"
        for name, stage in (("read", "map input"), ("mapped", "map output"), ("wrote", "output"))
    )
    if state.job.keeps:
        reused, read = built_in[REUSED_BYTES], built_in["map input bytes"]
        yield f"  reused the kept maps of {size_text(reused)} ({100 * reused // max(read, 1)}% of the input)"
    rows = [
        (group, *item)
        for group, values in sorted(counters.items())
        for item in sorted(values.items())
    ]
    for group, name, value in rows[:MAX_COUNTERS_SHOWN]:
        yield f"  {printable(group, 40)} / {printable(name, 60)}: {value:,}"
    if len(rows) > MAX_COUNTERS_SHOWN:
        yield f"  and {len(rows) - MAX_COUNTERS_SHOWN} more counters: mr-status {state.job.id}"
    yield from (f"  {advice}" for advice in advice_lines(state))


def pipeline_rows(state: JobState) -> list[list[str]]:
    """For a script, the pipelines that were spread."""
    return [
        [
            str(pipeline.line or "-"),
            status,
            size_text(state.stages[first].total("map input bytes")),
            printable(pipeline.text, 100),
        ]
        for first, (pipeline, status) in state.pipelines.items()
    ]


def what_is_kept(state: JobState, can_resume: bool) -> str:
    maps = len(state.stages["map"].results)
    tasks = sum(not r.kind.startswith("serial") for r in state.results)
    if can_resume and tasks:
        return f"kept {counted(tasks, 'finished task')}, which the same command will reuse"
    if state.job.keeps and maps:
        return f"kept {counted(maps, 'finished map')} for --incremental"
    return "nothing was kept" + ("; with --resume, finished tasks would be" if tasks else "")


def what_is_left(job: str, hosts: list[str], can_resume: bool) -> str:
    what = "finished maps, for --resume" if can_resume else "scratch files"
    return f"left on {listed(hosts)}: {what}; to remove them: mr-status --clear {job}"


def _advice_on_maps(state: JobState, slots: int) -> Iterator[str]:
    maps = [a for a in state.attempts.values() if a.start.kind == "map" and a.outcome == "done"]
    span = max((a.began + a.seconds for a in maps), default=0) - min(
        (a.began for a in maps), default=0
    )
    if not state.job.may_pack or span < max(1, state.seconds / 2):
        return
    stage = state.stages["map"]
    starts, size = stage.total("mapper starts"), stage.total("map input bytes")
    if starts >= MANY_FILES and size < starts * SMALL_FILE and not state.job.keeps:
        yield (
            f"Starting the mapper for each of {starts:,} small files took most of the time. If it"
            " needs no $MR_INPUT_FILE, --pack lets them share one."
        )
    longest = max(maps, key=lambda attempt: attempt.seconds)
    is_lopsided = sum(a.seconds for a in maps) < 0.6 * slots * span and longest.seconds > 0.8 * span
    if is_lopsided and stage.total("map input records") > len(stage.sizes):
        smaller = max(1, stage.sizes[longest.start.task] // (4 * slots))
        yield (
            f"One map took {duration_text(longest.seconds)} while slots were idle. If the mapper"
            f" treats each line alone, smaller splits spread it: -s {smaller}."
        )


def seconds_alone(state: JobState) -> dict[str, float]:
    """How long each serial stage ran alone, not counting later serial stages that waited for it."""
    events = [(attempt.began, 1, attempt.start.kind) for attempt in state.attempts.values()]
    events += [
        (attempt.began + attempt.seconds, -1, attempt.start.kind)
        for attempt in state.attempts.values()
    ]
    alone, running, last = dict.fromkeys(state.stages, 0.0), Counter[str](), 0.0
    for at, change, kind in sorted(events):
        kinds = [name for name in state.stages if running[name]]
        if kinds and all(name.startswith("serial") for name in kinds):
            alone[kinds[0]] += at - last
        running[kind], last = running[kind] + change, at
    return alone


def advice_on_serial(
    commands: Sequence[SerialCommand], seconds: float, total: float
) -> Iterator[str]:
    declarable = [command for command in commands if command.advice]
    if declarable and seconds > max(1, total / 2):
        names = " | ".join(printable(command.shown or command.text, 60) for command in declarable)
        yield f"`{names}` ran once, on this machine, and took {duration_text(seconds)}."
        yield from declarable[0].advice.splitlines()


def advice_lines(state: JobState) -> Iterator[str]:
    if slow := [host_text(name) for name, host in state.hosts.items() if host.sorter == "sort"]:
        yield f"The native sorter does not load on {listed(slow)}; a slower one was used."
        if unbuilt := platforms.lacking():
            yield f"This install lacks the sorter for {listed(unbuilt)}."
    if copied := [name for name, host in state.hosts.items() if host.state == "files only"]:
        yield (
            f"No Python 3.9 or later was run on {listed(copied)}: their files were read through"
            " the login, and mapped elsewhere."
        )
    if plain := [host_text(name) for name, host in state.hosts.items() if host.lacks_bash]:
        yield f"There is no bash on {listed(plain)}; sh was used."
    if state.relayed:
        yield "Some data went through the SSH connections, which is slower than from port to port."
    reduces = [
        a for a in state.attempts.values() if a.start.kind == "reduce" and a.outcome == "done"
    ]
    slots = sum(host.slots or 0 for host in state.hosts.values())
    yield from _advice_on_maps(state, slots)
    if state.job.reducers == 1 and not state.job.hadoop and reduces and slots > 1:
        seconds = reduces[-1].seconds
        if seconds > max(1, state.seconds / 2):
            yield (
                f"The one reducer took {duration_text(seconds)}. If it treats each key on its own,"
                f" -R auto gives the same bytes on all {slots} slots."
            )
