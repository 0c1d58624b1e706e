"""Starts and stops Spark, and turns its exceptions into messages."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from unixmr.plan.job import Job
from unixmr.runtime.errors import Error, UsageError
from unixmr.runtime.spark.tasks import FAILURE_MARK, FAILURES, FailedOnSpark
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.text import printable


@contextlib.contextmanager
def spark_context(job: Job, master: str, temp: TempFolder) -> Iterator[Any]:
    try:
        import pyspark
    except ImportError:
        raise UsageError(
            "--spark needs Java 17 and the spark extra; in unixmr's clone, run: pip install '.[spark]'"
        ) from None
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if threads := re.fullmatch(r"local(?:\[(\d+|\*)\])?", master):  # Plain local never retries.
        master = f"local[{threads[1] or 1},{job.common.attempts}]"
    settings = pyspark.SparkConf().setMaster(master).setAppName("unixmr")
    settings.set("spark.task.maxFailures", str(job.common.attempts))
    for name in ("ui.showConsoleProgress", "shuffle.compress", "rdd.compress"):
        settings.set(f"spark.{name}", "false")
    settings.set("spark.executorEnv.MALLOC_TOP_PAD_", str(16 << 20))
    # The JVM inherits our descriptors, and its chatter is for -v only.
    log, saved = temp.new_path(), (os.dup(1), os.dup(2))
    with open(log, "wb") as file:
        for fd in (1, 2):
            os.dup2(saved[1] if job.common.verbosity > 0 else file.fileno(), fd)
    try:
        context = pyspark.SparkContext(
            conf=settings, serializer=pyspark.CPickleSerializer(), batchSize=1
        )
    except Exception as error:
        said = (
            b"".join(read_file(log)).decode(errors="replace").splitlines() + str(error).splitlines()
        )
        cause = next(
            (line for line in said if re.search("Exception|ERROR|JAVA_HOME", line)), str(error)
        )
        raise Error(f"Spark did not start: {printable(cause, 300)}") from None
    finally:
        os.dup2(saved[0], 1)
        os.dup2(saved[1], 2)
    try:
        with _explaining():
            yield context
    finally:
        context.stop()


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (Error, OSError):
        raise
    except Exception as error:
        raise _explained(str(error)) from None


def _explained(text: str) -> Error:
    if re.search("PYTHON_VERSION_MISMATCH|Python in worker has different version", text):
        version = "{}.{}".format(*sys.version_info)
        return Error(
            f"Spark's executors must have Python {version}, as this machine has; name it with"
            f" PYSPARK_PYTHON=python{version}"
        )
    if re.search(r"S3AFileSystem not found|No FileSystem for scheme \"?s3", text):
        return Error(
            "Spark lacks the jar for S3: write s3a:// in URLs, and put `spark.jars.packages"
            " org.apache.hadoop:hadoop-aws:VERSION`, with its Hadoop's version, in spark-defaults.conf"
        )
    if scheme := re.search(r'No FileSystem for scheme:? "?([\w+.-]+)', text):
        return Error(
            f"Spark has no file system for {scheme[1]}:/ URLs. If that is a host, leave out --spark:"
            " hosts' own files are read over SSH"
        )
    if not (failed := failure_in(text)):
        causes = re.findall(r"(?m)^(?:: |Caused by: )?([\w.]+(?:Exception|Error): .*)", text)
        return Error(f"Spark failed: {printable(causes[-1] if causes else text, 500)}")
    task, host, failure, *_ = failed
    return Error(
        "\n".join([f"{task} failed on {host}: {failure.message}", *failure.stderr_lines()])
    )


def failure_in(text: str) -> FailedOnSpark | None:
    """Extracts the failure that a task has encoded in the text of a Spark exception."""
    told = re.search(FAILURE_MARK + "([0-9a-f]+)", text)
    return FAILURES.loads(bytes.fromhex(told[1])) if told else None
