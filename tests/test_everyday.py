"""Host lists, file names, whole files, headers, samples, and the slips of the first day."""

import gzip
import os
import pty
import select
import signal
import subprocess

import pytest
from harness import lines_of, wait_for
from sshd import SSH

from unixmr.transports.hosts import parse_hosts


def test_lists_of_hosts():
    specs = parse_hosts(["web[1,03-4]x[1-2], 2/me@db1:2222 scratch=/a,b", "[::1]:23,:"], "-H")
    webs = [f"web{n}x{m}" for n in ("1", "03", "04") for m in (1, 2)]
    assert [spec.name for spec in specs] == [*webs, "db1:2222", "[::1]:23", ":"]
    assert (
        specs[6].scratch == "/a,b"
        and specs[0].matches("db1,web[1,7]*")
        and specs[0].matches("web[12]*")
    )


def test_where_a_line_came_from(desk, cluster):
    for host in cluster:
        (host.home / "log").write_text("other\nid=7")
        (host.home / "log\t1").write_bytes(gzip.compress(b"id=7 old\n"))
    got = desk.ok(f"{SSH} -H 'h[1,3]' --with-filename -m 'grep id=7' -i '*:log*'").decode()
    assert got == "".join(f"h{n}:log\tid=7\nh{n}:log\\t1\tid=7 old\n" for n in (1, 3))
    desk.ok("mkdir in; for n in $(seq 40); do seq 3 > in/$n; done")
    desk.same("mr-master -j 1 --with-filename -i in", "grep '' in/* | tr : '\\t' | sort")
    desk.same("mr-pipe -s 2 --with-filename -i in 'cut -f1 | sort -u'", "ls in/*")


@pytest.mark.parametrize("where", ["", "-H h1", "--incremental"])
def test_whole_files_as_they_are(desk, cluster, where):
    desk.ok(
        "mkdir in; head -c 900000 /dev/urandom > in/a.bin; seq 9 | gzip > in/b.gz; : > in/c; tar cf in/d.tar map.sh"
    )
    desk.script("m", 'echo "$(basename "$MR_INPUT_FILE") $(cksum < "$MR_INPUT_FILE")"')
    job = f"{SSH} {where} --whole-files -R 0 -i in"
    desk.same(f"{job} -m ./m", 'cd in; for f in *; do echo "$f $(cksum < $f)"; done')
    desk.same(f"{job} -m cksum", "for f in in/*; do cksum < $f; done")


def test_whole_files_from_a_pipe_and_a_bad_one(desk):
    assert desk.ok("printf x | mr-master --whole-files -m 'wc -c < $MR_INPUT_FILE'") == b"1\n"
    desk.ok("seq 3 | gzip > a.gz; echo no > b.gz")
    assert "in b.gz" in desk.fails("mr-master --whole-files -m 'gzip -d' -i '*.gz'")
    assert "--header" in desk.refuses("mr-master --whole-files --header -m cat -i a.gz")


VCF = "##format\n#CHROM\tPOS\nchr10\t5\nchr2\t30\n#late\t1\nchr2\t4\n"
SORTED_VCF = b"##format\n#CHROM\tPOS\nchr2\t4\nchr2\t30\nchr10\t5\n#late\t1\n"


@pytest.mark.parametrize("command", [
    "mr-shuffle in.vcf", "mr-shuffle empty in.vcf.gz head", "mr-master -s 1 -R 3 -i in.vcf", "cat in.vcf | mr-master -s 1",
    "mr-master -i empty -i head -i in.vcf.gz", "mr-master --incremental -s 1 -i in.vcf.gz",
])  # fmt: skip
def test_a_header_stays_on_top(desk, command):
    desk.write("in.vcf", VCF)
    desk.ok("gzip -k in.vcf; : > empty; head -n 2 in.vcf > head")
    assert desk.ok(f"{command} --keep-header --header-match '^#' -k1,1V -k2,2n") == SORTED_VCF


