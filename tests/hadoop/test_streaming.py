"""mr-streaming, rule by rule."""

import gzip
import tarfile

import pytest
from harness import assert_same

from unixmr.hadoop.arguments import command_words
from unixmr.runtime.hadoop.aggregate import java_double

FIELDS = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
COMPARE = (
    "-D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
)


def parts(desk, text, options):
    if text is not None:
        desk.write("in/a", text)
    desk.ok(f"rm -rf out; mr-streaming -input in -output out {options}")
    assert (desk / "out/_SUCCESS").exists()
    return [path.read_bytes() for path in sorted(desk.dir.glob("out/part-*"))]


def java_hash(data, start):
    for byte in data:
        start = (31 * start + byte - 256 * (byte > 127)) % 2**32
    return start % 2**31


@pytest.mark.parametrize(
    "text, options, expected",
    [
        ("\ufeffb\r\na\t1\rc", "", "a\t1\nb\t\nc\t\n"),
        ("a!\na\1\t2\na\t3\n", "", "a\t3\na\1\t2\na!\t\n"),
        ("a\n", "-reducer \"tr '\\t' '\\r'\"", "a\t\n"),
        ("", "-reducer 'wc -l'", ""),
        (
            "b.1.x\na.2\n",
            "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2",
            "a.2\t\nb.1\tx\n",
        ),
        ("b::1::x\na\n", "-D stream.map.output.field.separator=::", "a\t\nb\t1::x\n"),
        ("a\t1\n", "-D mapred.textoutputformat.separator=', '", "a, 1\n"),
        ("a\t1\n", "-reducer cat -D stream.reduce.input.field.separator==", "a=1\t\n"),
        (
            "x-9\ny-10\nz\n",
            f"{COMPARE} -D map.output.key.field.separator=- -D mapred.text.key.comparator.options=-k2,2nr",
            "y-10\t\nx-9\t\nz\t\n",
        ),
        (
            "ab\nba\n",
            f"{COMPARE} -D mapreduce.partition.keycomparator.options=-k1.2",
            "ba\t\nab\t\n",
        ),
        ("a\t1\na\t2\n", "-file reduce.py -combiner reduce.py", "a\t3\n"),
    ],
)
def test_records(desk, sorter, text, options, expected):
    assert parts(desk, text, f"-mapper cat {options}") == [expected.encode()]


@pytest.mark.parametrize(
    "options, start, hashed",
    [
        ("", 1, slice(2)),
        (f"{FIELDS} -D mapreduce.partition.keypartitioner.options=-k2,2", 0, slice(1, 2)),
    ],
)
def test_each_key_lands_in_hadoops_part(desk, sorter, options, start, hashed):
    text = "".join(f"k{n}\té{n % 17}\tv\n" for n in range(200))
    got = parts(
        desk, text, f"-mapper cat -numReduceTasks 7 -D stream.num.map.output.key.fields=2 {options}"
    )
    assert sum(part.count(b"\n") for part in got) == 200
    for index, part in enumerate(got):
        assert all(
            java_hash(b"\t".join(line.split(b"\t")[hashed]), start) % 7 == index
            for line in part.splitlines()
        )


def test_map_only_parts_are_hadoops_splits_largest_first(desk):
    desk.write("in/b", "1\n22\n333\n4\n5\n6\n")
    got = parts(
        desk, "x\n", "-mapper cat -reducer NONE -D fs.local.block.size=5 -D mapred.map.tasks=9"
    )
    assert got == [b"1\t\n22\t\n333\t\n", b"4\t\n", b"5\t\n6\t\n", b"x\t\n"]


