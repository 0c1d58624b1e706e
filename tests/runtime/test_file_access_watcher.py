"""The watcher sees what programs do with files, and changes nothing of what they do."""

import os
import shutil
import subprocess
import sys

import pytest
from test_host_platforms import PYTHONS, needs_cc, needs_pythons

from unixmr.runtime.file_access_watcher.log import Log
from unixmr.runtime.file_access_watcher.preload import find_watcher, watching
from unixmr.runtime.system import platforms

PYTHON_SCRIPT = """
import errno, glob, os, shutil, sqlite3, subprocess, sys, tempfile, threading
print(os.open("table", os.O_RDONLY), open("table").read(), sorted(glob.glob("d/*")))
for call in (lambda: open("absent"), lambda: os.mkdir("d"), lambda: os.rename("absent", "b"), lambda: os.stat("table/x"),
             lambda: os.listdir("table"), lambda: os.readlink("table"), lambda: os.execv("./absent", ["x"]), lambda: os.stat("x" * 5000)):
    try: call()
    except OSError as error: print(errno.errorcode[error.errno])
os.close(os.open("new", os.O_WRONLY | os.O_CREAT, 0o640)); print(oct(os.stat("new").st_mode))
open("log", "a").write("x"); shutil.copytree("d", "e"); shutil.rmtree("e"); os.utime("new", (1, 2))
sqlite3.connect("db").execute("create table t (a)"); os.close(tempfile.mkstemp()[0])
threads = [threading.Thread(target=lambda: [os.path.exists(f"no{n}") for n in range(200)]) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(os.stat("new").st_mtime, sorted(os.listdir()), file=sys.stderr)
sys.exit(3)
"""
SCRIPTS = [
    "cat table absent; echo $?; ls /proc/self/fd d; exec 3< table; ls /proc/$$/fd",
    "echo a > new; echo b >> new; mv new d/; ln d/new hard; ln -s d soft; cp -r d e; find . | sort; rm -r e; rmdir d",
    "sed -i s/one/two/ table; sort -o sorted table; split -l 1 table; cat sorted xaa; mkfifo p; chmod 600 p; stat -c %a p",
    """awk 'BEGIN { print (getline x < "absent"), (getline x < "table"), x; system("exit 2"); print > "no/such" }'""",
    """perl -e 'open F, "absent" or print "$!\\n"; print <d/*>, `cat table`; exec "absent" or die "$!"'""",
    "echo 1 | jq --rawfile t table '$t'; tar cf - d | tar tf -; gzip -k table; zcat table.gz; readlink -f d/../absent",
    "ulimit -f 0; cat table; ulimit -n 4; cat table",
    "env -i /bin/cat table; timeout 5 xargs cat <<< table; ./table; absent; kill -TERM $$",
    "mkdir gone; cd gone; rmdir ../gone; cat absent; ls; cd /; ls absent",
    f"{sys.executable} -B ../script.py",
]


def run_in_a_new_folder(root, argv, variables):
    folder = root / "folder"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "d").mkdir(parents=True)
    (folder / "d/a").write_text("a\n"), (folder / "table").write_text("one\n")
    (root / "script.py").write_text(PYTHON_SCRIPT)
    variables = {"PATH": "/usr/bin:/bin", "TMPDIR": str(root)} | variables
    done = subprocess.run(
        argv, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True
    )
    return done.returncode, done.stdout, done.stderr


def watched(root, argv, library=None, passing=dict):
    """Returns its log, once it has done the same with and without the watcher."""
    log = Log(str(root / "log"))
    variables = passing(watching({}, library or find_watcher(None), log.path))
    assert run_in_a_new_folder(root, argv, variables) == run_in_a_new_folder(root, argv, {})
    log.update()
    return log


def kinds(log, root, *names):
    return [log.kinds_of(os.path.normpath(root / "folder" / name)) for name in names]


def check_log_of_the_python_script(log, root):
    assert kinds(log, root, "absent", "log", "no199") == ["m", "a", "m"]
    assert "l" in kinds(log, root, "d")[0] and kinds(log, root, "..") == ["ri"]


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts_do_the_same_with_it(tmp_path, script):
    assert watched(tmp_path, ["bash", "-c", script]).entries


def test_it_sees_what_python_does(tmp_path):
    log = watched(tmp_path, [sys.executable, "-B", tmp_path / "script.py"])
    check_log_of_the_python_script(log, tmp_path)


@needs_pythons
@pytest.mark.parametrize("name", ["3.9", "free"])
def test_on_other_pythons(tmp_path, name):
    log = watched(tmp_path, [PYTHONS / name / "run", "-B", tmp_path / "script.py"])
    check_log_of_the_python_script(log, tmp_path)


@needs_pythons
def test_on_the_other_cpu(tmp_path):
    def to_the_guest(variables):
        return {"QEMU_SET_ENV": ",".join(f"{name}={value}" for name, value in variables.items())}

    other = next(n for n in platforms.CARRIED if "gnu" in n and n != platforms.this_platform())
    library = os.path.join(platforms.FOLDER, platforms.file_name("watcher", other))
    argv = [PYTHONS / "other-cpu/run", "-B", tmp_path / "script.py"]
    check_log_of_the_python_script(watched(tmp_path, argv, library, to_the_guest), tmp_path)


@pytest.mark.parametrize(
    "script, name, expected",
    [
        ("cat absent", "absent", "m"),
        ("echo > no/such", "no", "m"),
        ("echo > new; cat new", "new", "tr"),
        ("echo >> new", "new", "a"),
        ("cat <> table", "table", "c"),
        ("echo d/*", "d", "l"),
        ("cd d; cat ../table", "table", "r"),
        ("perl -e 'rename q(d), q(e)'", "d", "v"),
        ("./absent", "absent", "m"),
    ],
)
def test_what_it_logs(tmp_path, script, name, expected):
    log = watched(tmp_path, ["bash", "-c", script])
    assert kinds(log, tmp_path, name) == [expected] and not log.is_blind


@needs_cc
@pytest.mark.parametrize("flag, is_blind", [("-static", True), ("-fsanitize=address", False)])
def test_programs_that_mind_a_preloaded_library(tmp_path, flag, is_blind):
    (tmp_path / "p.c").write_text(
        '#include <stdio.h>\nint main(void) { return !fopen("table", "r"); }'
    )
    subprocess.run(["cc", flag, "p.c", "-o", "p"], cwd=tmp_path, check=True)
    log = watched(tmp_path, ["bash", "-c", "ASAN_OPTIONS=detect_leaks=0 ../p"])
    assert (log.is_blind, kinds(log, tmp_path, "table")) == (is_blind, ["" if is_blind else "r"])


def test_it_knows_when_a_script_drops_it(tmp_path):
    assert watched(tmp_path, ["bash", "-c", "env -i /bin/true"]).is_blind
