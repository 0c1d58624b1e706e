"""Where tasks work: they see the real folder, harm nothing in it, and miss nothing silently."""

import shutil

import pytest
from harness import PYTHON, ROOT, files_in, lines_of
from sshd import SSH
from test_host_platforms import needs_cc


def contents(folder):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        path.relative_to(folder): (content(path), path.lstat().st_mode)
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    "job", ["mr-master -R 0 -m", "mr-master -r", "mr-map -j 2", "mr-reduce -j 2"]
)
def test_a_command_that_only_reads_runs_in_the_real_folder(desk, job):
    desk.script("m", "pwd; ls; stat -c '%F %i' map.sh")
    assert desk.ok(f"echo | {job} ./m") == desk.ok("./m")


@pytest.mark.parametrize("job", ["mr-master -j 3 -s 20 -R 0 -m", "mr-map -j 3"])
def test_names_of_files_as_input(desk, job):
    desk.ok("mkdir d; for n in $(seq 30); do seq $n > d/$n; done")
    desk.same(f"ls d/* | {job} 'xargs stat -c %s'", "ls d/* | xargs stat -c %s")
    desk.ok(f"ls d/* | {job} 'xargs gzip'; ls d/1* | {job} 'xargs rm'")
    assert len(list(desk.dir.glob("d/*.gz"))) == len(files_in(desk / "d")) == 19


def test_a_task_that_has_changed_real_files_is_not_tried_again(desk):
    desk.script("m", "while read -r name; do echo x >> $name; done; exit 3")
    assert "not tried again" in desk.fails("touch a; echo a | mr-master -m ./m")
    assert (desk / "a").read_text() == "x\n"


WRITERS = {
    "awk": """awk '{ print > ($1 % 2 ".out") }'""",
    "unseen in its text": "dd status=none of=$(echo 0).out",
    "beside the script": 'cat > "$(cd "$(dirname "$0")"; pwd)/$(echo 0).out"',
    "in place": "sed -i s/old/new/ $(echo 0).out",
    "removing": "rm $(echo 0).out",
    "through a link": "cat > $(echo link)",
    "without the watcher": "env -i /bin/dd status=none of=$(echo 0).out",
}


@pytest.mark.parametrize("name", WRITERS)
def test_failed_jobs_and_samples_change_nothing(desk, name):
    desk.script("m", WRITERS[name])
    desk.ok("seq 99 > in; echo old | tee 0.out > 1.out; ln -s 0.out link")
    before = contents(desk.dir)
    desk.fails("mr-master -s 100 -m ./m -r false --attempts 1 -i in")
    desk.ok("mr-master --sample 3 -m ./m -i in; mr-master --sample 3 -r ./m -i in")
    assert contents(desk.dir) == before


@pytest.mark.parametrize(
    "script",
    [
        "cat > $(echo logs)/new",
        "cat >> $(echo logs)/odd; wc -l $(echo logs)/odd",
        "[ -e $(echo logs)/odd ] || echo head > logs/odd; cat >> $(echo logs)/odd",
        "echo > t; cat $(echo logs)/* $(echo data)/a ../$(echo above); rm t",
        "echo > t; for n in a b c d e; do cat $(echo data)/$n || exit; done",
        "echo > t; ls -R",
        "mkdir logs 2> /dev/null && cat > logs/odd; true",
        "mv data moved; mkdir -p empty/inner; ln -s logs/odd latest; cat >> .state",
        "ln -sfn logs data; cat > logs/odd; chmod 600 logs/odd; chmod +x db",
        "python3 -c \"f = open('lo' + 'gs/odd', 'a'); print(f.tell(), file=f)\"",
        "mv $(echo logs) old; mkdir logs; cat > logs/odd",
        "rm -r $(echo data)",
        "rm -r data; cat data/a 2> /dev/null; true",
        "echo > t; python3 -c \"print(__import__('pkg' + '.mod').mod.v)\"",
        "python3 -c \"import sqlite3; c = sqlite3.connect('d' + 'b'); print(*c.execute('select * from t'))\"",
        "split -l 2 - part_; for f in part_*; do cat $f; done; rm part_*",
        "env -i /bin/sh -c 'cat $(echo logs)/odd; cat >> $(echo logs)/odd'",
    ],
)
@pytest.mark.parametrize("role", ["-R 0 -m", "-r"])
def test_a_task_that_writes_does_what_the_pipeline_does(desk, script, role):
    desk.env["PYTHONDONTWRITEBYTECODE"] = "1"
    desk.write("m.sh", script + "\n")
    desk.ok(
        "mkdir -p its/job/{logs,pkg} its/far; cd its; echo up > above; for n in a b c d e; do echo $n > far/$n; done;"
        "cd job; ln -s ../far data; echo old > logs/odd; echo v = 1 > pkg/mod.py; mv ../../m.sh .;"
        "python3 -c \"import sqlite3; sqlite3.connect('db').executescript('create table t (a); insert into t values (1)')\";"
        "cd ../..; cp -a its ours"
    )
    done = desk.run(f"cd ours/job; seq 5 | mr-master {role} m.sh")
    assert (done.stdout, done.stderr) == (desk.ok("cd its/job; bash m.sh < <(seq 5)"), "")
    assert contents(desk / "ours") == contents(desk / "its")


