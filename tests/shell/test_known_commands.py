"""Which commands the table takes for treating each line alone."""

import shlex
import shutil
from pathlib import Path

import pytest

from unixmr.shell.filters.known_commands import as_filter
from unixmr.shell.filters.splittability import NotSplittable
from unixmr.shell.sort_probes import PROBES, input_and_output

ADMITTED = r"""
awk '{print $7}'
awk -F: -v min=3 '$2 > min { print $1, $NF }'
awk 'BEGIN { FS = OFS = "\t" } { $1 = ""; print }'
awk '{ for (i = 1; i <= NF; i++) print tolower($i) "\t" 1 }'
awk '{ n = split($4, t, ":"); if (n > 1) print t[2] }'
awk '/a|b/ && !/[[:digit:]]/ { x = $1 / 2; printf "%s %d\n", $2, x }'
awk 'match($0, /a+/) { print substr($0, RSTART, RLENGTH) }'
awk '{ if ($1 > 2) print ($1 > 5); else next } # NR'
awk 'length > 3'
sed 's/ .*//'
sed 'h;s/a/b/;G'
perl -lane 'print $F[8] if $F[9] > 500'
perl -pe 's/(a+)b/$1/g'
perl -ne 'print "$1\n" if /a(.)/'
fold -sw 20
cat -A
sed -E -e 's|[^a]+|/|2g; /x/I!d' -e y/ab/ba/
sed -n '/a/{s/a/b/;p}'
grep -iw -e a -e b --color=never
cut -d, -f2- --complement
tr -d 0-9
tr -cs '[:alpha:]' '[\n*]'
jq -r --arg n 1 '.input | select(.now == $n)'
"""
REFUSED = r"""
awk 'NR > 1'
awk '!seen[$1]++'
awk '{ s += $1; print s }'
awk '{ print last; last = $1 }'
awk '{ x = x $1; print x }'
awk '$1 { x = $1 } { print x }'
awk '{ if ($1) x = $1; print x }'
awk '{ if ($1) { x = $1 }; print x }'
awk '{ if ($1) print; else x = 1; print x }'
awk '{ $1 && x = 1; print x }'
awk '{ $1 && split($1, a); print a[1] }'
awk '{ if ($1) for (i = 1; i < 3; i++) $2 = 1; print i }'
awk '{ for (i = 1; i < NF; j = i++) print; print j }'
awk '$1 && match($0, /a/) { print } { print RSTART }'
awk -v n=0 '{ print n++ }'
awk -v n=0 '{ print ++n }'
awk -v s=a '{ sub(/a/, "aa", s); print s }'
awk 'BEGIN { n = 1 } { n *= 2; print n }'
awk 'BEGIN { n = 2 } { n **= 2; print n }'
awk '{ FS = ":"; print $1 }'
awk 'BEGIN { print "head" } 1'
awk 'BEGIN { ORS = " " } 1'
awk -v RS= 1
awk 'END { print }'
awk '/a/, /b/'
awk '{ printf "%s ", $1 }'
awk '{ printf "%s\\n", $1 }'
awk '{ print > $1 }'
awk '{ print | "sort" }'
awk '{ getline; print }'
awk '/x/ { exit } 1'
awk '{ print rand() }'
sed 1d
sed '$d'
sed '/a/,/b/d'
sed 'N;s/\n/ /'
sed '/a/q'
sed 's/a/b/w out'
sed 's/a/b/e'
sed 'x;h'
perl -ne 'print if $. > 1'
perl -ne 'print unless $seen{$_}++'
perl -ne '/(a)/; print $1'
perl -ne 'print if /a/ .. /b/'
perl -pe 's/a/`date`/e'
perl -lne 'print "@{[ $n++ ]}"'
perl -00 -pe 1
perl -pi -e 1
perl -pe chomp
sed =
sed -i s/a/b/
sed -z s/a/b/
grep -n a
grep -e --color -n
sort --version
grep -m1 a
grep -A1 a
grep -2 a
grep -q a
cut -z -f1
cat -n
tr '\n' ' '
tr -d '\n'
tr -cd a-z
tr -s '[:space:]' ' '
jq -s length
jq -n inputs
jq -c '[., input]'
jq -j .a
"""


@pytest.mark.parametrize("line", ADMITTED.strip().splitlines())
def test_admitted(line):
    program, *words = shlex.split(line)
    assert not as_filter(program, words).files


@pytest.mark.parametrize(
    "line", [*REFUSED.strip().splitlines(), "awk '{ if ($1)\nx = 1\nprint x }'"]
)
def test_refused(line):
    program, *words = shlex.split(line)
    with pytest.raises(NotSplittable):
        as_filter(program, words)


@pytest.mark.parametrize("option", PROBES)
def test_both_sorts_pass_each_probe(desk, option):
    given, expected = input_and_output(option)
    desk.write("in", given)
    assert desk.ok(f"mr-shuffle {option} < in") == expected
    if b" 9.1\n" in desk.ok("sort --version"):
        assert desk.ok(f"LC_ALL=C sort {option} in") == expected


@pytest.mark.skipif(not shutil.which("busybox"), reason="needs busybox")
def test_a_sort_that_fails_a_probe_is_left_to_itself(desk):
    (desk / "tools").mkdir()
    (desk / "tools/sort").symlink_to(shutil.which("busybox"))
    desk.env["PATH"] = f"{desk / 'tools'}:{desk.env['PATH']}"
    desk.write("in", input_and_output("-V")[0])
    desk.same("mr-pipe -j 2 'sort -V' < in", "sort -V < in")
    assert b"otherwise than ours" in desk.ok("mr-pipe --explain 'sort -V' 2>&1")


@pytest.mark.parametrize("line", ["rev", "grep -e --color", "grep -c -v ''", "sort --version"])
def test_odd_uses_of_known_commands(desk, line):
    desk.write("in", b"ab --color\n" * 500 + (b"a\0b\n" if line == "rev" else b"") + b"cd\n" * 500)
    desk.same(f'mr-pipe -s 1K "{line}" < in; echo $?', f"{line} < in; echo $?")


def test_jq_with_a_library_in_the_home_folder(desk):
    (Path(desk.env["HOME"]) / ".jq").write_text("def next: input;")
    desk.same("seq 3000 | mr-pipe -s 1001 \"jq -c '[., next]'\"", "seq 3000 | jq -c '[., next]'")


def test_explain_advises_spreading_only_for_unknown_commands(desk):
    assert b"mr-map -j auto" in desk.ok("mr-pipe --explain 'ruby -pe 1' 2>&1")
    for line in ("awk '!seen[\\$1]++'", "sed 1d", "grep -A 1 a", "cat -n"):
        assert b"mr-map -j auto" not in desk.ok(f'mr-pipe --explain "{line}" 2>&1')


def test_the_name_of_the_input_is_true_or_unset(desk):
    desk.ok("seq 3 > in")
    desk.script("m", 'cat > /dev/null; echo "${MR_INPUT_FILE-unset}"')
    assert set(desk.ok("mr-pipe -j 2 'cat in | mr-map -j auto ./m'").split()) == {b"unset"}


def test_a_key_that_ends_before_it_starts_is_empty(desk):
    desk.write("in", "b\ty\na\tz\nc\tx\n")
    for options in ("-k2.2,1.2", "-s -k2.2,1.2", "-s -k2,1"):
        desk.same(f"mr-shuffle {options} < in", f"sort -t $'\\t' {options} in")
