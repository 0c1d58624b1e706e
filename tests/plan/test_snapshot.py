"""What travels with a job, what stays, and that every task gets one version of it."""

import re

import pytest
from harness import files_in, wait_for
from sshd import SSH


def travelling(desk, options, kind="files"):
    listing = desk.ok(f"mr-master --check {options} || :").decode()
    return set(re.search(f"{kind} that travel: (.*)", listing)[1].split(", ")) - {"none"}


@pytest.mark.parametrize(
    "line, files",
    [
        ("grep -f a.txt", "a.txt"),
        ("grep a.txt", ""),
        ("grep x a.txt -", "a.txt"),
        ("echo a.txt; cat > b.txt; tee -a t/c.txt", ""),
        ("awk -F , -v x=1 'NR==FNR' a.txt -", "a.txt"),
        ("jq --arg x y . a.txt", "a.txt"),
        ("find t . -type f; rm a.txt", "a.txt"),
        ("grep -Ffa.txt | sed -nfb.txt", "a.txt b.txt"),
        ("grep -e a.txt -eb.txt --regexp=a.txt; xargs grep b.txt; [ $x = a.txt ]", ""),
        ("awk -v f=a.txt 'index($0, f) || index($0, \"b.txt\")'", ""),
        ("awk -v f=a.txt '{ getline x < f }'", "a.txt"),
        ('python3 -c \'print("a.txt", open("b.txt"))\'', "b.txt"),
        ("sh -c 'cat .env'; x --env=.env --table=a.txt", "a.txt"),
        ("tar cf - --exclude t x; grep -r x y --exclude-dir t; find x -name 't*' -newer 't*'", ""),
        ("cat t/*.txt", "t/c.txt"),
        ("cat {a,b}.txt", "a.txt b.txt"),
        ("cat # a.txt", ""),
        ("case $1 in *) cat;; esac", ""),
        ("cd t && cat c.txt", "t/c.txt"),
        ('T=t; cat "$T/c.txt"', "t/c.txt"),
        ('cat "${NONE:-a.txt}"', "a.txt"),
        ('cat "$TABLE"', "b.txt"),
        ("awk -v f=a.txt '{ getline < \"b.txt\" }'", "b.txt"),
        ("awk '/from a.txt/' | python3 -c 'print(\"path\", \"a.txt\")'", ""),
        ("sh -c 'cat a.txt'", "a.txt"),
        ("python3 -c 'import lib'", "lib.py a.txt"),
        ("python3 -m lib", "lib.py a.txt"),
        ("python3 - <<END\nopen('b.txt')\nEND", "b.txt"),
        ("cat .env in /etc/passwd", ".env"),
        ("venv/bin/python lib.py", "lib.py a.txt"),
    ],
)
def test_what_a_line_names(desk, line, files):
    for name in ("a.txt", "b.txt", "t/c.txt", ".env", "in", "venv/pyvenv.cfg", "venv/bin/python"):
        desk.write(name, "x\n")
    desk.script("venv/bin/python", "")
    desk.write("lib.py", "# 'b.txt' is not read\nopen('a.txt'), open('in'), open('.env')\n")
    desk.env |= {"M": line, "TABLE": "b.txt"}
    assert travelling(desk, '-m "$M" -i in') == set(files.split())


def test_a_scripts_dot_files_secrets_and_folders_stay_and_are_named(desk, host):
    for name in (".env", "db_password.txt", "tables/x", "tokenizer.txt"):
        desk.write(name, f"{name}\n")
    desk.script(
        "m", "cat .env db_password.txt tokenizer.txt 2> /dev/null; ls tables 2> /dev/null; :"
    )
    assert travelling(desk, "-m ./m") == {"m", "tokenizer.txt"}
    job = f"echo | {SSH} -m ./m hosts.txt"
    for name in (".env", "db_password.txt", "tables"):
        assert f"--file {name}" in desk.fails(job)
        job += f" --file {name}"
    desk.same(job, "./m | sort")
    desk.same("echo | mr-master -m ./m", "./m | sort")