def test_headers_of_one_line_on_hosts_and_in_folders(desk, cluster):
    for number, host in enumerate(cluster):
        (host.home / "t").write_text(f"key\tn\na\t{number}\n")
    desk.ok(f"{SSH} --keep-header -r @sum -i '*:t' -o out hosts.txt")
    assert desk.ok("cat out/part-*") == b"key\tn\na\t3\n"
    assert (
        desk.ok(f"{SSH} --keep-header -R 0 -m 'tr a A' -i '*:t' hosts.txt")
        == b"key\tn\nA\t0\nA\t1\nA\t2\n"
    )
    assert (
        desk.ok("mr-shuffle -m --keep-header out/part-00000 out/part-00000")
        == b"key\tn\na\t3\na\t3\n"
    )
    assert "gzip" in desk.fails("mr-master --keep-header -r gzip -i out")


def test_a_matching_header_for_each_split(desk, cluster):
    desk.write("in", VCF)
    assert "another header" in desk.fails(
        "mr-master -s 1 --header --header-match '^#' -m cat -i in"
    )
    desk.write("in", VCF.replace("#late", "late"))
    options = "-s 1 -R 0 --header-match '^#' -i in"
    assert desk.ok(f"mr-master {options} --header -m 'wc -l'") == b"3\n" * 4
    desk.same(f"mr-master {options} --skip-header", "tail -n +3 in")
    desk.same(
        "mr-split -F ssh_config -s 1 --header --header-match '^#' in --scatter hosts.txt -o set; mr-split -F ssh_config set",
        "cat in",
    )
    assert "--keep-header" in desk.refuses(f"mr-master {options}")


def test_a_sample_of_each_input(desk, cluster):
    desk.ok(f"seq 100000 > in; seq 11 100000 | gzip > in.gz; cp in in.gz {cluster[0].home}")
    for owner in ("", "h1:"):
        got = desk.ok(f"{SSH} --sample 2 -R 0 -m cat -i '{owner}in*' hosts.txt")
        assert got == b"1\n2\n11\n12\n"
    assert desk.ok("set +o pipefail; yes | mr-master --sample 3 -r @count") == b"y\t3\n"
    assert (
        desk.ok("mr-master --sample 2 --skip-header --record-lines 2 -R 0 -i in") == b"2\n3\n4\n5\n"
    )
    assert desk.ok("mr-pipe --sample 70000 -i in 'sort -n | tail -n 1'") == b"70000\n"
    assert "--output" in desk.refuses("mr-master --sample 1 -i in -o out")


@pytest.mark.parametrize("line, status, advice", [
    ("echo 'a 1' | mr-master -r @sum", 1, "put a tab between"),
    ("echo 'a 1' | mr-reduce @p99", 1, "put a tab between"),
    ("echo a | mr-master -r count", 1, "write @count"),
    ("echo a | mr-reduce count,p99", 1, "write @count,p99"),
    ("echo a | mr-master -r sum", 2, "write @sum"),
    ("mr-master -i web1:/var/log/x", 2, "-H web1"),
    ("echo 'GET /' | tee a.txt > b.txt; mr-master -i ?.txt", 2, "put quotes"),
    ("echo word | tee a.log > b.log; mr-master -i *.log", 2, "put quotes"),
    ("touch a.log b.log c.log; mr-pipe sort -i *.log", 2, "put quotes"),
    ("truncate -s 300M in; mr-master -i in", 1, "NUL bytes"),
    ("echo a | mr-master -r '@sum | gzip'", 2, "must stand alone"),
    ("echo a | mr-pipe 'sort | @sum'", 1, "mr-reduce @sum"),
    ("mr-master -i '*:/absent'", 1, "name hosts with -H"),
    ("mr-master -i 'web*:/absent'", 2, "name hosts with -H"),
    ("touch a.fq; mr-master -i '*.{fq,fastq}'", 1, "braces are not expanded"),
    ("echo '{} {}' > rows; mr-master -m cat rows", 2, "given with -i"),
    ("printf 'id,n\\na,1\\n' > in; mr-master -m cat -t, -r @sum -i in", 1, "--skip-header"),
    ("printf 'a\\tx\\n' > in; mr-master -m cat -r @sum -i in", 1, "| mr-reduce @sum"),
    ("echo a | mr-master --header -k1,1", 2, "--keep-header"),
    ("echo a | mr-master --csv -t, -k1,1", 2, "knows no quotes"),
    ("seq 9 > in; mr-master -m 'cat in' -i in --file in", 1, "stdin unread"),
])  # fmt: skip
def test_a_first_mistake_gets_its_remedy(desk, line, status, advice):
    assert advice in desk.fails(line, status)


