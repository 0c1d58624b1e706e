"""Hosts' own files, holders of the master's, shared output, and data sets."""

import json
import os
import shutil

import pytest
from harness import COUNT, assert_same, files_in, lines_of, wait_for
from sshd import SSH

SPLIT = "mr-split -F ssh_config"


@pytest.fixture
def logs(cluster):
    for host in cluster:
        (host.home / "a.log").write_text(f"{host.name}\n" * 3)


def test_each_host_maps_its_own_files(desk, cluster, logs):
    (cluster[2].home / "a.log").unlink()
    job = f"{SSH} -s 3 -m 'sed s/^/$MR_HOST/' -r 'uniq -c' -i 'H*:~/*.log' hosts.txt"
    assert "h3: it has no file for '~/*.log'" in desk.fails(job)
    done = desk.run(f"{job} --allow-missing 1", 3)
    assert done.stdout.split() == [b"3", b"h1h1", b"3", b"h2h2"]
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


@pytest.mark.parametrize("copy, holds", [("exact", True), ("touched", True), ("forged", False)])
def test_only_a_proven_copy_makes_a_holder(desk, apart, copy, holds):
    (shutil.copy2 if copy == "exact" else shutil.copy)(desk.records("in"), apart[0].dir)
    if copy == "forged":
        with open(apart[0].dir / "in", "r+b") as forged:
            forged.seek(10_000)
            forged.write(b"#")
    desk.write("hosts.txt", "h1\n")
    desk.same(f"{SSH} -m cat -i in --report r.json hosts.txt", "sort in")
    assert bool(desk.report()["counters"]["unixmr"]["local maps"]) == holds


@pytest.mark.parametrize("route", ["", "--no-listen"])
@pytest.mark.parametrize("reducers", [0, 3])
def test_parts_are_uploaded_from_hosts_without_a_shared_disk(desk, apart, route, reducers):
    desk.records("in")
    for host in apart:  # A folder of the same name is not the same folder.
        (host.dir / ".out.unixmr/drafts").mkdir(parents=True)
    desk.ok(f"{SSH} {route} -m cat -R {reducers} -s 500K -i in -o out hosts.txt")
    desk.same("cat out/part-*", "sort in" if reducers else "cat in")
    assert not any(files_in(host.dir) for host in apart)


def test_shared_input_and_output_never_pass_the_master(desk, cluster):
    cluster.share_the_desk()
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


def test_maps_that_are_left_out_do_not_hold_a_pipe_back(desk, cluster):
    desk.ok(f"seq 1000 2199 > {cluster[0].home}/own")
    desk.script("m", 'if [ "$MR_HOST" = h1 ]; then touch "$DESK/began"; sleep 600; fi; cat')
    options = "-s 1 --host-timeout 1 --allow-missing 1 -i h1:own -i -"
    job = desk.start(f"seq 5 | {SSH} -m ./m {options} hosts.txt")
    wait_for((desk / "began").exists)
    cluster[0].crash()
    assert desk.finish(job, status=3).stdout == b"1\n2\n3\n4\n5\n"


@pytest.mark.parametrize(
    "output", ["", "-o out; cat out/part-*", "-o out --replicas 2; mr-split -F ssh_config out"]
)
def test_a_header_outlives_the_host_that_gave_it(desk, cluster, output):
    for host in cluster[:2]:
        (host.home / "own").write_text(f"id\n{host.name}\n")
    desk.script("m", 'if [ "$MR_HOST" = h1 ]; then touch "$DESK/began"; sleep 600; fi; cat')
    options = "-R 0 --keep-header --host-timeout 1 --allow-missing 1 -i 'h[12]:own' hosts.txt"
    job = desk.start(f"{SSH} -m ./m {options} {output}")
    wait_for((desk / "began").exists)
    cluster[0].crash()
    assert desk.finish(job, status=0 if output else 3).stdout == b"id\nh2\n"