def test_an_absolute_path_that_is_a_pattern_is_left_alone(desk, host):
    desk.write("in", f"{desk.dir}/map.sh\n")
    desk.same(f"{SSH} -m 'grep -F {desk.dir}/map.sh' -i in hosts.txt", "cat in")


def test_a_linked_script_finds_the_modules_of_the_real_one(desk, host):
    desk.write("repo/m.py", "import word\nprint(word.it)\n")
    desk.write("repo/word.py", "it = 'found'\n")
    assert desk.ok(f"ln -s repo/m.py m.py; echo | {SSH} -m m.py hosts.txt") == b"found\n"


def test_only_variables_that_are_referred_to_travel_and_none_is_recorded(desk, host):
    desk.env |= {"USED": "swordfish", "UNUSED": "hunter2", "LD_LIBRARY_PATH": "/master"}
    line = "-R 9 -m 'env | tee /dev/stderr; seq -f \"$USED%g\" 999; yes $USED | head -n 999; : $LD_LIBRARY_PATH $HOME'"
    assert travelling(desk, line, "variables") == {"USED"}
    got = desk.ok(f"echo | {SSH} {line} -v --report r.json hosts.txt")
    assert b"USED=swordfish" in got and b"hunter2" not in got and b"=/master" not in got
    kept = [*files_in(desk.root / "home"), desk / "r.json"]
    assert not any(b"swordfish" in path.read_bytes() for path in kept)


@pytest.mark.parametrize("name", ["ENV", "HOST", "USER", "MAIL", "TERM", "LD_WINDOW", "MR_LIMIT"])
def test_a_variable_has_the_masters_value(desk, host, name):
    host.set_login(f"export {name}=its")
    (host.home / ".profile").write_text(f"export {name}=profile\n")
    job = f"echo | {name}=mine {SSH} -H h1 -m 'echo ${name}'"
    assert desk.ok(f"{job}; {job} --setup true") == b"mine\nmine\n"


def test_a_hosts_own_secret_must_be_the_masters(desk, host):
    host.set_login("export SORT_KEY=its")
    job = f"{SSH} -H h1 -m 'echo $SORT_KEY' -i map.sh"
    assert desk.ok(f"SORT_KEY=its {job}") == b"its\n"
    assert "another value" in desk.fails(f"SORT_KEY=mine {job}")


def test_the_value_of_setup_wins(desk, host):
    desk.env["DAY"] = "mine"
    assert desk.ok(f"echo | {SSH} -m 'echo $DAY' --setup 'export DAY=its' hosts.txt") == b"its\n"


def test_a_secret_needs_asking(desk, host):
    desk.env["API_TOKEN"] = "swordfish"
    line = f"echo | {SSH} -m 'echo $API_TOKEN; exit $STATUS' hosts.txt"
    assert "--env API_TOKEN" in desk.fails(line)
    assert "--env API_TOKEN" in desk.fails(f"{line} --check")
    assert desk.ok(f"{line} --env API_TOKEN") == b"swordfish\n"
    assert desk.ok(f"{line} --setup 'export API_TOKEN=own'") == b"own\n"
    assert "swordfish" not in desk.fails(f"{line} --env API_TOKEN --env STATUS=3 -v")
    assert "--env ABSENT=VALUE" in desk.refuses(f"{line} --env ABSENT")


def test_files_that_are_saved_during_the_job_change_nothing(desk):
    desk.gated("m", "cat table - ")
    desk.write("table", "old\n")
    job = desk.start("seq 3 | mr-master -j 1 -s 2 -m ./m")
    wait_for((desk / "m.began").exists)
    desk.ok("echo new > table; echo 'exit 9' > m")
    desk.go()
    assert desk.finish(job).stdout == b"1\n2\n3\nold\nold\nold\n"


