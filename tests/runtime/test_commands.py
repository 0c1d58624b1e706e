"""CMD: scripts as people save them, and pipelines stage by stage."""

import pytest

from unixmr.shell.command_lines import parse

BOM = "\ufeff"
GUARDED = '#!/bin/bash\nmain() { tr a-z A-Z; }\nif [ "${BASH_SOURCE[0]}" = "$0" ]; then main; fi\n'


@pytest.mark.parametrize(
    "name, text, command",
    [
        ("m.sh", "tr a-z A-Z\n", "m.sh"),
        ("my (1).sh", "#!/bin/sh\rtr a-z A-Z\r", "my (1).sh"),
        ("M.SH", BOM + "#!/bin/sh -\r\ntr a-z A-Z\r\n", "cat | M.SH"),
        ("m", GUARDED.replace("\n", "\r\n"), "m"),
        ("m", "#!/bin/sh\r\ntr a-z A-Z\r\n", "true && sh m"),
        ("m.sh", '. "$(dirname "$0")/lib.sh"\r\nup\r\n', "nice m.sh"),
        ("m.awk", BOM + "{ print toupper($0) }\r\n", "awk -f m.awk"),
        ("m.awk", "{ print toupper($0) }\r\n", "env X=1 m.awk 2> /dev/null"),
        ("my m.py", BOM + "#!/usr/bin/env python3\r\nprint(input().upper())\r\n", '"my m.py"'),
    ],
)
def test_a_script_runs_as_it_was_saved(desk, name, text, command):
    desk.write("lib.sh", "up() { tr a-z A-Z; }\r\n")
    script = desk.write(name, text)
    assert desk.ok(f"echo a | mr-master -m '{command}'") == b"A\n"
    assert script.read_bytes() == text.encode()


def test_an_empty_script_is_refused(desk):
    desk.write("m.sh", "")
    assert "m.sh is empty" in desk.fails("echo a | mr-master -m m.sh")


def test_a_file_does_not_stand_in_for_a_program(desk):
    desk.write("cat", "data\n")
    assert desk.ok("echo a | mr-map cat") == b"a\n"


@pytest.mark.parametrize(
    "command, passes",
    [
        ("./fails | cat", False),
        ("./fails 2> /dev/null |\ncat", False),
        ("cat | ./fails | cat", False),
        ("grep absent | cat", True),
        ("LC_ALL=C grep absent", True),
        ("grep -f absent", False),
        ("cat | head -n 1", True),
        ("python3 -c 'while True: print(1)' | head -n 1", True),
        ("./fails; true", True),
        ("true", True),
        ("kill -9 $$", False),
        ("./fails | (cat)", False),
        ("grep absent 2>&1", True),
        ("grep absent < absent", False),
        ("true; sh -c 'kill -9 $$' | cat", False),
        ("true && sh -c 'kill $$' | cat 2> /dev/null | cat", False),
        ("echo \"$(sh -c 'kill -9 $$' | cat)\"", False),
        ("true; yes | head -n 1", True),
        ("true; ./fails | cat", True),
        ("true; cat | ./fails", False),
        ("true; ! cat | ./fails", True),
    ],
)
def test_which_endings_are_failures(desk, command, passes):
    desk.script("fails", "cat; exit 3")
    desk.ok("seq 400000 > in")
    desk.env["COMMAND"] = command
    desk.run('mr-map "$COMMAND" < in > /dev/null', status=0 if passes else 1)


def test_ok_status(desk):
    assert desk.ok("echo a | mr-master -m 'cat; exit 3' --ok-status 3") == b"a\n"


@pytest.mark.parametrize(
    "line, stages",
    [
        ("a 'x|y' | b \"|\" \\| | c > f", 3),
        ('a "$X" | b ${Y}', 2),
        ("a || b", 1),
        ("a | while read x; do b | c; done", 2),
        ('a "$(b | c)" | d', 2),
        ("a | b 2> f | c < g; # d | e", 3),
        ("a && b | c 2> f | d", 1),
        ("a | b &", 1),
        ("! a | b", 1),
        ("a |& b", 1),
        ("a `b | c`", 1),
        ("a 'unclosed | b", 1),
        ("a # | b", 1),
    ],
)
def test_only_plain_pipelines_are_taken_apart(line, stages):
    assert len(parse(line)) == stages