@pytest.mark.parametrize(
    "option, said",
    [
        ("", "nothing was kept"),
        ("--resume", "kept 1 finished task"),
        ("--incremental", "kept 1 finished map"),
    ],
)
def test_ctrl_c_says_what_was_kept(desk, option, said):
    desk.ok("seq 2 > in")
    desk.script("m", 'echo >> "$DESK/began"; grep 1 || sleep 100')
    job = desk.start(f"exec mr-master -j 1 -s 1 -m ./m -i in {option}")
    wait_for(lambda: len(lines_of(desk / "began")) == 2)
    job.send_signal(signal.SIGINT)
    [line] = desk.finish(job, 130).stderr.splitlines()
    assert said in line


def test_help_opens_with_examples_and_the_common_options(desk):
    text = desk.ok("mr-master --help").decode()
    assert (
        text.index("mr-master -m")
        < text.index("key<TAB>value")
        < text.index("--mapper")
        < text.index("Faults:")
    )
    assert "x>=" not in text


@pytest.mark.parametrize(
    "typed, completed", [("-r @su", "-r @sum"), ("-c @sum -r @med", "-r @median")]
)
def test_completion_in_a_real_bash(desk, typed, completed):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        ["bash", "--norc", "-i"], env=desk.env, cwd=desk.dir, start_new_session=True, **streams
    ) as bash:
        # Ctrl-A goes to the line's start, so that the completed line is printed and not run.
        setup = 'eval "$(_MR_MASTER_COMPLETE=bash_source mr-master)"'
        os.write(ours, f"{setup}\nmr-master {typed}\t\x01echo > typed \nexit\n".encode())
        while bash.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 4096)
    assert (desk / "typed").read_text().strip().endswith(completed)


def test_the_list_of_jobs_fits_a_terminal(desk):
    desk.ok('for n in $(seq 12); do echo | mr-master -m "cat # $(printf %0100d $n)"; done')
    lines = desk.ok("COLUMNS=80 mr-status").decode().splitlines()
    assert max(map(len, lines)) == 80 and len(lines) == 12 and "2 older" in lines[-1]
    assert (
        len(desk.ok("mr-status").splitlines())
        == len(desk.ok("COLUMNS=80 mr-status --all").splitlines())
        == 13
    )


def test_line_numbers_start_anew_with_each_named_file(desk):
    desk.ok("for n in $(seq 10 49); do seq 3 > in$n; done")
    found = desk.ok("mr-master --with-filename -m 'grep -n 3$' -R 0 -i 'in*'").splitlines()
    assert found == [b"3:in%d\t3" % n for n in range(10, 50)]


def test_what_is_written_beside_a_whole_file_on_a_host_comes_back(desk, apart):
    desk.write("bams/a.bam", "x")
    mapper = """'wc -c < "$MR_INPUT_FILE" > "$MR_INPUT_FILE.bai"'"""
    desk.ok(f"{SSH} --whole-files -R 0 -m {mapper} -i bams -o out hosts.txt")
    assert (desk / "out/_files/bams/a.bam.bai").read_text().strip() == "1"


