"""Hosts' own files, holders of the master's, shared output, and data sets."""

import json
import os
import shutil

import pytest
from harness import COUNT, assert_same, lines_of, wait_for
from sshd import SSH

from unixmr.inputs.discovery import find
from unixmr.inputs.stamps import stamp_of
from unixmr.master.holders import find_holders, shares_folder
from unixmr.worker import survey

SPLIT = "mr-split -F ssh_config"


@pytest.fixture
def logs(cluster):
    for host in cluster:
        (host.home / "a.log").write_text(f"{host.name}\n" * 3)


def test_each_host_maps_its_own_files(desk, cluster, logs):
    (cluster[2].home / "a.log").unlink()
    done = desk.run(f"{SSH} -s 3 -m 'sed s/^/$MR_HOST/' -r 'uniq -c' -i 'H*:~/*.log' hosts.txt")
    assert done.stdout.split() == [b"3", b"h1h1", b"3", b"h2h2"]
    assert "matches no file on h3" in done.stderr
    assert "on any host" in desk.fails(f"{SSH} -m cat -i '*:absent' hosts.txt")
    assert "matches no host" in desk.refuses(f"{SSH} -m cat -i 'web*:a.log' hosts.txt")


def test_an_unreadable_own_file_is_named(desk, cluster, logs):
    os.symlink("absent", cluster[1].home / "b.log")
    assert "h2: b.log" in desk.fails(f"{SSH} -m cat -i '*:*.log' hosts.txt")


def test_a_host_under_two_names_is_read_once(desk, cluster, logs):
    desk.write("hosts.txt", f"h1\n127.0.0.1:{cluster[0].port}\n")
    assert desk.ok(f"{SSH} -m cat -i '*:a.log' hosts.txt") == b"h1\n" * 3


def test_reduce_no_keeps_a_host_to_its_own_files(desk, logs):
    desk.write("hosts.txt", "h[1-2] reduce=no\nh3\n")
    desk.ok("seq 9 > in")
    line = f"{SSH} -s 2 -R 3 -m 'sed s/$/-$MR_HOST/' -r 'sed s/$/-$MR_HOST/' -i in -i h1:a.log hosts.txt"
    assert desk.ok(line).decode().split() == [f"{n}-h3-h3" for n in range(1, 10)] + ["h1-h1-h3"] * 3


def test_a_host_that_is_down_is_never_silently_left_out(desk, cluster, logs):
    cluster[1].authorized.write_text("")
    assert "--allow-missing 1" in desk.fails(f"{SSH} -m cat -i '*:a.log' hosts.txt")
    done = desk.run(
        f"{SSH} -q -m cat -r @uniq -i '*:a.log' --allow-missing 1 -o out hosts.txt", status=3
    )
    assert "h2" in done.stderr and lines_of(desk / "out/_MISSING") == ["h2"]
    assert desk.ok("mr-split 'out/*'") == b"h1\nh3\n"


def test_a_host_lost_midway_is_left_out_whole(desk, cluster, logs):
    desk.script(
        "m",
        'if [ $MR_HOST = h2 ] && ! mkdir "$DESK/first"; then touch "$DESK/stuck"; sleep 600; fi; cat',
    )
    job = desk.start(
        f"{SSH} -R 0 -s 3 --host-timeout 5 -m ./m -i '*:a.log' --allow-missing 1 -o out hosts.txt"
    )
    wait_for((desk / "stuck").exists)
    cluster[1].crash()
    desk.finish(job, status=3)
    assert desk.ok("cat out/part-*") == b"h1\n" * 3 + b"h3\n" * 3


class Elsewhere:
    """A host that has the master's paths under another folder. Loopback hosts share all files."""

    def __init__(self, root):
        self.name, self.root = root.name, root

    def ask(self, what, seconds, files=(), path=""):
        if what == "sign":
            return survey.sign_beside(f"{self.root}{path}")
        found = getattr(survey, what)([(f"{self.root}{path}", *rest) for path, *rest in files])
        return {path.removeprefix(str(self.root)): answer for path, answer in found.items()}


def test_only_a_proven_copy_makes_a_holder(desk):
    original = desk.records("in")
    hosts = {name: Elsewhere(desk.root / name) for name in ("exact", "touched", "forged", "empty")}
    for name in ("exact", "touched", "forged"):
        copy = hosts[name].root / original.relative_to("/")
        copy.parent.mkdir(parents=True)
        (shutil.copy2 if name == "exact" else shutil.copy)(original, copy)
    with open(copy, "r+b") as forged:
        forged.seek(10_000)
        forged.write(b"#")
    assert stamp_of(copy).samples == stamp_of(original).samples
    assert set(find_holders(find(str(original)), list(hosts.values()))[str(original)]) == {
        "exact",
        "touched",
    }


