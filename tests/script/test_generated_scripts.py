"""Scripts that are built from bash's constructs print, write and exit as they do under bash."""

import random
import shutil

import pytest
from harness import assert_same, files_in

SOURCES = [
    "cat log |", "cut -d' ' -f\"$n\" log |", "grep \"$word\" \"$file\" |", "grep absent log |",
    "awk -v n=$n '{ print $n }' log |", "< log tr a-f A-F |", "zcat log.gz |", "cat log absent 2> /dev/null |",
    "sed 1d ./l?g |\n", "mine < log |", "cat small |", "cut -c1-$((n + 2)) \"${files[@]}\" | # | a comment\n",
    "awk '{ print } NR == 2000 { exit 3 }' log |", "LC_ALL=C cut -f1 -d ' ' < $file \\\n |",
]  # fmt: skip
ENDS = [
    "sort | uniq -c | sort -rn | sed -n 1,3p", "sort -u | cksum", "wc -l", "sort | mine | sort -r | cksum",
    "grep -c zz", "sort | grep -v . ", "awk '!s[$1]++' | cksum", "awk 'END { exit 2 }'",
    "awk '{ s += length($1) } END { print s }'", "sort -k\"$n\" | tail -n 2", "sort | uniq | tee kept | wc",
    "sort -u | while read -r a b; do n=$a; done",
]  # fmt: skip
SHAPES = [
    "{p}", '{p}; echo "$? ${{PIPESTATUS[*]}}"', 'x=$({p}\n); echo "$x"', 'echo "it is $({p}\n)"', "! {p}",
    "if {p}; then echo yes; else echo no $?; fi", "{p} && echo and || echo or", "false || {p}",
    "for n in 1 3; do {p}; done", "f() {{ local n=2; {p}; }}; f; f | cksum", "( cd sub; {p} )",
    "{{ {p}; }} > out$n", "{p} >> appended", "{p} > late & wait $!; echo $?; cat late", "echo `{p}\n`",
    "case $n in [1-9]) {p};; esac", "cat <<'END'\n{p}\nEND", "cat <({p}\n)", "while {p}; do break; done",
    "{{ read -r a; echo $a; cut -c2 | sort -u; cat; }} < log", "read -r a; echo $a", "sort -u | cksum",
    "(exit 5) || echo $? $(wc -l < log)", "echo $LINENO $0 $# \"$@\" ${{BASH_SOURCE[0]}}",
    "set -e", "set +e", "set -o pipefail", "set -u", "IFS=:", "word=z; n=3", "shift || :", "set -f",
    "trap 'echo left with $?' EXIT", "trap 'echo failed with $?' ERR", "shopt -s lastpipe",
    "uniq() {{ command uniq -d; }}", "export LC_ALL=C", "umask 077", "exec 2> /dev/null",
]  # fmt: skip
START = "n=1 word=a file=log files=(log small)\nmine() { rev; }\n"


def script_for(seed):
    rng = random.Random(seed)
    pipelines = (f"{rng.choice(SOURCES)} {rng.choice(ENDS)}" for _ in range(9))
    return START + "".join(rng.choice(SHAPES).format(p=item) + "\n" for item in pipelines)


def outcome(desk, runner):
    shutil.rmtree(desk / "here", ignore_errors=True)
    shutil.copytree(desk / "data", desk / "here")
    printed = desk.ok(f"cd here; {runner} one 'two 2' < log; echo $?")
    return printed, {
        path: (path.read_bytes(), path.stat().st_mode) for path in files_in(desk / "here")
    }


@pytest.mark.parametrize("seed", range(8))
def test_it_does_what_bash_does(desk, seed):
    desk.text("data/log", 3000), desk.text("data/small", 5)
    desk.ok("cd data; gzip -k log; mkdir sub; cp log* small sub; sed -i 1,9d sub/log")
    print(desk.write("s.sh", script_for(seed)).read_text())
    printed, files = outcome(desk, "mr-pipe -j 2 -s 30K -f ../s.sh --")
    expected, expected_files = outcome(desk, "bash ../s.sh")
    assert_same(printed, expected)
    assert files == expected_files
    assert not files_in(desk.scratch)
