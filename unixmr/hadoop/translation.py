"""From Hadoop Streaming's arguments to a job for the master."""

import os
import re
import shlex
import time
from collections.abc import Collection

from unixmr.hadoop import paths
from unixmr.hadoop.arguments import Arguments, command_words
from unixmr.hadoop.properties import Properties
from unixmr.plan.job import ClusterOptions, CommonOptions, Job, check_report_path
from unixmr.runtime.errors import UsageError
from unixmr.runtime.graph import HadoopRules, KeyFields, Plan, Shuffle, Stage, map_and_reduce
from unixmr.runtime.hadoop.records import KeyValueSplitter
from unixmr.runtime.records.keys import Key
from unixmr.runtime.records.order import MAX_KEYS, Order
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.environment import given_environment, locale_of
from unixmr.runtime.text import quoted
from unixmr.transports.hosts import LOCAL, HostSpec, read_hosts

_SUFFIXES = {
    "GzipCodec": ".gz",
    "BZip2Codec": ".bz2",
    "DefaultCodec": ".deflate",
    "DeflateCodec": ".deflate",
}
_IDENTITY = "org.apache.hadoop.mapred.lib.IdentityReducer"
_IDENTITY_MAPPER = "org.apache.hadoop.mapred.lib.IdentityMapper"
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


def _order(
    properties: Properties, of_maps: KeyValueSplitter, partitioner: str, reducers: int
) -> Order:
    keys = _WHOLE_KEY
    if comparator := properties.text("mapreduce.job.output.key.comparator.class"):
        _class(comparator, "the comparator", ["KeyFieldBasedComparator"])
        # Hadoop leaves ties in any order. We break them by the whole key, to group equal keys.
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
    name = "mapreduce.map.output.key.field.separator"
    if len(separator := os.fsencode(properties.separator(name))) > 1:
        raise UsageError(f"{name} is supported only as one byte")
    mark, fields = of_maps.inner
    order = Order(keys, separator[0], scope_separator=mark[0], scope_fields=fields)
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
    return files + [(name, paths.decompressed(path, temp)) for name, path in archives]


def _variables(arguments: Arguments, properties: Properties, reducers: int) -> dict[str, str]:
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
    return variables


def _reducers(given: dict[str, str], properties: Properties) -> int:
    reducers = properties.number("mapreduce.job.reduces", 1)
    if number := given.get("numReduceTasks"):
        reducers = Properties([f"-numReduceTasks={number}"]).number("-numReduceTasks", 1)
    if reducers > 99_999:
        raise UsageError("more than 99,999 reducers are not supported")
    return 0 if given.get("reducer") == "NONE" else reducers


def _rules(properties: Properties, aggregates: bool) -> HadoopRules:
    of_maps, of_reducers = (
        KeyFields(
            os.fsencode(properties.separator(f"stream.{phase}.output.field.separator")),
            properties.number(f"stream.num.{phase}.output.key.fields", 1, least=1),
        )
        for phase in ("map", "reduce")
    )
    return HadoopRules(
        f"local{int(time.time())}_0001",
        of_maps,
        of_reducers,
        os.fsencode(properties.text("stream.reduce.input.field.separator", "\t")),
        os.fsencode(properties.text("mapreduce.output.textoutputformat.separator", "\t")),
        aggregates,
        _suffix(properties),
        paths.split_size(properties),
    )


def _plan(
    arguments: Arguments, given: dict[str, str], properties: Properties, shipped: list[str]
) -> Plan:
    reducers = _reducers(given, properties)
    reducer = given.get("reducer")
    combiner = given.get("combiner")
    aggregates = bool(re.fullmatch(r"(?i:aggregate)|.*\.ValueAggregatorReducer", reducer or ""))
    if aggregates:
        reducer = combiner = None
    rules = _rules(properties, aggregates)
    partitioner = given.get("partitioner") or properties.text(
        "mapreduce.job.partitioner.class", "HashPartitioner"
    )
    order = _order(properties, KeyValueSplitter(*rules.of_maps), partitioner, reducers)
    mapper = given.get("mapper")
    first = Stage.mapping(_line(None if mapper == _IDENTITY_MAPPER else mapper, "-mapper", shipped))
    shuffles = []
    if not first.mapper:  # The keys are then the lines' offsets, as numbers.
        order = order._replace(keys=(Key(numeric=True),))
        order = order._replace(hash="number", hash_keys=_WHOLE_KEY) if order.hash else order
    if reducers:
        reducer = _line(None if reducer == _IDENTITY else reducer, "-reducer", shipped)
        shuffles.append(Shuffle(order, reducers, _line(combiner, "-combiner", shipped), reducer))
    strict = properties.flag("stream.non.zero.exit.is.failure", True)
    return Plan(
        map_and_reduce(first, *shuffles),
        ok_statuses=() if strict else tuple(range(-64, 256)),
        locale=locale_of(given_environment()),
        variables=_variables(arguments, properties, reducers),
        idle_timeout=properties.number("mapreduce.task.timeout", 0) / 1000,
        hadoop=rules,
    )


def job_from(arguments: Arguments, default_hosts: str | None, temp: TempFolder) -> Job:
    given = {name: values[-1] for name, values in arguments.items() if values}
    properties = Properties(arguments["D"] + arguments["jobconf"])
    _check_formats(given, properties)
    for name in ("input", "output"):
        if not given.get(name):
            raise UsageError(f"-{name} is missing")
    output = paths.local_path(given["output"])
    inputs = paths.input_files(arguments["input"], properties)
    if os.path.lexists(output):
        raise UsageError(f"the output {quoted(output)} exists; remove it first")
    check_report_path(given.get("report"), output)
    side_files, hosts_file = _side_files(arguments, temp), given.get("hosts") or default_hosts
    attempts = properties.number("mapreduce.map.maxattempts", 4, least=1)
    common = CommonOptions(
        inputs, output, side_files=side_files, attempts=attempts, verbosity=int("verbose" in given)
    )
    cluster_options = ClusterOptions(
        read_hosts(hosts_file) if hosts_file else [HostSpec(LOCAL)],
        hosts_file,
        ssh_config=given.get("F"),
        reduce_attempts=properties.number("mapreduce.reduce.maxattempts", 4, least=1),
        no_backup_tasks=not all(
            properties.flag(f"mapreduce.{kind}.speculative", True) for kind in ("map", "reduce")
        ),
        report=given.get("report"),
    )
    plan = _plan(arguments, given, properties, [name for name, _ in side_files])
    return Job(plan, common, cluster_options=cluster_options, program="mr-streaming")
