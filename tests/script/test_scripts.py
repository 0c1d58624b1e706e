"""mr-pipe -f: what is spread, logins, reports, signals, faults and options."""

import os
import signal

import pytest
from harness import files_in, is_alive, lines_of, wait_for

RUN = "mr-pipe -s 50K -f s.sh"
ON_HOSTS = f"{RUN} -F ssh_config hosts.txt"


@pytest.fixture(autouse=True)
def log(desk):
    return desk.text("log", 5000)


def spread_lines(desk):
    return [item["line"] for item in desk.report()["pipelines"]]


def test_large_pipelines_are_spread_wherever_they_stand(desk):
    desk.write("s.sh", """\
cut -c1 log | sort -u
f() { cut -c"$1" log | sort | uniq -c; }
for n in 2 3; do f $n; done
echo "$(grep -c zz log)"
perl -e 'print while <>' log | sort | cksum
echo a | sort; sort s.sh | cksum
""")  # fmt: skip
    desk.same(f"{RUN} --report r.json", "bash s.sh")
    assert spread_lines(desk) == [1, 2, 2, 4, 5]
    assert desk.ok("mr-status | grep -c s.sh") == b"1\n"
    assert b'cut -c"$1" log | sort | uniq -c' in desk.ok("mr-status last")


def test_hosts_get_one_login_and_only_when_it_is_needed(desk, cluster):
    desk.write(
        "s.sh", 'for n in 1 2; do cut -c$n "$1" | sort -u > $n & done; wait; sort 1 2 "$1" | cksum'
    )
    desk.same(f"{ON_HOSTS} -- s.sh", "bash s.sh s.sh")
    assert [host.logins for host in cluster] == [0, 0, 0]
    desk.same(f"{ON_HOSTS} --report r.json -- log", "bash s.sh log")
    assert {host.logins for host in cluster} <= {0, 1} and len(spread_lines(desk)) == 3
    assert (
        desk.report()["counters"]["unixmr"]["map input bytes"] > 3 * (desk / "log").stat().st_size
    )
    wait_for(lambda: not any(host.processes() or host.kept() for host in cluster))


def test_a_host_that_dies_between_pipelines_costs_only_time(desk, cluster):
    desk.write(
        "s.sh",
        "sort log | cksum; : > began; until [ -e go ]; do sleep 0.02; done; sort -r log | cksum",
    )
    job = desk.start(ON_HOSTS)
    wait_for((desk / "began").exists)
    cluster[0].crash(), desk.go()
    assert desk.finish(job).stdout == desk.ok("bash s.sh")


@pytest.mark.parametrize("line", [
    "sort log | cksum > sum || echo ignored",
    "x=$(sort log | cksum); echo $x > sum",
    "trap '' TERM; (sort log | tee /dev/null | cksum > sum) & wait",
])  # fmt: skip
def test_no_host_left_ends_the_script(desk, cluster, line):
    for host in cluster:
        host.up = False
    desk.write("s.sh", f"set -eu; trap 'echo tidied $? $#' EXIT\n{line}\necho went on\n")
    done = desk.run(f"{ON_HOSTS} --host-timeout 5", 1)
    assert (
        done.stdout == b"tidied 1 0\n" and "s.sh was ended" in done.stderr and "h1" in done.stderr
    )
    assert not lines_of(desk / "sum") and not files_in(desk.scratch)