def test_aggregate(desk):
    values = {
        "LongValueSum": "2 2 -9",
        "LongValueMax": "9 10",
        "StringValueMin": "9 10",
        "DoubleValueSum": "1e7 .5",
    }
    values |= {"UniqValueCount": "a b a", "ValueHistogram": "a b a a"}
    text = "".join(
        f"{kind}:{kind[-3:]}{kind[0]}\t{value}\n"
        for kind, own in values.items()
        for value in own.split()
    )
    expected = (
        b"SumD\t1.00000005E7\nMaxL\t10\nSumL\t-5\nMinS\t10\nuntU\t2\nramV\t2\t1\t3\t3\t2.0\t1.0\n"
    )
    assert parts(desk, text, "-mapper cat -reducer aggregate") == [expected]
    assert [java_double(x) for x in (0.001, 0.0001, -1e7, 123.0)] == [
        b"0.001",
        b"1.0E-4",
        b"-1.0E7",
        b"123.0",
    ]


def test_files_archives_variables_and_gzip(desk):
    desk.write("lib/helper.sh", "#!/bin/sh\ncat table unpacked/lib/t\n")
    desk.write("lib/t", "t\n")
    desk.script(
        "m", './helper.sh; echo "$NOTE|$my_key|$mapred_task_partition|$mapreduce_map_input_length"'
    )
    with tarfile.open(desk / "lib.tgz", "w:gz") as archive:
        archive.add(desk / "lib", "lib")
    options = "-files m,lib/t#table -file lib/helper.sh -archives lib.tgz#unpacked -mapper m -cmdenv 'NOTE=a b'"
    [part] = parts(
        desk,
        "1\n",
        f"{options} -D a=x -jobconf 'my.key=${{a}}y' -Dmapred.output.compress=true"
        " -D mapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec",
    )
    assert gzip.decompress(part) == b"a b|xy|0|2\t\nt\t\nt\t\n" and part[9] == 0


def test_any_status_fails_unless_that_is_turned_off(desk):
    assert parts(desk, "a\n", "-mapper 'grep b' -D stream.non.zero.exit.is.failure=false") == [b""]
    assert "failed 2 times" in desk.fails(
        "mr-streaming -input in -output o -mapper 'grep b' -D mapred.map.max.attempts=2"
    )
    idle = "-D mapreduce.task.timeout=100 -D mapreduce.map.maxattempts=1"
    assert "neither read" in desk.fails(
        f"mr-streaming -input in -output o -mapper 'sleep 600' {idle}"
    )


def test_commands_split_at_spaces_and_quotes():
    assert command_words("""awk -F'\\t' "{ a | b }" $X""") == [
        "awk",
        "-F",
        "\\t",
        "{ a | b }",
        "$X",
    ]


@pytest.mark.parametrize(
    "options",
    [
        "-reducer com.example.Sum",
        "-io typedbytes",
        "-inputformat org.apache.hadoop.mapred.KeyValueTextInputFormat",
        "-partitioner com.example.Mine",
        "-input hdfs://name/data",
        "-D textinputformat.record.delimiter=x",
        "-libjars a.jar",
        "-unknown",
    ],
)
def test_what_would_change_the_result_is_refused_by_name(desk, options):
    desk.write("in/a", "a\n")
    message = desk.refuses(f"mr-streaming -input in -output out -mapper cat {options}")
    assert (
        any(word in message for word in options.split() if word != "-D")
        and not (desk / "out").exists()
    )


def test_it_runs_on_hosts(desk, cluster):
    desk.text("in/a")
    desk.env["MR_HOSTS"] = "hosts.txt"
    options = "-F ssh_config -D mapreduce.map.memory.mb=9 -files map.sh,reduce.py -mapper map.sh -reducer reduce.py"
    assert_same(parts(desk, None, options)[0], desk.word_count("in/a"))
    assert all(host.logins for host in cluster)


def test_without_a_mapper_the_keys_are_offsets(desk):
    text = "\ufeffb\r\nlong line\nc\rd\te"
    assert parts(desk, text, "") == [b"0\tb\n6\tlong line\n16\tc\n18\td\te\n"]
    assert parts(desk, text, "-numReduceTasks 4") == [
        b"0\tb\n16\tc\n",
        b"",
        b"6\tlong line\n18\td\te\n",
        b"",
    ]