def test_a_crowded_folder_is_not_copied(desk):
    desk.script("m", "split -l 2 - part_; cat part_*; rm part_*")
    desk.script("all", "echo > t; ls | wc -l; rm t")
    desk.ok("seq -f f%g 3000 | xargs touch; seq 9 > in; truncate -s 5G huge")
    desk.same("mr-master -s 6 -m ./m -i in", "cat in")
    desk.same("mr-master -r ./all -i in", "./all")
    assert "absolute path" in desk.fails("mr-master -s 6 -m ./all -i in")


def test_a_rerun_says_nothing_of_what_the_first_run_lacked(desk):
    desk.script(
        "m",
        'echo > t; cat $(echo table) || { touch "$DESK/lacked"; exec sleep 600; }; echo fine >&2',
    )
    desk.write("table", "found\n")
    for job in ("mr-master -m", "mr-map -j 2"):
        done = desk.run(f"echo | {job} ./m; rm lacked")
        assert (done.stdout, done.stderr) == (b"found\n", "fine\n")


def test_each_attempt_has_a_short_tmpdir_of_its_own(desk):
    desk.script(
        "m", 'cat $TMPDIR/$(echo given) > $TMPDIR/t; cat $TMPDIR/t; echo $TMPDIR >> "$DESK/dirs"'
    )
    assert desk.ok("echo x > $TMPDIR/given; seq 3 | mr-master -s 2 -m ./m") == b"x\n" * 3
    folders = set(lines_of(desk / "dirs"))
    assert len(folders) == 3 and all(len(name) <= len(str(desk.scratch)) + 40 for name in folders)
    assert [path.name for path in files_in(desk.scratch)] == ["given"]


MEETING = 'echo >> "$DESK/here"; until [ $(wc -l < "$DESK/here") -ge 2 ]; do sleep 0.02; done'


@pytest.mark.parametrize("job", ["mr-master -j 2 -s 2 -m", "mr-map -j 2 -s 2"])
def test_tasks_that_write_one_file_together_fail_the_job(desk, job):
    desk.script("m", f'cat > "$DESK/chunk"; {MEETING}; cat "$DESK/chunk"')
    assert "two tasks wrote" in desk.fails(f"seq 2 | {job} ./m")
    desk.script(
        "m", f'exec 9> "$DESK/lock"; {MEETING}; cat > "$DESK/$$"; mv "$DESK/$$" "$DESK/last"'
    )
    desk.ok(f"rm here; seq 2 | {job} ./m")


@pytest.mark.parametrize("option", ["--resume", "--incremental"])
def test_nothing_of_such_a_job_is_reused(desk, option):
    desk.script("m", f'cat > "$DESK/chunk"; {MEETING}; cat "$DESK/chunk"')
    desk.fails(f"seq 2 > in; mr-master {option} -j 2 -s 2 -m ./m -i in")
    desk.same(f"mr-master {option} -j 1 -s 2 -m ./m -i in", "cat in")


