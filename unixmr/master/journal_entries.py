"""Turns the scheduler's decisions into facts for the journal."""

from unixmr.journal import record_types as f
from unixmr.runtime.task_result import REUSED_BYTES, PartInfo, RunInfo
from unixmr.scheduler import messages as m


def result_fact(accept: m.Accept, version: str = "") -> f.ResultAccepted:
    """The fact omits the sampled keys, which are stored with the run on its host."""
    result, outcome = accept.result, accept.result.outcome
    return f.ResultAccepted(
        accept.task.stage,
        accept.task.ordinal,
        accept.host,
        result.totals,
        result.counters,
        f.JournaledRun(outcome.name, outcome.digest, outcome.records)
        if isinstance(outcome, RunInfo)
        else None,
        f.JournaledPart(outcome.size, outcome.crc32) if isinstance(outcome, PartInfo) else None,
        version,
        result.local,
        tuple(f.JournaledRecord(*record) for record in result.skipped),
        tuple(f.JournaledReading(*reading) for reading in result.readings),
        result.totals.get(REUSED_BYTES, -1) == result.totals.get("map input bytes", 0),
        len(result.side_outputs.files) + len(result.side_outputs.removed)
        if result.side_outputs
        else 0,
        result.accesses.dependencies,
        result.accesses.missed,
        result.accesses.listed,
        result.has_matched,
        result.jq_status,
        result.matches,
    )


def fact_of(instruction: m.Revoke | m.Omit | m.CutsChosen) -> f.Fact:
    if isinstance(instruction, (m.Revoke, m.Omit)):
        return f.ResultRevoked(instruction.task.stage, instruction.task.ordinal)
    return f.PartsCut(*instruction.cuts, instruction.stage)
