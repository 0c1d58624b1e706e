import pytest

from unixmr.runtime.errors import UsageError
from unixmr.transports.hosts import HostSpec, lines_of_lists, parse_hosts, read_hosts
from unixmr.transports.slurm import cpus_per_node


def read(tmp_path, content):
    (tmp_path / "hosts").write_bytes(content)
    return read_hosts(str(tmp_path / "hosts"))


def test_every_form_of_line(tmp_path):
    content = b"4/ann@web[08-10]:2222 python=/opt/py scratch='/my disk' addr=10.0.0.1 reduce=no"
    content += b"\n:\n[::1]:23\nfe80::1"
    web = HostSpec("web08", "ann", 2222, 4, "/opt/py", "/my disk", "10.0.0.1", reduce=False)
    webs = [web._replace(host=f"web{n:02}") for n in (8, 9, 10)]
    hosts = read(tmp_path, content)
    assert hosts == [*webs, HostSpec(":"), HostSpec("::1", port=23), HostSpec("fe80::1")]
    assert [spec.name for spec in parse_hosts([spec.line() for spec in hosts], "")] == [
        s.name for s in hosts
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf2/a\r\nb\r\n",
        b"2/a\rb\r",
        b"\n  2 / a  # caf\xe9\n\n\tb\xc2\xa0\n",
        b"a SLOTS = 2\nb\nA\nB:22\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert [(spec.name, spec.slots) for spec in read(tmp_path, content)] == [("a", 2), ("b", None)]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("b c", "one host a line"),
        ("b;c", "is not"),
        ("-oProxyCommand=x", "is not"),
        ("$(id)", "is not"),
        ("0/b", "slots"),
        ("b:99999", "port"),
        ("b cores=2", "cores=2"),
        ("b[9-1]", "ascend"),
        ("b[1-9999][1-9999]", "limit"),
        ("3/a", "two values"),
        ("b reduce=maybe", "yes or no"),
    ],
)
def test_a_bad_line_is_named_by_number(tmp_path, line, cause):
    with pytest.raises(UsageError, match=f"hosts:2: .*{cause}"):
        read(tmp_path, f"2/a\n{line}\n".encode())


@pytest.mark.parametrize(
    "content, cause", [("a\n".encode("utf-16"), "UTF-16"), (b"# none\n", "no host")]
)
def test_a_bad_file_gets_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)


def test_a_range_in_a_host_glob_is_a_range():
    assert [n for n in range(1, 30) if HostSpec(f"web{n:02}").matches("WEB[09-11]")] == [9, 10, 11]


def test_slurms_cpu_counts():
    assert cpus_per_node("4(x2),2") == [4, 4, 2]


def test_lists_of_hosts():
    specs = parse_hosts(["web[1,03-4]x[1-2], 2/me@db1:2222 scratch=/a,b", "[::1]:23,:"], "-H")
    webs = [f"web{n}x{m}" for n in ("1", "03", "04") for m in (1, 2)]
    assert [spec.name for spec in specs] == [*webs, "db1:2222", "[::1]:23", ":"]
    assert (
        specs[6].scratch == "/a,b"
        and specs[0].matches("db1,web[1,7]*")
        and specs[0].matches("web[12]*")
    )


@pytest.mark.parametrize("text", ["a b,c", "  a\n    b\r\n  c # db\n", "a, b\nc slots=2"])
def test_a_list_of_hosts_may_have_blanks_and_lines(text):
    assert [spec.name for spec in parse_hosts(lines_of_lists([text]), "-H")] == ["a", "b", "c"]
