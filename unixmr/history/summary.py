"""A job's facts in words: the lines of -v, and the summary at its end."""

from collections import Counter
from collections.abc import Iterator

from unixmr.history.journal import Fact
from unixmr.history.ledger import BUILT_IN_GROUP, Ledger
from unixmr.text import counted, duration_text, host_text, listed, printable, size_text

MAX_COUNTERS_SHOWN = 20


def event_line(fact: Fact, ledger: Ledger) -> str | None:
    host = host_text(fact.get("host") or fact.get("name") or "")
    match fact:
        case {"fact": "host", "state": "up", "slots": slots, "python": python, "sorter": sorter}:
            return f"{host} is up: {counted(slots, 'slot')}, Python {python}, sorter {sorter}"
        case {"fact": "split size", "size": size}:
            return f"splits of {size_text(size)}"
        case {"fact": "input ended"}:
            return f"the input has ended: {counted(len(ledger.sizes['map']), 'map')}"
        case {"fact": "plan", "parts": parts}:
            return f"the output will have {counted(parts, 'part')}"
        case {"fact": "gathered", "part": part}:
            return f"{host} has the input of reduce {part}"
        case {"fact": "start", "kind": kind, "task": task, "number": number}:
            backup = ", a backup" * fact["backup"]
            return f"{kind} {task} starts on {host} (attempt {number}{backup}): {fact.get('command', '')}"
        case {"fact": "end", "attempt": id, "outcome": outcome} if id in ledger.attempts:
            attempt = ledger.attempts[id]
            took, why = duration_text(fact["at"] - attempt["began"]), fact.get("message")
            task = f"{attempt['kind']} {attempt['task']} on {host_text(attempt['host'])}"
            return f"{task}: {outcome} after {took}" + f": {why}" * bool(why)
        case {"fact": "run lost", "task": task, "message": message}:
            return f"the output of map {task} is lost: {message}"
        case {"fact": "revoke", "kind": kind, "task": task}:
            return f"the result of {kind} {task} is void"
    return None


def summary_lines(ledger: Ledger) -> Iterator[str]:
    counters = ledger.counters()
    own = Counter(counters.pop(BUILT_IN_GROUP))
    used = {attempt["host"] for attempt in ledger.attempts.values()}
    local = 100 * own["local maps"] // max(own["map tasks"], 1)
    words = [
        f"{counted(own['map tasks'], 'map')} ({local}% local)",
        counted(own["reduce tasks"], "reduce"),
    ]
    words += ["1 retry" if own["retries"] == 1 else f"{own['retries']} retries"]
    words += [counted(own["backup attempts"], "backup")] * bool(own["backup attempts"])
    yield f"done in {duration_text(ledger.seconds)} on {counted(len(used), 'host')}: {', '.join(words)}"
    yield "  " + ", ".join(
        f"{name} {counted(own[f'{stage} records'], 'line')} ({size_text(own[f'{stage} bytes'])})"
        for name, stage in (("read", "map input"), ("mapped", "map output"), ("wrote", "output"))
    )
    rows = [
        (group, *item)
        for group, values in sorted(counters.items())
        for item in sorted(values.items())
    ]
    for group, name, value in rows[:MAX_COUNTERS_SHOWN]:
        yield f"  {printable(group, 40)} / {printable(name, 60)}: {value:,}"
    if len(rows) > MAX_COUNTERS_SHOWN:
        yield f"  and {len(rows) - MAX_COUNTERS_SHOWN} more counters: mr-status {ledger.job['id']}"
    yield from (f"  {advice}" for advice in advice_lines(ledger))


def advice_lines(ledger: Ledger) -> Iterator[str]:
    if slow := [
        host_text(name) for name, host in ledger.hosts.items() if host.get("sorter") == "sort"
    ]:
        yield f"The native sorter does not load on {listed(slow)}; the slower sort(1) was used."
    if ledger.relayed:
        yield "Some data went through the SSH connections, which is slower than from port to port."
    reduces = [
        a for a in ledger.attempts.values() if a["kind"] == "reduce" and a["outcome"] == "done"
    ]
    slots = sum(host.get("slots", 0) for host in ledger.hosts.values())
    if ledger.job.get("reducers") == 1 and not ledger.job.get("hadoop") and reduces and slots > 1:
        seconds = reduces[-1]["ended"] - reduces[-1]["began"]
        if seconds > max(1, ledger.seconds / 2):
            yield (
                f"The one reducer took {duration_text(seconds)}. If it treats each key on its own,"
                f" -R auto gives the same bytes on all {slots} slots."
            )