STATIC = """#include <stdio.h>
int main(int count, char **words) {
    FILE *table = fopen("en.stop", "r"), *out = count > 1 ? fopen("chunk", "w") : stdout;
    return fputs(table ? "found\\n" : "missed\\n", out) < 0;
}"""


@needs_cc
@pytest.mark.parametrize("crowd", [0, 2000])
def test_a_program_that_the_watcher_cannot_see(desk, crowd):
    desk.write("p.c", STATIC)
    desk.ok(
        f"cc -static p.c -o p; touch en.stop; echo mine > chunk; seq -f f%g {crowd} | xargs -r touch"
    )
    for mapper in ("./p", "cat > /dev/null; $(echo ./p)"):
        assert desk.ok(f"seq 2 | mr-master -s 2 -m '{mapper}'") == b"found\n" * 2
    desk.ok("seq 2 | mr-master -s 2 -m './p writes'")
    assert (desk / "chunk").read_text() == "mine\n"


@pytest.mark.parametrize("place, has_watcher", [("with space", True), ("bare", False)])
def test_installs_from_which_it_cannot_be_preloaded(desk, place, has_watcher):
    ignored = shutil.ignore_patterns("__pycache__", *([] if has_watcher else ["watcher-*"]))
    shutil.copytree(ROOT / "unixmr", desk.root / place / "unixmr", ignore=ignored)
    master = (
        f"PYTHONPATH='{desk.root / place}' {PYTHON} -c 'from unixmr.cli.master import main; main()'"
    )
    desk.script("m", "cat > chunk; cat chunk $(echo table) >> log; rm chunk")
    desk.ok(f"echo t > table; echo old > log; seq 2 | {master} -s 2 -m ./m")
    assert lines_of(desk / "log") == ["old", "1", "t", "2", "t"]
    assert (b"watcher does not load" not in desk.ok(f"{master} --check -m ./m")) == has_watcher


@pytest.mark.parametrize(
    "name, script, remedy",
    [
        ("m.awk", 'BEGIN { getline x < ("en" ".stop"); print x }', "--file en.stop"),
        ("m.pl", 'open F, "en" . ".stop"; print <F>', "--file en.stop"),
        ("m.py", "import glob; print(len(glob.glob('*.stop')))", "--file en.stop"),
        ("m.py", "import os; open('tables/a'); print(len(os.listdir('tables')))", "--file tables"),
        ("m.py", "import configparser as c; print(c.ConfigParser().read('.rc'))", "--file .rc"),
        ("m.sh", "find . -name '*.stop' | wc -l", "--file en.stop"),
        (
            "m.py",
            "import os; print([n for n in os.listdir() if n.startswith('en.')])",
            "--file en.stop",
        ),
        ("m.sh", "cat ../$(echo above) 2> /dev/null; true", "--file ../above"),
    ],
)
def test_what_a_host_lacks_fails_the_job_with_its_remedy(desk, apart, name, script, remedy):
    desk.ok(
        "mkdir -p job/tables; cd job; echo x | tee en.stop tables/{a,b} > ../above; echo '[a]' > .rc"
    )
    desk.write(f"job/{name}", script + "\n")
    job = f"cd job; echo | mr-master -F ../ssh_config -H h1 -m {name}"
    said = desk.fails(job)
    assert remedy.replace("..", str(desk.dir)) in said and "h1" in said
    assert desk.ok(f"{job} {remedy}") == desk.ok(f"cd job; echo | mr-master -m {name}")


def test_what_the_masters_home_has_must_be_copied(desk, apart):
    desk.script("m", "cat ~/block ~/.cache/x 2> /dev/null; true")
    job = f"echo | {SSH} -H h1 -m ./m"
    assert "--setup" in desk.fails(f"mkdir ~/.cache; touch ~/.cache/x ~/block; {job}")
    assert desk.ok(f"{job} --setup 'echo its > ~/block'") == b"its\n"


def test_what_does_not_count_as_lacking(desk, apart):
    desk.write(
        "job/m.py",
        "import json, os\nos.path.exists('cache') or open('cache', 'w')\nprint(len(os.listdir()))\n",
    )
    desk.ok("touch job/notes.txt cache package.json")
    assert desk.ok(f"echo | {SSH} -H h1 -m job/m.py") == b"2\n"
