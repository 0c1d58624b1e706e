"""The options of a job that the scheduler needs."""

from unixmr.outputs.sink import Sink
from unixmr.plan.job import Job
from unixmr.scheduler.messages import Policy


def policy_of(job: Job, sink: Sink) -> Policy:
    options = job.cluster_options
    return Policy(
        job.plan,
        attempts=job.common.attempts,
        reduce_attempts=options.reduce_attempts,
        backups=not options.no_backup_tasks,
        task_timeout=options.task_timeout,
        patience=job.access.patience,
        allow_missing=options.allow_missing,
        skip_bad=options.skip_bad,
        streaming=sink.is_a_stream,
        parts_may_be_lost=bool(job.result_options.replicas),
        maps_may_be_stale=job.result_options.incremental,
    )
