"""--overwrite keeps a result from its own input, and from no input at all."""

import pytest
from harness import wait_for
from sshd import SSH

COMMANDS = ["mr-master -m 'head -n 1' -i", "mr-split -s 2"]


@pytest.fixture(autouse=True)
def result(desk):
    desk.ok("seq 3 | mr-master -m cat -o out")


def is_kept(desk):
    return desk.ok("cat out/*") == b"1\n2\n3\n"


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "before, source",
    [
        ("", "- < out/part-00000"),
        ("exec < out/part-00000; read -r first;", "-"),
        ("", "/dev/fd/7 7< out/part-00000"),
        ("ln -s out/part-00000 link;", "link"),
        ("ln -s out link;", "'link/p*'"),
        ("ln out/part-00000 link;", "- < out/part-00000"),
    ],
)
def test_its_own_input_is_refused(desk, command, before, source):
    assert "this job's input" in desk.refuses(f"{before} {command} {source} -o out --overwrite")
    assert is_kept(desk)


def test_its_own_input_under_another_mount_on_a_host_is_refused(desk, host):
    line = f"{SSH} -m 'head -n 1' -i h1:{desk.door}/out -o out --overwrite hosts.txt"
    assert "this job's input" in desk.refuses(line) and is_kept(desk)


def test_a_hard_linked_copy_is_another_file(desk):
    desk.ok("mkdir copy; ln out/part-* copy; mr-master -m 'head -n 1' -i copy -o out --overwrite")
    assert desk.ok("cat out/* copy/*") == b"1\n1\n2\n3\n"


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "make", ["mkdir in", "mkdir -p in/sub; touch in/.keep", "touch in", "gzip < /dev/null > in"]
)
def test_no_input_is_refused(desk, command, make):
    assert "is kept" in desk.fails(f"{make}; {command} in -o out --overwrite") and is_kept(desk)


@pytest.mark.parametrize("option", ["--header", "--skip-header"])
def test_a_header_alone_is_no_input(desk, option):
    assert "is kept" in desk.fails(
        f"echo id > in; mr-master {option} -m cat -i in -o out --overwrite"
    )


def test_no_input_on_hosts_is_refused(desk, cluster):
    (cluster[0].home / "log").touch()
    cluster[1].authorized.write_text("")
    for source in ("h1:log", "h2:log --allow-missing 1", "h1:log --replicas 2"):
        assert "is kept" in desk.fails(f"{SSH} -m cat -i {source} -o out --overwrite hosts.txt")
    assert is_kept(desk)
    wait_for(lambda: not any(host.stored() for host in cluster))


def test_one_empty_input_among_others_is_named(desk):
    done = desk.run("mkdir disk; echo a > in; mr-master -m cat -i in -i disk -o out --overwrite")
    assert "warning: disk has no file" in done.stderr


def test_names_of_as_many_bytes_as_a_name_may_have(desk):
    name = "\u65e5" * 85
    job = f"mr-master -m cat -o {name} --overwrite --report {name[2:]}.json"
    assert desk.ok(f"seq 2 | {job} && seq 3 | {job} && cat {name}/part-*") == b"1\n2\n3\n"
    assert desk.report(f"{name[2:]}.json")["exit_status"] == 0
