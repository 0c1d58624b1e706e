"""Help, completion, and the remedies for common mistakes."""

import os
import pty
import select
import subprocess

import pytest


@pytest.mark.parametrize("line, status, advice", [
    ("echo 'a 1' | mr-master -r @sum", 1, "put a tab between"),
    ("echo 'a 1' | mr-reduce @p99", 1, "put a tab between"),
    ("echo a | mr-master -r count", 1, "write @count"),
    ("echo a | mr-reduce count,p99", 1, "write @count,p99"),
    ("echo a | mr-master -r sum", 2, "write @sum"),
    ("mr-master -i web1:/var/log/x", 2, "-H web1"),
    ("echo 'GET /' | tee a.txt > b.txt; mr-master -i ?.txt", 2, "put quotes"),
    ("echo word | tee a.log > b.log; mr-master -i *.log", 2, "put quotes"),
    ("touch a.log b.log c.log; mr-pipe sort -i *.log", 2, "put quotes"),
    ("truncate -s 300M in; mr-master -i in", 1, "NUL bytes"),
    ("echo a | mr-master -r '@sum | gzip'", 2, "must stand alone"),
    ("echo a | mr-pipe 'sort | @sum'", 1, "mr-reduce @sum"),
    ("mr-master -i '*:/absent'", 1, "name hosts with -H"),
    ("mr-master -i 'web*:/absent'", 2, "name hosts with -H"),
    ("touch a.fq; mr-master -i '*.{fq,fastq}'", 1, "braces are not expanded"),
    ("echo '{} {}' > rows; mr-master -m cat rows", 2, "given with -i"),
    ("printf 'id,n\\na,1\\n' > in; mr-master -m cat -t, -r @sum -i in", 1, "--skip-header"),
    ("printf 'a\\tx\\n' > in; mr-master -m cat -r @sum -i in", 1, "| mr-reduce @sum"),
    ("echo a | mr-master --header -k1,1", 2, "--keep-header"),
    ("echo a | mr-master --csv -t, -k1,1", 2, "knows no quotes"),
    ("seq 9 > in; mr-master -m 'cat in' -i in --file in", 1, "stdin unread"),
])  # fmt: skip
def test_a_first_mistake_gets_its_remedy(desk, line, status, advice):
    assert advice in desk.fails(line, status)


def test_help_opens_with_examples_and_the_common_options(desk):
    text = desk.ok("mr-master --help").decode()
    assert (
        text.index("mr-master -m")
        < text.index("key<TAB>value")
        < text.index("--mapper")
        < text.index("Faults:")
    )
    assert "x>=" not in text


@pytest.mark.parametrize(
    "typed, completed", [("-r @su", "-r @sum"), ("-c @sum -r @med", "-r @median")]
)
def test_completion_in_a_real_bash(desk, typed, completed):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        ["bash", "--norc", "-i"], env=desk.env, cwd=desk.dir, start_new_session=True, **streams
    ) as bash:
        # Ctrl-A goes to the line's start, so that the completed line is printed and not run.
        setup = 'eval "$(_MR_MASTER_COMPLETE=bash_source mr-master)"'
        os.write(ours, f"{setup}\nmr-master {typed}\t\x01echo > typed \nexit\n".encode())
        while bash.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 4096)
    assert (desk / "typed").read_text().strip().endswith(completed)


@pytest.mark.parametrize(
    "words, offered",
    [
        ("mr-master --ove", "--overwrite"),
        ("mr-reduce @su", "@sum"),
        ("mr-streaming -num", "-numReduceTasks"),
    ],
)
def test_shell_completion(desk, words, offered):
    program = words.split()[0]
    variable = f"_{program.upper().replace('-', '_')}_COMPLETE"
    assert (
        offered
        in desk.ok(f"COMP_WORDS='{words}' COMP_CWORD=1 {variable}=bash_complete {program}").decode()
    )
