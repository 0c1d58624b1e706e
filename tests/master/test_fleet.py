"""Commands as input, hosts that are not well, and slow mappers."""

import os
import re
import socket

import pytest
from harness import files_in, lines_of, wait_for

from unixmr.journal import journal
from unixmr.plan.sizing import size_for_a_slow_mapper
from unixmr.runtime.task_result import TrialResult
from unixmr.transports.hosts import lines_of_lists, parse_hosts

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


def test_a_damaged_file_leaves_its_whole_host_out(desk, cluster):
    for host in cluster:
        desk.ok(f"cd {host.home}; echo {host.name} > log.1; seq 50000 | gzip > log.2.gz")
    os.truncate(cluster[0].home / "log.2.gz", 9000)
    job = f"mr-pipe {FLEET} -i '*:log.*' 'grep -e ^h -e ^777$'"
    assert "--allow-missing" in desk.fails(job)
    done = desk.run(f"{job} --allow-missing 1", 3)
    assert done.stdout == b"h2\n777\nh3\n777\n" and "h1: h1:log.2.gz is a damaged" in done.stderr


@pytest.mark.parametrize("returns", [True, False])
def test_others_start_while_a_host_is_silent(desk, cluster, returns):
    for host in cluster:
        desk.ok(f"cd {host.home}; seq 3 | sed s/^/{host.name}/ | split -l 2 - log.")
    desk.script("m", 'echo $MR_HOST >> "$DESK/ran"; cat')
    wait = f"until [ -e {desk.dir}/go ]; do sleep 0.02; done; {':' if returns else 'exit 255'}"
    desk.script("rsh", f'[ $1 != h2 ] || {{ {wait}; }}; exec ssh -F {desk.dir}/ssh_config "$@"')
    job = desk.start(
        "mr-pipe --rsh './rsh {host}' -H 'h1 h2 h3' --allow-missing 1 -i '*:log.*' 'mr-map -j auto ./m'"
    )
    wait_for(lambda: {"h1", "h3"} <= set(lines_of(desk / "ran")))
    desk.go()
    hosts = ["h1", "h2", "h3"] if returns else ["h1", "h3"]
    assert desk.finish(job, 0 if returns else 3).stdout.decode().split() == [
        h + n for h in hosts for n in "123"
    ]


def test_connect_timeout_covers_a_host_that_never_greets(desk):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        desk.ok("ssh-keygen -q -t ed25519 -N '' -f key; echo \"frozen $(cat key.pub)\" > known")
        settings = f"Port {silent.getsockname()[1]}\nHostKeyAlias frozen\nConnectTimeout 1\n"
        desk.write(
            "config",
            f"{settings}IdentityFile {desk / 'key'}\nUserKnownHostsFile {desk / 'known'}\n",
        )
        done = desk.run(
            "mr-pipe -F config -H ':,127.0.0.1' --allow-missing 1 --input-command 'echo a' cat", 3
        )
    assert done.stdout == b"a\n" and "within 1 s" in done.stderr


def test_a_failed_job_says_what_it_has_left_and_clearing_spares_kept_maps(desk, cluster):
    desk.ok("seq 1000 > in")
    message = desk.fails(f"mr-master {FLEET} --incremental --attempts 1 -i in -m rev -r false")
    [(name, command)] = re.findall(
        r"left on (h\d): finished maps.*: (mr-status --clear \S+)", message
    )
    host = next(own for own in cluster if own.name == name)
    assert host.kept()
    desk.ok(command)
    assert not host.kept() and files_in(host.home / ".cache/unixmr/kept")


@pytest.mark.parametrize("text", ["a b,c", "  a\n    b\r\n  c # db\n", "a, b\nc slots=2"])
def test_a_list_of_hosts_may_have_blanks_and_lines(text):
    assert [spec.name for spec in parse_hosts(lines_of_lists([text]), "-H")] == ["a", "b", "c"]


def test_nice_uses_the_idle_class(desk):
    assert desk.ok("echo | mr-master --nice -m ionice") == b"idle\n"


def test_other_jobs_do_not_push_a_recurring_one_out_of_the_history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "isatty", lambda _: False)
    for key in ["nightly"] * 8 + [f"once{n}" for n in range(150)]:
        (own := journal.Journal(key)).close([own.entry])
        for entry in journal.surplus():
            entry.forget()
    keys = [entry.key for entry in journal.entries()]
    assert keys == ["nightly"] * 5 + [f"once{n}" for n in range(55, 150)]


def test_tasks_that_run_together_have_different_slots(desk):
    desk.script(
        "m",
        'mkdir "$DESK/gpu$MR_SLOT" && echo $MR_SLOT && cat > /dev/null && rmdir "$DESK/gpu$MR_SLOT"',
    )
    slots = desk.ok("seq 30 | mr-master -j 3 -s 2 --attempts 1 -m ./m -r uniq").split()
    assert b"0" in slots and set(slots) <= {b"0", b"1", b"2"}


def test_a_slow_mapper_gets_every_slot_and_few_starts(desk):
    desk.ok("seq 100000 > in")
    desk.script("m", "sleep 1; cat")
    desk.same("mr-master -j 4 -m ./m -R 0 -i in --report r.json", "cat in")
    assert len(desk.report()["tasks"]) % 4 == 0
    quick_start, slow_start = TrialResult("same", 0.1, 1e-4), TrialResult("same", 60, 1e-4)
    assert [size_for_a_slow_mapper(8_000_000, 4, own) for own in (quick_start, slow_start)] == [
        500_000,
        2_000_000,
    ]


def test_a_command_may_print_an_archive_and_have_an_ok_status(desk):
    assert (
        desk.ok("mr-pipe --ok-status 4 --input-command 'seq 70 | gzip; exit 4' 'wc -l'") == b"70\n"
    )


def test_each_of_too_many_failed_inputs_is_named_with_its_cause(desk, cluster):
    message = desk.fails(
        f"mr-pipe {FLEET} --allow-missing 1 --input-command '[ $MR_HOST = h2 ] || exit 5' cat"
    )
    assert message.count("status 5") == 2 and "--allow-missing 2" in message
