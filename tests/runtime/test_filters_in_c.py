"""The filters of the C library against the real programs, on awkward input.

CI also runs the tests named native under AddressSanitizer, and on the other CPU.
"""

import json
import os
import random
import shlex
import shutil
import subprocess

import pytest

from unixmr.runtime.task.native_filters import as_native_filter, filtered

pytest.importorskip("unixmr.runtime.sort.ctypes_bindings", exc_type=ImportError)

SEEDS = range(int(os.environ.get("MR_TEST_SEEDS", "3")))
AWK_PROGRAMS = [
    "'{print $1}'", "'{ print $3, $1 }'", "'{print $NF}'", "'{print $2 \"\\t\" $0 \"x\\\\\", $40;}'",
    "'{print \"a\", $NF $1}'", "-F, '{print $2, $NF}'", "-F '\\t' '{print $1 $3}'", "-F'|' '{print $30}'",
    "-F' ' '{print $2}'",
]  # fmt: skip
FILTERS = [
    "cut -f2", "cut -d' ' -f1", "cut -d, -f2,4", "cut -d ' ' -f-2,3,5-", "cut -s -d, -f2-3", "cut -d' ' -f30-",
    "cut -sd' ' -f 1,40", "grep -a ab", "grep -a -v ' '", "grep -aF -e 'a.b'", "grep -ac 'a a'", "grep -avc x",
    f"grep -aE {'x' * 70}", "grep -a 'ab, a b'", "wc -l",
    *(f"{awk} {item}" for awk in ("mawk", "gawk") for item in AWK_PROGRAMS),
]  # fmt: skip
NEAR_TWINS = [
    "cut -c1", "cut -f2,1", "cut -f1-3,2", "cut -f0", "cut -f-", "cut -f3-2", "cut -f1 -f2", "cut -dab -f1",
    "cut -f1 file", "cut -f1 --complement", "cut -f256", "cut -f1,", "grep a", "grep -a a.b", "grep -ai a",
    "grep -a ''", "grep -aE 'a|b'", "grep -a -e a -e b", "grep -a a file", "grep -aw a", "grep -a é",
    "awk '{print $1,}'", "awk '{print $1 $2 > \"f\"}'", "awk '{print $1+1}'", "awk '{print}'", "awk '{print $1.5}'",
    "awk '{printf $1}'", "awk -F. '{print $1}'", "awk -Ft '{print $1}'", "awk -F', ' '{print $1}'",
    "awk -v OFS=, '{print $1, $2}'", "awk '{print $1\n$2}'", "awk '{print $1e1}'", "awk '{print $010}'",
    "awk '{print $1}' file", "jq .a", "jq -r .", "jq -r '.a[0]'", "jq -rs .a", "jq -r .a file", "wc -c",
]  # fmt: skip
PLAIN = [
    b"a",
    b"b",
    b"ab",
    b"a.b",
    b" ",
    b" ",
    b" ",
    b"  ",
    b",",
    b"\t",
    b"|",
    b"x" * 75,
    b"\xe9",
    b"\xc3\xa9",
]
ODD = [b"\0", b"\r", b"\f", b"\v", b"\1"]


def real(argv, data, locale="C"):
    environment = {"PATH": os.environ["PATH"], "LC_ALL": locale}
    return subprocess.run(argv, input=data, capture_output=True, env=environment)


