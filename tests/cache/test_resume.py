"""--resume, and the data that is kept for it."""

import os
import re

import pytest
from harness import files_in, lines_of, wait_for
from sshd import SSH

LINE = "mr-master -j 1 -s 20 -R 3 -m m.sh -r ./r -i in -o out --resume"


def reused(done):
    return int(re.search(r"reused (\d+) task", done.stderr)[1])


def journals(desk):
    return sorted(path for path in files_in(desk.root / "home") if path.suffix == ".journal")


@pytest.fixture
def failed(desk):
    """Five maps and two of three reduces are done."""
    desk.ok("seq 1001 1020 > in")
    desk.write("lib.sh", "")
    desk.script("m.sh", '. ./lib.sh; echo >> "$DESK/ran"; cat')
    desk.script("r", '[ $MR_PARTITION != 2 ] || [ -e "$DESK/go" ] || exit 5; cat')
    desk.fails(LINE.removesuffix(" --resume"))
    desk.go()


def test_with_nothing_to_resume_it_just_runs(desk):
    assert desk.run("echo a | mr-master -m cat --resume").stderr == ""


def test_what_a_pipe_gives_again_does_not_pile_up(desk):
    look = f'grep -rlx 1001 {desk.scratch} > "$DESK/copies"'
    desk.script("m", f'cat; [ $MR_TASK != map-00004 ] || {{ {look}; [ -e "$DESK/go" ]; }}')
    line = "seq 1001 1020 | mr-master -j 1 -s 20 -R 0 -m ./m -o out --resume"
    desk.fails(line)
    desk.go()
    assert reused(desk.run(line)) == 4 and not lines_of(desk / "copies")
    desk.same("cat out/part-*", "seq 1001 1020")


def test_finished_maps_and_parts_are_reused(desk, failed):
    assert reused(desk.run(LINE)) == 7
    desk.same("cat out/part-*", "cat in")
    assert len(lines_of(desk / "ran")) == 5
    assert not files_in(desk.scratch) and not (desk / ".out.unixmr").exists()


@pytest.mark.parametrize(
    "change",
    [
        "cp -p in ref; echo 9 1<> in; touch -r ref in",
        "echo 'echo more' >> m.sh",
        "echo '# a module' >> lib.sh",
        "export TZ=Asia/Tokyo",
    ],
)
def test_nothing_is_reused_after_a_change(desk, failed, change):
    assert reused(desk.run(f"{change}; {LINE}")) == 0


@pytest.mark.parametrize("mapper", ["sed -f $PWD/../program", "program"])
def test_files_that_do_not_travel_count_too(desk, mapper):
    desk.env["PATH"] += f":{desk.root}"
    line = f"mr-master --resume -m \"{mapper}\" -r 'cat; [ -e go ]' -i in"
    desk.write("in", "a\n")
    program = desk.write("../program", "#!/bin/sed -f\ns/a/old/\n")
    program.chmod(0o755)
    desk.fails(line)
    program.write_text("#!/bin/sed -f\ns/a/new/\n")
    assert desk.ok(f"touch go; {line}") == b"new\n"


def test_damaged_data_and_a_torn_journal_are_not_trusted(desk, failed):
    run = next(path for path in files_in(desk.scratch) if path.parent.name == "runs")
    run.write_bytes(run.read_bytes().replace(b"10", b"99", 1))
    desk.write(".out.unixmr/parts/part-00000", "forged\n")
    journals(desk)[0].write_bytes(journals(desk)[0].read_bytes()[:-9])
    assert reused(desk.run(LINE)) == 5
    desk.same("cat out/part-*", "cat in")


def test_kept_data_is_dropped_by_the_next_run(desk, failed):
    assert files_in(desk.scratch)
    desk.ok(LINE.removesuffix(" --resume"))
    assert len(lines_of(desk / "ran")) == 10 and not files_in(desk.scratch)


def test_kept_data_expires(desk, failed):
    desk.ok("echo a | mr-master -m cat")
    assert files_in(desk.scratch)
    for path in [*desk.scratch.iterdir(), *journals(desk)]:
        os.utime(path, (1e9, 1e9))
    desk.ok("echo a | mr-master -m cat")
    assert not files_in(desk.scratch) and not (desk / ".out.unixmr").exists()