@pytest.mark.parametrize("option", ["--with-filename", "--pack"])
@pytest.mark.parametrize("mapper", ["grep -F id", "grep -I id", "cat | grep id || true"])
def test_a_binary_file_does_not_hide_the_matches_of_others(desk, option, mapper):
    desk.ok(r"printf 'a\0b\n' > c.log; for name in a b d e; do echo id > $name.log; done")
    desk.ok(r"{ seq 200000; printf '\0\n'; } | gzip > f.log; echo id > g.log")
    assert desk.ok(f"mr-master -j 1 -s 9M {option} -m '{mapper}' -i '*.log'").count(b"id\n") == 5


def test_a_named_binary_file_in_a_pipeline_is_read_as_text(desk):
    desk.ok(r"printf 'a\0b\n' > a.log; echo id > b.log")
    assert desk.ok("mr-pipe --with-filename 'grep id' -i '*.log'") == b"b.log\tid\n"


def test_a_part_may_lack_the_field_of_its_key(desk):
    desk.ok(r"printf 'a\tx\nb\nc\ty\nd\tz\n' | mr-map cat -o run -R 8 -k2,2")
    parts = "for n in $(seq 0 7); do mr-shuffle -m --part $n -k2,2 run || exit; done"
    assert sorted(desk.ok(parts).splitlines()) == [b"a\tx", b"b", b"c\ty", b"d\tz"]


def test_names_before_lines_are_not_counted_as_input(desk):
    desk.ok("for name in a b c d e f; do echo id > $name.log; done")
    desk.ok("mr-master --with-filename -m cat -i '*.log' --report r.json")
    assert desk.report()["counters"]["unixmr"]["map input bytes"] == 18


def test_a_header_that_differs_is_named(desk):
    desk.write("a", "\ufeffid,city\r\n1,Oslo\r\n")
    desk.write("b", "id,city\n2,Lima\n")
    desk.write("c", "city,id\nRome,3\n")
    assert desk.ok("mr-master --keep-header -i a -i b 2>&1 > out") == b""
    assert b"c has another header than a" in desk.ok(
        "mr-master --keep-header -i '[abc]' 2>&1 > out"
    )


@pytest.mark.parametrize("reducers", [0, 1])
def test_the_header_may_come_with_a_later_input(desk, reducers):
    desk.ok("gzip < /dev/null > empty.gz; echo 1 > bare; printf '#id\\n2\\n' > headed")
    job = f"mr-master -R {reducers} --keep-header --header-match '^#'"
    assert desk.ok(f"cat headed | {job} -i empty.gz -i bare -i -") == b"#id\n1\n2\n"
    assert "header first" in desk.fails(f"cat bare | {job} -i - -i headed -o out")


@pytest.mark.parametrize("pack", ["", "--pack"])
def test_the_place_of_a_bad_value_is_that_of_the_line_that_is_quoted(desk, pack):
    for number in range(10, 90):
        desk.write(f"in/{number}", "k\t1\n")
    desk.write("in/10", "k\t1\nz\tlast\n"), desk.write("in/11", "y\tlate\nk\t1\na\tfirst\n")
    message = desk.fails(f"mr-master -j 2 {pack} -m cat -r @sum -i in")
    assert "at in/11:3" in message and "first" in message.splitlines()[0]


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_the_header_of_a_csv_file_may_span_lines(desk, name):
    header = b'id,"price\n(cents)"\n'
    desk.write("in.csv", header + b"2,b\n1,a\n"), desk.ok("gzip -k in.csv")
    for command in ("mr-master --keep-header -i", "mr-shuffle --keep-header"):
        assert desk.ok(f"{command} {name}") == header + b"1,a\n2,b\n"
    for command in ("mr-master --skip-header -R 0 -i", "mr-split --skip-header"):
        assert desk.ok(f"{command} {name}") == b"2,b\n1,a\n"
    assert desk.ok(f"mr-master --header -s 1 -m 'head -n 2' -R 0 -i {name}") == header * 2