def ours(argv, data, rng):
    """Its output, and the input that it has left to the real program."""
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice([0, 1, 30])))
    chunks = [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    left = []

    def program(rest):
        left.append(b"".join(rest))
        yield real(argv, left[0]).stdout

    return b"".join(filtered(as_native_filter(argv), chunks, program, lambda: None)), b"".join(left)


@pytest.mark.parametrize("line", FILTERS)
def test_native_fields_and_strings(line):
    argv = shlex.split(line)
    if not shutil.which(argv[0]):
        pytest.skip(f"needs {argv[0]}")
    for seed in SEEDS:
        rng, words = random.Random(f"{line} {seed}"), PLAIN + ODD * (seed % 3 == 2)
        lengths = rng.choices([0, 1, 2, 5, 20, 150], k=rng.choice([1, 200, 200]))
        data = b"\n".join(b"".join(rng.choices(words, k=k)) for k in lengths) + rng.choice(
            [b"", b"\n"]
        )
        output, left = ours(argv, data, rng)
        assert output == real(argv, data, rng.choice(["C", "C.UTF-8"])).stdout
        assert not left or seed % 3 == 2


@pytest.mark.parametrize("line", NEAR_TWINS)
def test_near_twins_are_left_to_the_program(line):
    assert not as_native_filter(shlex.split(line))


STRINGS = ["", "a", 'q"\\/\b\f\n\r\t', "é€😀", "\x7f\x01", "x" * 40]
SCALARS = [*STRINGS, None, True, False, 0, -7, 12.5, 0.001, 123456789012345]
ODD_JSON = [
    b"1e3", b"1.0", b"-0", b"0.00001", b"1234567890123456789", b"01", b"+1", b"1.", b"nan", b"tru", b"truee",
    b"[1,]", b"{}", b"[]", b'"\\u0000"', b'"\\ud800"', b'"\\udc00x"', b'"\\x"', b'"\xff"', b'"\xed\xa0\x80"',
    b'"\xc0\x80"', b'"\xf4\x90\x80\x80"', b'"\t"', b'"open', b'{"b":1,"b":2}', b'{"\\u0062":3}', b"[" * 300,
    b'1,"a":null', b'{"b":1}}{"a":{"b":2}', b"\n1",
]  # fmt: skip


def random_value(rng, depth):
    if depth and rng.random() < 0.3:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if depth and rng.random() < 0.5:
        return {key: random_value(rng, depth - 1) for key in rng.sample(["a", "b", "ab", "é"], 2)}
    return rng.choice(SCALARS)


def random_line(rng):
    inner = rng.choice([None, {}, {"b": rng.choice(SCALARS), "c": random_value(rng, 3)}])
    members = rng.sample(
        [("a", inner), ("c", rng.choice(SCALARS)), ("aa", random_value(rng, 3))], rng.randrange(4)
    )
    separators = rng.choice([(",", ":"), (" ,\t", " : ")])
    text = json.dumps(dict(members), ensure_ascii=rng.random() < 0.5, separators=separators)
    return (text + rng.choice(["\n", "\r\n", " \n\n"])).encode()


@pytest.mark.parametrize("path", [".a.b", ".c"])
def test_native_json(path):
    argv = ["jq", "-r", path]
    for seed in SEEDS:
        rng = random.Random(seed)
        data = b"".join(random_line(rng) for _ in range(300))
        assert ours(argv, data, rng) == (real(argv, data).stdout, b"")


def test_native_json_takes_no_odd_value_otherwise_than_jq():
    rng, argv, taken = random.Random(1), ["jq", "-r", ".a.b"], {}
    shapes = [b'{"a":%s}\n', b'{"a":{"b":%s}}\n', b'{"x":%s}\n', b"%s\n"]
    lines = [shape % value for shape in shapes for value in ODD_JSON]
    for _ in range(2000 * len(SEEDS)):
        line = bytearray(random_line(rng))
        at = rng.randrange(len(line) - 1)
        line[at : at + rng.randrange(2)] = rng.choice(
            [b"", *(b"%c" % byte for byte in b'{}[]",:\\0e-. \xe9')]
        )
        lines.append(bytes(line))
    for line in lines:
        output = list(
            filtered(as_native_filter(argv), [line], lambda _: iter([b"left"]), lambda: None)
        )
        taken |= {} if b"left" in output else {line: b"".join(output)}
    done = real(argv, b"".join(taken))
    assert (done.returncode, done.stderr, done.stdout) == (0, b"", b"".join(taken.values()))
    assert 0.1 < len(taken) / len(lines) < 0.7


def test_broken_json_fails_the_line(desk):
    desk.write("in", '{"a": 1}\n' * 50_000 + '{"a": 1,}\n')
    assert "jq" in desk.fails("mr-pipe --attempts 1 -i in 'jq -r .a | sort -u'")


def test_another_program_of_that_name_is_run(desk):
    (desk / "tools").mkdir()
    (desk / "tools/cut").symlink_to(shutil.which("echo"))
    assert desk.ok("seq 3 | PATH=$PWD/tools:$PATH mr-map 'cut -f1'") == b"-f1\n"


@pytest.mark.parametrize("variables", [{}, {"MR_SORTER": "sort"}])
def test_filters_in_a_row_and_before_a_process(desk, variables):
    desk.env |= variables
    desk.text("in", 3000)
    mapper = "grep 1z | cut -d' ' -f2- | awk '{print $2, $1}' | rev"
    desk.env["M"] = mapper
    desk.same('mr-master -R 0 -s 20K -m "$M" -i in', f"cat in | {mapper}")
    desk.same(
        "mr-reduce 'wc -l' < /dev/null; sort in | mr-reduce 'grep -c 1z'", "echo 0; grep -c 1z in"
    )
