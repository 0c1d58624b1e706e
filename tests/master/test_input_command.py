"""--input-command: what a command prints on each host is the input."""

import re

import pytest
from harness import lines_of

FLEET = "-F ssh_config -H 'h[1-3]'"


@pytest.mark.parametrize("line", [
    "sed 1,2d | grep -e ^h -e ^77",
    "paste - - - - - | cksum",
    "awk '!seen[$1 % 1000]++' | cksum",
    "awk '{ s[length($1)] += $1 / 2 } END { for (k in s) print k, s[k] }'",
])  # fmt: skip
def test_a_command_on_each_host_is_the_input(desk, cluster, line):
    desk.env |= {"LINE": line, "CMD": "echo $MR_HOST; seq 30001"}
    desk.same(
        f'mr-pipe {FLEET} -j 2 -s 50K --input-command "$CMD" "$LINE"',
        'for MR_HOST in h1 h2 h3; do eval "$CMD"; done | bash -c "$LINE"',
    )


def test_its_output_is_spread_over_the_slots_and_never_all_stored(desk):
    desk.script(
        "m",
        'echo $MR_SLOT $(find ${TMPDIR%/*/*} -type f -size +90k | wc -l) >> "$DESK/seen"; wc -l',
    )
    said = desk.ok("mr-master -j 2 -s 100K --input-command 'seq 500000' -m ./m -R 0")
    assert sum(map(int, said.split())) == 500_000
    slots, stored = zip(*map(str.split, lines_of(desk / "seen")), strict=True)
    assert set(slots) == {"0", "1"} and len(slots) > 30 and 0 < max(map(int, stored)) < 9


def test_a_mapper_that_remembers_gets_all_of_the_output(desk):
    desk.script("m", "perl -ne 'print if $. == 1'")
    done = desk.run("mr-master --input-command 'seq 900000' -m ./m")
    assert done.stdout == b"1\n" and "mapped whole" in done.stderr


def test_a_command_that_fails_is_a_failed_input(desk, cluster):
    job = f"mr-pipe {FLEET} --tag --input-command 'echo a; [ $MR_HOST != h2 ] || ! echo denied >&2' cat"
    message = desk.fails(f"{job} -o out")
    assert "h2" in message and "denied" in message and not (desk / "out").exists()
    done = desk.run(f"{job} --allow-missing 1", 3)
    assert done.stdout == b"h1\ta\nh3\ta\n" and "denied" in done.stderr


def test_two_runs_of_a_command_are_never_mixed(desk):
    desk.script("m", "[ $MR_TASK.$MR_ATTEMPT != map-00000.3.1 ] && cat")
    said = desk.ok("mr-master -s 10K --input-command 'yes $$ | head -n 20000' -m ./m -r @count")
    assert re.fullmatch(rb"\d+\t20000\n", said)


def test_a_command_may_print_an_archive_and_have_an_ok_status(desk):
    assert (
        desk.ok("mr-pipe --ok-status 4 --input-command 'seq 70 | gzip; exit 4' 'wc -l'") == b"70\n"
    )


def test_each_of_too_many_failed_inputs_is_named_with_its_cause(desk, cluster):
    message = desk.fails(
        f"mr-pipe {FLEET} --allow-missing 1 --input-command '[ $MR_HOST = h2 ] || exit 5' cat"
    )
    assert message.count("status 5") == 2 and "--allow-missing 2" in message