def test_a_folder_is_shared_only_if_both_ends_see_each_others_writes(desk):
    (desk.root / "other" / desk.dir.relative_to("/")).mkdir(parents=True)
    assert not shares_folder(Elsewhere(desk.root / "other"), str(desk.dir))
    (desk.root / "same").symlink_to("/")
    assert shares_folder(Elsewhere(desk.root / "same"), str(desk.dir))


def test_shared_input_and_output_never_pass_the_master(desk, cluster):
    desk.records("in")
    desk.write("hosts.txt", "h1\n")
    desk.ok(f"{SSH} --no-listen -m cat -s 500K -i in -o out --report r.json hosts.txt")
    counters = desk.report()["counters"]["unixmr"]
    assert counters["local maps"] == counters["map tasks"] and not desk.report()["relayed"]
    desk.same("cat out/part-*", "sort in")


def test_a_data_set_outlives_all_but_one_copy(desk, cluster):
    expected = desk.text("in").read_bytes()
    desk.ok(f"{SPLIT} -s 99K --scatter hosts.txt -o set in")
    assert sorted(os.listdir(desk / "set")) == ["_MANIFEST", "_SUCCESS"]
    cluster[0].authorized.write_text("")
    for path in cluster[1].stored():
        path.write_bytes(b"#" + path.read_bytes()[1:])
    assert_same(desk.ok(f"{SPLIT} set"), expected)
    assert_same(desk.ok(f"{SSH} {COUNT} -i set hosts.txt"), desk.word_count("in"))
    assert_same(desk.ok(f"{SSH} {COUNT} -i set"), desk.word_count("in"))
    cluster[2].stored()[0].unlink()
    assert "no good copy of set/part-" in desk.fails(f"{SSH} {COUNT} -i set hosts.txt")


def test_one_job_feeds_the_next_and_no_copy_strays(desk, cluster):
    desk.records("in")
    for _ in range(2):
        desk.ok(f"{SSH} -m cat -R 3 -i in -o set --replicas 2 --overwrite hosts.txt")
    assert sum(path.stat().st_size for host in cluster for path in host.stored()) == 2 * 2_000_000
    desk.fails(
        f"{SSH} -m cat -R 3 -r 'cat; [ $MR_PARTITION != 2 ]' -i in -o bad --replicas 2 hosts.txt"
    )
    desk.write("moved.txt", f"h[1-3] store={desk.root}/elsewhere\n")
    desk.same(f"{SSH} -R 0 -m cat -i set moved.txt", "sort in")
    desk.ok(f"{SPLIT} --remove set")
    assert not (desk / "set").exists() and not any(host.stored() for host in cluster)


def test_copies_lost_with_a_host_are_made_again(desk, cluster):
    desk.ok("seq 1000 > in")
    desk.script("r", '[ $MR_PARTITION != 2 ] || until [ -e "$DESK/go" ]; do sleep 0.02; done; cat')
    job = desk.start(
        f"{SSH} -m cat -r ./r -R 3 -i in -o set --replicas 2 --no-backup-tasks hosts.txt"
    )
    wait_for(lambda: len(desk.completed("reduce")) == 2)
    lost = next(host for host in cluster if host.stored())
    lost.crash()
    desk.go()
    desk.finish(job)
    splits = json.loads((desk / "set/_MANIFEST").read_text())["splits"]
    assert all(len(set(split["hosts"]) - {lost.name}) == 2 for split in splits)
    desk.same(f"{SPLIT} set", "sort in")


def test_a_data_set_remembers_its_headers(desk, cluster):
    desk.write("a", "id\n1\n2\n"), desk.write("b", "id\n3\n")
    desk.ok(f"{SPLIT} --header -s 1 --scatter hosts.txt --replicas 1 -o set a b")
    assert desk.ok(f"{SPLIT} set") == b"id\n1\n2\nid\n3\n"
    assert desk.ok("mr-map -F ssh_config -j 2 --skip-header -i set cat") == b"1\n2\n3\n"
    assert (
        desk.ok(f"{SSH} -R 0 --header -m 'paste -s -' -i set hosts.txt") == b"id\t1\nid\t2\nid\t3\n"
    )
    assert "not cut with --csv" in desk.refuses(f"{SSH} --csv -m cat -i set hosts.txt")