@pytest.mark.parametrize("kill", [os.killpg, os.kill], ids=["terminal", "master"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_all_of_it(desk, kill, number):
    desk.write("s.sh", """\
trap 'echo tidied' EXIT
sleep 500 & echo $! > pid
{ cat log; sleep 500; } | sort | cksum > sum
echo went on
""")  # fmt: skip
    job = desk.start(f"exec {RUN}")
    wait_for(lambda: desk.last_job()["tasks"])
    kill(job.pid, number)
    assert desk.finish(job, 128 + number).stdout == b"tidied\n"
    assert not is_alive(int((desk / "pid").read_text()))
    assert desk.last_job()["status"] == "interrupted" and not files_in(desk.scratch)


@pytest.mark.parametrize("script", [
    "awk '{ print } NR == 4000 { exit 3 }' log | cksum; echo ${PIPESTATUS[*]}",
    "(seq 90000; echo '{'; seq 5) > j; jq -c . j | wc -l; echo ${PIPESTATUS[*]}",
    "(seq 90000; echo '{'; seq 5) > j; jq -c . j; echo $?",
    "(seq 90000; echo '{'; seq 5) | jq -c . | sort; echo ${PIPESTATUS[*]}",
    "grep absent log | sort | grep -c .; echo ${PIPESTATUS[*]}; grep zz log | grep -v z; echo $?",
    "seq 400000 > n; set -o pipefail; sort n | head -n 1; echo $?",
    "sort log > /no/such/folder; echo $?; sort log | uniq > /dev/full; echo $?",
    "cut -c1-9 log | sort > log.new && mv log.new copy; sort -o copy copy; cksum copy",
    "cp log a; sort a > a; wc -c a; cp log a; sort a >> a; cksum a",
    "{ sort | cksum; cat; } < log; { grep -q zz; sort | cksum; } < log",
    "mkdir -p bin; echo 'echo mine' > bin/sort; chmod +x bin/sort; PATH=bin:$PATH; cut -c1 log | sort",
    "f() { sort log | cksum; }; export -f f; bash -c f; declare -f f",
    "trap 'echo $BASH_COMMAND' DEBUG; sort log | cksum",
    "false; sort log | cksum; false; echo $? $(sort log | cksum) $?; echo a b; wc -l log; echo $_",
    "echo 'sort log | cksum'; : sort log; echo \"a\nsort log | cksum\"",
    "cat log | sort | sed -n 1p\nLC_ALL=C cut -c1 < $0 \\\n | awk '{ print }' && echo and",
    "(cat log; : > fed; yes) | cut -c1 | sort & until [ -e fed ]; do :; done; kill $!; wait $!; echo $?",
    "sort log | cksum\nif then\n",
    "gzip < log | head -c 60000 > cut.gz; zcat cut.gz | wc -l; echo ${PIPESTATUS[*]}; zcat cut.gz | cut -c1",
    "grep -c z log 2>&-; sort log >&-; echo $?; sort log <&- | cksum; exec 2>&-; sort log | uniq | cksum",
    "cp log a; grep z a >> a; echo $?; grep -h z log a > a; echo $?; cksum a",
    r"(cat log; printf '\0\n'; cat log) > b; grep zzz b | wc; grep -a zzz b | cksum; tr a '\0' < log | grep z",
    r"export LC_ALL=C.UTF-8; (cat log; printf 'zzz\377\n'; cat log) > b; grep zzz b | sort | cksum",
    "read() { echo mine; }; printf() { echo mine; }; sort log | cksum",
    "mkdir d; cd d; exec 5< ../log; rmdir ../d; sort <&5 | cksum",
    "for n in 1 2 3; do sort log | uniq | cksum & done",
    "exec 3< log; sort <&3 | cksum; wc -l <&3; sort log 2>&1 >&2 | cksum",
])  # fmt: skip
def test_output_and_statuses_are_those_of_bash(desk, script):
    desk.write("s.sh", f"{script}\n:\n")
    then = "2> /dev/null | cat; echo $?"  # cat waits for the jobs that a script leaves running.
    desk.same(f"{RUN} {then}", f"bash s.sh {then}")


def test_a_script_as_windows_saves_it_works(desk):
    desk.write("s.sh", b"\xef\xbb\xbf#!/bin/bash\r\nn=1\r\ncut -c$n log |\r\n sort -u\r\n")
    desk.same(RUN, "cut -c1 log | sort -u")


def test_inputs_become_its_stdin(desk, cluster):
    desk.write("s.sh", 'read -r first; echo "$first"; sort | cksum')
    desk.ok("gzip -k log")
    desk.same(f"{RUN} -i log", "bash s.sh < log")
    desk.same(f"{RUN} -i log -i log.gz", "cat log log | bash s.sh")
    desk.same(
        f"{ON_HOSTS} --input-command 'seq 30000'", "for n in 1 2 3; do seq 30000; done | bash s.sh"
    )
    os.truncate(desk / "log.gz", 9000)
    done = desk.run(f"{RUN} -i log -i log.gz", 1)
    assert "log.gz" in done.stderr and done.stdout.count(b"\n") <= 1


def test_one_pipeline_takes_every_option(desk):
    desk.write("s.sh", '#!/bin/bash\n# Counts.\ncut -d" " -f"$1" |\n  sort | uniq -c\n')
    desk.same(f"{RUN} -i log -o out -- 2 && cat out/part-*", "bash s.sh 2 < log")
    desk.write("s.sh", "sort | sh -c 'cat; exit 4' | uniq\n")
    desk.run(f"{RUN} -i log -o failed", 1)
    assert not (desk / "failed").exists()


@pytest.mark.parametrize("words, told", [
    ("-f s.sh -o out", "--output needs a script that is one pipeline"),
    ("-f s.sh --resume", "--resume"),
    ("-f s.sh hosts.txt extra", "follow a --"),
    ("-f s.sh log", "follow a --"),
    ("-f absent.sh", "absent.sh"),
    ("", "-f"),
])  # fmt: skip
def test_misuse_is_refused_by_name(desk, words, told):
    desk.write("s.sh", "echo a > ran; sort log")
    assert told in desk.refuses(f"mr-pipe {words}") and not (desk / "ran").exists()


def test_explain_lists_pipelines_and_offers_a_command_for_a_loop(desk):
    desk.write("s.sh", """\
mkdir -p out
cut -c1 log | ./mine | sort -u
for f in in/*; do
    zcat "$f" | grep -n zz > "out/$(basename "$f")"
done
""")  # fmt: skip
    said = desk.ok("mr-pipe --explain -f s.sh").decode()
    assert "line 2: cut -c1 log | ./mine | sort -u" in said and "line 3: a loop over files" in said
    assert "mr-pipe --each-file -i 'in/*' --same-names -o out 'grep -n zz'" in said
    assert not (desk / "out").exists()


def test_a_script_may_come_from_stdin_or_a_pipe(desk):
    desk.write("s.sh", "echo $1; awk '{ print $1 }' log | sort -u")
    desk.same(
        "mr-pipe -s 50K -f - -- a < s.sh; mr-pipe -f <(echo 'echo b; :')", "bash s.sh a; echo b"
    )
