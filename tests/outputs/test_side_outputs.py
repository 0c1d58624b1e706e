"""Each attempt's own folder, and the files that accepted attempts leave in it."""

import os

import pytest
from harness import files_in
from sshd import SSH

from unixmr.outputs.side_outputs import CollectedOutputs
from unixmr.runtime.errors import Error
from unixmr.runtime.graph import Plan, Stage, TaskId
from unixmr.runtime.sources.input_ranges import spool_file
from unixmr.runtime.task_result import SideOutputFile, SideOutputs

BY_DAY = "-m cat --per-key -R 2 -r 'mkdir -p days; cat > days/$MR_KEY' -i in"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in files_in(folder)}


@pytest.fixture
def days(desk):
    desk.write("in", "mon\t1\ntue\t2\nmon\t3\n")
    return {"days/mon": "1\n3\n", "days/tue": "2\n"}


@pytest.mark.parametrize(
    "job",
    [
        "mr-master -j 4 -s 100 -m ./m -i in -o out",
        "mr-streaming -D mapreduce.input.fileinputformat.split.maxsize=100"
        " -mapper m -file m -numReduceTasks 0 -input in -output out",
    ],
)
def test_no_attempt_sees_what_another_writes(desk, job):
    desk.script(
        "m", "cat >> chunk.tmp; echo x >> table; cat chunk.tmp; wc -l < table >&2; rm chunk.tmp"
    )
    desk.write("table", "")
    assert desk.run(f"seq 200 > in; {job}").stderr == "1\n"
    desk.same("cat out/part-* | cut -f1 | sort -n", "cat in")
    assert not (desk / "table").read_text()


def test_with_an_output_folder_they_are_committed_with_it(desk, apart, days):
    for master in ("mr-master", f"{SSH} hosts.txt", f"{SSH} hosts.txt --replicas 2"):
        desk.ok(f"{master} {BY_DAY} -o out --overwrite")
        assert contents(desk / "out/_files") == days and not (desk / "days").exists()
    assert desk.ok(f"{SSH} -m cat -i out") == b""


def test_without_one_they_go_here_or_beside(desk, apart, days):
    said = desk.run(f"{SSH} {BY_DAY} hosts.txt").stderr
    (folder,) = desk.dir.glob("unixmr-files-*")
    assert contents(folder) == days and folder.name in said and not (desk / "days").exists()
    for _ in range(2):
        desk.ok(f"mr-master {BY_DAY}")
        assert contents(desk / "days") == {"mon": "1\n3\n", "tue": "2\n"}


@pytest.mark.parametrize(
    "mapper",
    [
        "cat >> log",
        "tee -a log",
        "awk '{ print >> \"log\" }'",
        'python3 -c \'import sys; open("log", "a").write(sys.stdin.read())\'',
        "test -f log; cat >> log",
    ],
)
def test_appends_stay_appends_and_count_once(desk, mapper):
    desk.env["M"] = f"{mapper}; [ $MR_ATTEMPT = 2 ]"
    for _ in range(2):
        desk.ok('seq 3 | mr-master -s 2 -m "$M"')
    assert (desk / "log").read_text() == "1\n2\n3\n" * 2


def test_files_of_one_name_are_kept_apart(desk):
    desk.write("copy", "earlier\n")
    desk.ok("seq 2 | mr-master -s 2 -m 'cat > copy; mkdir __pycache__; touch __pycache__/x'")
    (folder,) = desk.dir.glob("unixmr-files-*")
    assert contents(folder) == {"map-00000/copy": "1\n", "map-00001/copy": "2\n"}
    assert (desk / "copy").read_text() == "earlier\n"


def test_also_when_small_files_share_a_task(desk):
    desk.ok("mkdir in; seq 40 | split -l 1 - in/; mr-master -j 1 -m 'cat > copy' -i in -o out")
    assert sorted(map(int, contents(desk / "out/_files").values())) == list(range(1, 41))


def test_a_failed_job_leaves_none_and_a_resumed_one_all(desk):
    desk.script("r", '[ -e "$DESK/go" ]')
    job = "mr-master -s 2 -m 'tee made-$MR_TASK' -r ./r -i in --resume"
    desk.fails(f"seq 2 > in; {job}")
    assert not list(desk.dir.glob("made-*"))
    desk.go()
    assert desk.ok(f"{job}; cat made-*") == b"1\n2\n"
    assert not files_in(desk.scratch)