@pytest.mark.parametrize("source", ["-i in", "< <(cat in)"])
def test_a_killed_master_resumes_on_its_hosts(desk, cluster, source):
    desk.records("in", 1200)
    desk.script(
        "m", '[ $MR_TASK != map-00011 ] || until [ -e "$DESK/go" ]; do sleep 0.02; done; cat'
    )
    line = f"exec {SSH} --resume --no-backup-tasks -s 10000 -m ./m hosts.txt {source}"
    job = desk.start(line)
    wait_for(lambda: len(desk.completed("map")) == 11)
    job.kill()
    desk.finish(job, status=-9)
    assert b"killed" in desk.ok("touch go; mr-status")
    done = desk.run(line)
    assert reused(done) == 11 and done.stdout == desk.ok("LC_ALL=C sort in")
    wait_for(lambda: not any(host.kept() for host in cluster))


def test_a_resumed_job_cuts_its_parts_evenly(desk):
    desk.records("in")
    desk.script("m", '[ $MR_TASK != map-00009 ] || [ -e "$DESK/go" ] || exit 1; cat')
    line = "mr-master --resume -j 1 -s 200000 -R 4 -m ./m -i sorted -o out"
    desk.fails(f"sort in > sorted; {line}")
    assert reused(desk.run(f"touch go; {line}")) == 9
    assert max(path.stat().st_size for path in desk.dir.glob("out/part-*")) < 550_000


def test_status_clears_what_a_failed_job_left_on_hosts(desk, cluster):
    desk.records("in")
    desk.fails(f"{SSH} -s 200K -m cat -r false -i in hosts.txt")
    assert any(host.kept() for host in cluster)
    assert desk.ok("cd /; mr-status --clear; mr-status") == b"no jobs\n"
    wait_for(lambda: not any(host.kept() for host in cluster))


@pytest.mark.parametrize(("mapper", "maps"), [("cat", 4), ("'dd status=none'", 16)])
def test_maps_of_small_files_are_reused_with_other_slots(desk, mapper, maps):
    desk.ok("mkdir in; seq 64 | split -l 1 - in/")
    desk.script("r", '[ -e "$DESK/go" ] && cat')
    desk.fails(f"mr-master -j 4 -m {mapper} -r ./r -i in")
    desk.go()
    assert reused(desk.run(f"mr-master -j 2 -m {mapper} -r ./r -i in --resume")) == maps


def test_maps_are_kept_when_the_last_part_cannot_be_printed(desk):
    desk.text("in")
    job = "mr-master -s 100K -m cat -r cat -i in"
    assert "stdout" in desk.fails(f"{job} > /dev/full")
    desk.same(f"{job} --resume -S 64M --report r.json", "sort in")
    counters = desk.report()["counters"]["unixmr"]
    assert counters["reused tasks"] == counters["map tasks"] > 1


def test_a_skipped_record_with_a_variables_value_is_not_stored_and_is_found_again(desk):
    desk.env["TOKEN"] = "hunter22"
    desk.write("in", "a\nhunter22\n")
    desk.script("m", "awk '$0 == ENVIRON[\"TOKEN\"] { exit 1 } 1'")
    desk.script("r", 'cat; [ -e "$DESK/go" ]')
    job = "mr-master --resume --env TOKEN --skip-bad 1 -m ./m -r ./r -i in -o out"
    desk.fails(job)
    assert not any(b"hunter22" in path.read_bytes() for path in files_in(desk.root / "home"))
    assert desk.ok(f"touch go; {job}; cat out/part-* out/_SKIPPED") == b"a\nin:2\thunter22\n"


@pytest.mark.parametrize("option", ["--resume", "--incremental"])
def test_reuse_does_not_depend_on_the_order_of_pythons_sets(desk, option):
    desk.env |= dict.fromkeys("ABCDEF", "1")
    desk.ok("touch a b c d e f; seq 1001 1020 > in")
    desk.script("m", ': $A $B $C $D $E $F; echo >> "$DESK/ran"; cat a b c d e f -')
    desk.script("r", 'cat; [ -e "$DESK/go" ]')
    job = f"mr-master {option} -s 20 -m ./m -r ./r -i in"
    if option == "--incremental":
        desk.go()
    desk.run(f"PYTHONHASHSEED=1 {job}", status=int(option == "--resume"))
    desk.go()
    desk.same(f": > ran; PYTHONHASHSEED=2 {job}", "cat in")
    assert len(lines_of(desk / "ran")) <= 1
