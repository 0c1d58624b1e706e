"""From Hadoop Streaming's arguments to a job for the master."""

import os
import re
import shlex
import time
from collections.abc import Collection

from unixmr.errors import UsageError
from unixmr.hadoop import paths
from unixmr.hadoop.arguments import Arguments, command_words
from unixmr.hadoop.properties import Properties
from unixmr.inputs.discovery import InputFile
from unixmr.inputs.pieces import Piece
from unixmr.master.job import Job, check_report_path
from unixmr.records.order import MAX_KEYS, Key, Order
from unixmr.stages.recipe import Recipe
from unixmr.system.disk import TempFolder
from unixmr.system.environment import given_environment, locale_of
from unixmr.text import quoted
from unixmr.transports.access import Access
from unixmr.transports.hosts import LOCAL, HostSpec, read_hosts

_SUFFIXES = {
    "GzipCodec": ".gz",
    "BZip2Codec": ".bz2",
    "DefaultCodec": ".deflate",
    "DeflateCodec": ".deflate",
}
_WHOLE_KEY: tuple[Key, ...] = (Key(),)


def _class(value: str, what: str, supported: Collection[str]) -> str:
    package, _, name = value.strip().rpartition(".")
    if name not in supported or (package and not package.startswith("org.apache.hadoop.")):
        raise UsageError(
            f"{what} {quoted(value)} is not supported; only {' or '.join(supported)} is"
        )
    return name


def _line(value: str | None, option: str, shipped: Collection[str]) -> str | None:
    if value is None:
        return None
    words = command_words(value)
    if not words:
        raise UsageError(f"{option} is empty")
    if (
        re.fullmatch(r"([a-z]\w*\.)+[A-Z][\w$]+", value)
        and value not in shipped
        and not os.path.exists(value)
    ):
        raise UsageError(f"{option} {value} is a Java class, which is not supported")
    if words[0] in shipped:  # The task's folder comes first on Hadoop's PATH.
        words[0] = f"./{words[0]}"
    return " ".join(
        "'" + word + "'" if "=" in word and "'" not in word else shlex.quote(word) for word in words
    )


def _order(properties: Properties, partitioner: str, reducers: int) -> Order:
    keys = _WHOLE_KEY
    if comparator := properties.text("mapreduce.job.output.key.comparator.class"):
        _class(comparator, "the comparator", ["KeyFieldBasedComparator"])
        # Keys that compare equal come in any order in Hadoop. Here equal ones stay together.
        keys = properties.keys("mapreduce.partition.keycomparator.options") + _WHOLE_KEY
    hash, hash_keys = "bytes-from-1", _WHOLE_KEY
    if (
        _class(partitioner, "the partitioner", ["HashPartitioner", "KeyFieldBasedPartitioner"])
        != "HashPartitioner"
    ):
        fields = properties.number("num.key.fields.for.partition", 0)
        chosen = (
            (Key(last=fields),)
            if fields
            else properties.keys("mapreduce.partition.keypartitioner.options")
        )
        hash, hash_keys = ("bytes-from-0", chosen) if chosen else ("utf-16", _WHOLE_KEY)
    if max(len(keys), len(hash_keys)) > MAX_KEYS:
        raise UsageError(f"more than {MAX_KEYS} -k options are not supported")
    order = Order(
        keys,
        properties.separator("mapreduce.map.output.key.field.separator"),
        scope_separator=properties.separator("stream.map.output.field.separator"),
        scope_fields=properties.number("stream.num.map.output.key.fields", 1, least=1),
    )
    return order._replace(hash=hash, parts=reducers, hash_keys=hash_keys) if reducers > 1 else order


def _suffix(properties: Properties) -> str:
    if not properties.flag("mapreduce.output.fileoutputformat.compress", False):
        return ""
    codec = properties.text("mapreduce.output.fileoutputformat.compress.codec", "DefaultCodec")
    return _SUFFIXES[_class(codec, "the output codec", _SUFFIXES)]


def _check_formats(given: dict[str, str], properties: Properties) -> None:
    for name, supported in (
        ("inputformat", "TextInputFormat"),
        ("outputformat", "TextOutputFormat"),
        ("io", "text"),
    ):
        _class(given.get(name, supported), f"-{name}", [supported])
    file_system = given.get("fs") or properties.text("fs.defaultFS", "local")
    if file_system != "local" and not file_system.startswith("file:"):
        raise UsageError(
            f"the file system {quoted(file_system)} is not supported; paths must be local"
        )