def test_a_large_file_is_shared_and_must_not_change(desk, host):
    desk.ok("truncate -s 17M big")
    assert desk.ok(f"seq 2 | {SSH} -s 2 -m 'wc -c < big' hosts.txt") == b"17825792\n" * 2
    for master in (f"{SSH} hosts.txt", "mr-master -j 1"):
        assert "has changed" in desk.fails(f"seq 2 | {master} -s 2 -m 'truncate -s +1 big'")


@pytest.mark.parametrize(
    "change, is_reused",
    [
        ("touch m.py lib/util.py; echo > other.txt; export OTHER=1", True),
        ("echo 'word = 2' > lib/util.py", False),
        ("export DAY=2", False),
        ("echo 2 > ~/list", False),
        ("echo 2 > .hidden", False),
    ],
)
def test_resume_compares_the_snapshot(desk, change, is_reused):
    desk.write("lib/util.py", "word = 1\n")
    desk.write(
        "m.py", "import os, lib.util\nprint(lib.util.word, os.getenv('DAY'), *open('.hidden'))"
    )
    desk.script("r", 'cat; [ -e "$DESK/go" ]')
    desk.env |= {"DAY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    job = "mr-master --resume -m 'm.py | paste - ~/list' -r ./r -i in"
    desk.fails(f"echo 1 | tee ~/list .hidden > in; {job}")
    desk.go()
    done = desk.run(f"{change}; {job}")
    assert done.stdout == desk.ok(f"{change}; python3 m.py | paste - ~/list | LC_ALL=C sort")
    assert ("reused 1 task" in done.stderr) == is_reused


@pytest.mark.parametrize("mapper", ["cut -f1 in", "cat < in", "./m", 'wc -l "$MR_INPUT_FILE"'])
def test_a_mapper_that_reads_the_input_by_name_is_refused(desk, mapper):
    desk.script("m", "cat in")
    desk.env["M"] = mapper
    assert "stdin unread" in desk.fails('seq 400000 > in; mr-master -s 2M -m "$M" -i in')


def test_so_it_is_on_hosts_but_it_may_read_both(desk, host):
    desk.ok("seq 3 > in")
    assert "stdin unread" in desk.fails(f"{SSH} -m 'cut -f1 in' -i in hosts.txt")
    desk.same(f"{SSH} -s 2 -m 'grep -f in' --file in -i in hosts.txt", "cat in")
    desk.same("mr-master -s 2 -m 'grep -f in' -i in", "cat in")


def test_stderr_is_shown_once_and_within_a_limit(desk):
    desk.script("m", "echo 'no table\033' >&2; cat")
    assert desk.run("seq 9 | mr-master -s 2 -m ./m").stderr == "no table\\x1b\n"
    assert desk.run("seq 9 | mr-master -q -s 2 -m ./m").stderr == ""
    *shown, last = desk.run("seq 50 | mr-master -m 'cat >&2'").stderr.splitlines()
    assert shown == [str(n) for n in range(1, 21)] and "30 more lines" in last
    assert b"50" in desk.ok(last.partition("stderr: ")[2])


def test_failed_attempts_say_nothing(desk):
    desk.script("m", "[ $MR_ATTEMPT = 2 ] || { echo trouble >&2; exit 3; }; cat")
    assert desk.run("echo | mr-master -m ./m").stderr == ""


def test_a_failure_of_hosts_alone_is_explained_and_replayed_there(desk, host):
    desk.write("far/installed.py", "")
    desk.write("m.py", "import installed\nprint('ran')\n")
    desk.env["PYTHONPATH"] = str(desk / "far")
    said = desk.fails(f"echo a > in; {SSH} -m m.py -i in hosts.txt")
    assert "lacks the module installed" in said and "--setup" in said
    assert "No module named" in desk.fails(re.search("replay: (.*)", said)[1])


def test_a_script_that_points_into_a_venv(desk, host):
    desk.ok("python3 -m venv --without-pip v")
    desk.write("m.py", f"#!{desk.dir}/v/bin/python\nprint('ran')\n")
    assert desk.ok("echo | mr-master -m m.py") == b"ran\n"
    assert "--setup" in desk.fails(f"echo | {SSH} -m m.py hosts.txt")
    setup = "python3 -m venv --without-pip v && . v/bin/activate"
    assert desk.ok(f"echo | {SSH} -m 'python m.py' --setup '{setup}' hosts.txt") == b"ran\n"


def test_a_reducer_may_use_the_input_as_a_table(desk, host):
    assert desk.ok(f"seq 5 > in; {SSH} -m cat -r 'head -1 in; wc -l' -i in hosts.txt") == b"1\n5\n"


def test_absolute_paths_in_variables_travel_and_those_in_scripts_are_missed_aloud(desk, host):
    desk.env["STOP"] = str(desk.write("stop.txt", "found\n"))
    desk.write("m.sh", f'cat "$STOP"; cat {desk.write("other.txt", "x")} 2> /dev/null; :')
    assert "--file other.txt" in desk.fails(f"echo | {SSH} -m m.sh hosts.txt")
    assert desk.ok(f"rm other.txt; echo | {SSH} -m m.sh hosts.txt") == b"found\n"


@pytest.mark.parametrize(
    "name, travels",
    [
        ("api_keys.json", 0),
        ("myToken.txt", 0),
        ("dbpass.txt", 0),
        ("keys.txt", 1),
        ("tokens.py", 1),
    ],
)
def test_which_names_look_secret(desk, name, travels):
    desk.write(name, "")
    desk.write("m.py", f"open('{name}')")
    assert (name in travelling(desk, "-m m.py")) == travels


@pytest.mark.parametrize(
    "name, script",
    [
        ("m.py", 'x = 1  # as in \'a.txt\'\n"""It reads\n\'a.txt\'\n"""'),
        ("m.py", "import glob; glob.glob('*.txt'), print('see a.txt'), open('a.txt', 'w')"),
        (
            "m.py",
            "import subprocess; print('a.txt b'), 'secrets/db.yml', 'keys/../.hidden/x', 'link'",
        ),
        ("m.py", "__file__, '/a.txt', '<a.txt'"),
        ("m.js", "console.error('please use a.txt or read from a.txt')"),
        ("m.pl", "s/'//g; # don't read \"a.txt\"\n=pod\n'a.txt'\n=cut\n__END__\n'a.txt'"),
        ("m.js", "/* 'a.txt' */ x = 1 // 'a.txt'"),
        ("m.pl", 'print $#a; # "a.txt"'),
        ("m.sh", "echo a.txt # cat a.txt\ngrep a.txt; cat *.txt secrets/db.yml"),
    ],
)
def test_what_a_script_does_not_name_stays(desk, name, script):
    for path in ("a.txt", "secrets/db.yml", ".hidden/x"):
        desk.write(path, "x\n")
    (desk / "link").symlink_to(".hidden/x")
    desk.write(name, script + "\n")
    assert travelling(desk, f"-m {name}") == {name}


def test_a_line_of_many_words_is_read_in_one_pass(desk):
    desk.write("patterns", "x\n")
    words = " ".join(f"-e p{n}" for n in range(10_000))
    desk.write("m.sh", f"grep {words} -f patterns | cat -n\n")
    assert travelling(desk, "-m m.sh") == {"m.sh", "patterns"}


@pytest.mark.parametrize(
    "name, script",
    [
        ("m.py", "print(f\"{os.getenv('AA')}\")  # or BB in the environment"),
        ("m.py", "os.path.expandvars('$AA/x')"),
        ("m.py", "for name in ['AA']:\n    os.environ[name]"),
        ("m.js", "const {AA = 1} = process.env"),
        ("m.pl", 's#a#b#; print "$ENV{ AA }"'),
        ("m.pl", "use Env qw(AA);"),
    ],
)
def test_ways_to_name_a_variable(desk, name, script):
    desk.write(name, script + "\n")
    desk.env |= {"AA": "1", "BB": "2"}
    assert travelling(desk, f"-m {name}", "variables") == {"AA"}