def test_a_writer_that_outlives_the_command_is_waited_for(desk):
    assert (
        desk.ok(
            "seq 3 | mr-master -m 'tee >(exec > late; sleep 1; cat) > /dev/null; until [ -e late ]; do :; done'; cat late"
        )
        == b"1\n2\n3\n"
    )


def test_this_machines_tasks_reach_the_rest(desk):
    desk.write("tables/2026.txt", "found\n")
    desk.write("../above", "above\n")
    desk.script("m", 'y=2026; cat "$(echo tables)/$y.txt" ../$(echo above); echo x > ../made')
    assert desk.ok("echo | mr-master -m ./m; cat ../made") == b"above\nfound\nx\n"


@pytest.mark.parametrize(
    "reducer",
    [
        "cp -r cur prev; wc -l > cur/a",
        "mv cur prev; mkdir cur; wc -l > cur/a",
        "mv cur/a done/",
        "rm -r cur",
        "find cur . -name a -type f > found",
        "cat > cur/b; tar cf - cur | tar tf - | sort > listed",
        "d=$(echo cur); cp -r $d prev",
    ],
)
def test_a_local_job_leaves_the_folder_as_the_pipeline_does(desk, reducer):
    desk.env["R"] = reducer
    for place, line in (("ours", 'mr-master -m cat -r "$R"'), ("its", 'bash -c "$R"')):
        desk.ok(
            f"mkdir -p {place}/cur {place}/done; cd {place}; echo old > cur/a; seq 5 | {line}; :"
        )
    assert contents(desk / "ours") == contents(desk / "its")


def test_a_rotation_of_large_files_loses_none(desk):
    desk.ok("echo 0 > db; for n in 1 2; do echo $n > db.$n; truncate -s 17M db.$n; done")
    desk.ok(
        r"printf 'a\r\n' > s.sh; echo | mr-master -m cat -r 'mv db.1 db.2; mv db db.1; mv s.sh t.sh'"
    )
    assert desk.ok("head -qn1 db.1 db.2 t.sh") == b"0\n1\na\r\n"


def test_appends_are_joined_and_links_dropped_where_files_do_not_go_in_place(desk, apart):
    desk.write("log", "old\n")
    for master in ("mr-master", f"{SSH} hosts.txt"):
        said = desk.run(
            f"seq 3 | {master} -s 2 -m 'cat >> log; ln -s /etc l$MR_TASK' -o out --overwrite"
        ).stderr
        assert os.listdir(desk / "out/_files") == ["log"] and "links" in said
        assert (desk / "out/_files/log").read_text() == "1\n2\n3\n"


def test_a_file_that_is_moved_to_the_tmpdir_is_not_lost(desk):
    assert desk.ok("echo x > a; echo | mr-master -m 'mv a $TMPDIR/'; cat a") == b"x\n"
    assert (
        desk.ok("seq 3 | mr-master -s 2 -m 'f=$(mktemp); cat > $f; echo $f' -r 'xargs cat | sort'")
        == b"1\n2\n3\n"
    )


def test_a_reducer_cannot_read_what_a_mapper_has_left(desk):
    for before in ("", "echo stale > bad;"):
        assert "map 0 has written" in desk.fails(
            f"{before} echo | mr-master -m 'tee bad' -r 'cat bad'"
        )


def side_files_of(tmp_path, *names):
    bundle = spool_file(str(tmp_path / "bundle"), [b"x" * len(names)])
    left = SideOutputs(tuple(SideOutputFile(name, 1, 0o104755) for name in names), bundle.crc32)
    return CollectedOutputs({TaskId("map", 0): (left, bundle.path)}, Plan({"map": Stage()}))


def test_names_from_a_host_cannot_lead_outside(tmp_path):
    side_files_of(tmp_path, "../../up", "a/../../b").write_into(str(tmp_path / "in/out"))
    assert set(contents(tmp_path / "in")) == {"out/_parent/_parent/up", "out/a/_parent/_parent/b"}
    assert not any(os.stat(path).st_mode & 0o7000 for path in files_in(tmp_path / "in"))
    for name in ("/etc/x", "", "a//b", "a\0", "."):
        with pytest.raises(Error, match="impossible name"):
            side_files_of(tmp_path, name)