def _side_files(arguments: Arguments, temp: TempFolder) -> list[tuple[str, str]]:
    files = [
        (os.path.basename(os.path.abspath(path)), path)
        for path in map(paths.local_path, arguments["file"])
    ]
    files += paths.cached(arguments["files"] + arguments["cacheFile"])
    archives = paths.cached(arguments["archives"] + arguments["cacheArchive"])
    return files + [(name, paths.unpacked(path, temp)) for name, path in archives]


def _variables(
    arguments: Arguments, properties: Properties, reducers: int
) -> tuple[tuple[str, str], ...]:
    variables = {
        "mapreduce_job_name": "streamjob",
        **properties.variables(),
        "mapreduce_job_reduces": str(reducers),
    }
    for setting in arguments["cmdenv"]:
        name, equals, value = setting.partition("=")
        if not name or not equals:
            raise UsageError(f"-cmdenv {quoted(setting)} is not NAME=VALUE")
        variables[name] = value
    return tuple(variables.items())


def job_from(arguments: Arguments, default_hosts: str | None, temp: TempFolder) -> Job:
    given = {name: values[-1] for name, values in arguments.items() if values}
    properties = Properties(arguments["D"] + arguments["jobconf"])
    _check_formats(given, properties)
    for name in ("input", "output", "mapper"):
        if not given.get(name):
            raise UsageError(f"-{name} is missing")
    output, inputs = paths.local_path(given["output"]), list(paths.input_paths(arguments["input"]))
    if os.path.lexists(output):
        raise UsageError(f"the output {quoted(output)} exists; remove it first")
    check_report_path(given.get("report"), output)

    reducer = given.get("reducer")
    reducers = properties.number("mapreduce.job.reduces", 1)
    if "numReduceTasks" in given:
        reducers = Properties([f"-numReduceTasks={given['numReduceTasks']}"]).number(
            "-numReduceTasks", 1
        )
    if reducers > 99_999:
        raise UsageError("more than 99,999 reducers are not supported")
    reducers = 0 if reducer == "NONE" else reducers
    aggregates = reducer == "aggregate" or bool(
        reducer and reducer.endswith(".aggregate.ValueAggregatorReducer")
    )
    if not reducers or aggregates or reducer == "org.apache.hadoop.mapred.lib.IdentityReducer":
        reducer = None

    side_files, suffix = _side_files(arguments, temp), _suffix(properties)
    shipped = [name for name, _ in side_files]
    partitioner = given.get("partitioner") or properties.text(
        "mapreduce.job.partitioner.class", "HashPartitioner"
    )
    strict = properties.flag("stream.non.zero.exit.is.failure", True)
    recipe = Recipe(
        _line(given["mapper"], "-mapper", shipped),
        _line(given.get("combiner") if reducers else None, "-combiner", shipped),
        _line(reducer, "-reducer", shipped),
        order=_order(properties, partitioner, reducers),
        ok_statuses=() if strict else tuple(range(-64, 256)),
        grep_may_miss=False,
        locale=tuple(locale_of(given_environment()).items()),
        variables=_variables(arguments, properties, reducers),
        idle_timeout=properties.number("mapreduce.task.timeout", 0) / 1000,
        hadoop={
            "job": f"local{int(time.time())}_0001",
            "aggregate": aggregates,
            "suffix": suffix,
            "reducer input separator": properties.text("stream.reduce.input.field.separator", "\t"),
            "reducer output separator": properties.separator(
                "stream.reduce.output.field.separator"
            ),
            "reducer output key fields": properties.number(
                "stream.num.reduce.output.key.fields", 1, least=1
            ),
            "output separator": properties.text(
                "mapreduce.output.textoutputformat.separator", "\t"
            ),
        },
    )
    maps, block = (
        properties.number("mapreduce.job.maps", 1) or 1,
        properties.number("fs.local.block.size", 32 << 20),
    )
    least = properties.number("mapreduce.input.fileinputformat.split.minsize", 1)

    def cutter(files: list[InputFile]) -> list[Piece]:
        return paths.cut(
            files, paths.split_size(sum(file.size for file in files), maps, least, block)
        )

    hosts_file, phases = given.get("hosts") or default_hosts, ("map", "reduce")
    attempts = [properties.number(f"mapreduce.{phase}.maxattempts", 0) for phase in phases]
    return Job(
        recipe,
        inputs,
        output,
        hosts=read_hosts(hosts_file) if hosts_file else [HostSpec(LOCAL)],
        hosts_file=hosts_file,
        access=Access(given.get("F")),
        reducers=reducers,
        side_files=side_files,
        attempts=max(attempts) or 4,
        backups=all(properties.flag(f"mapreduce.{phase}.speculative", True) for phase in phases),
        report=given.get("report"),
        verbosity=int("verbose" in given),
        program="mr-streaming",
        cutter=cutter,
        part_suffix=suffix,
        own_folder=True,
    )
