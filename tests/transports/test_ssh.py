"""Jobs over real sshd, with the set-ups that people have."""

import getpass
import shutil
import subprocess

import pytest
from harness import COUNT, PYTHON, assert_same, files_in, lines_of, wait_for
from sshd import SSH, make_key

WHERE = f"echo | {SSH} -m 'echo $MR_HOST' one.txt"


@pytest.fixture
def h1(desk, cluster):
    desk.write("one.txt", "h1\n")
    return cluster[0]


def meeting(desk, command):
    """A script that waits until all three hosts have run it, so that each takes part."""
    wait = 'until [ "$(sort -u "$DESK/met" | wc -l)" -ge 3 ]; do sleep 0.02; done'
    desk.script("meet", f'echo "$MR_HOST" >> "$DESK/met"\n{wait}\nexec {command}')


@pytest.mark.parametrize("route", [pytest.param("", marks=pytest.mark.first_login), "--no-listen"])
def test_the_main_job_leaves_the_hosts_clean(desk, cluster, route):
    desk.records("in", 40_000)
    meeting(desk, "cat")
    done = desk.run(
        f"cat in | {SSH} {route} -s 300K -R 4 -m ./meet -r cat --report r.json hosts.txt"
    )
    assert_same(done.stdout, desk.ok("LC_ALL=C sort in"))
    assert desk.report()["relayed"] == bool(route)
    assert [host.logins for host in cluster] == [1, 1, 1]
    wait_for(lambda: not any(host.processes() or host.kept() for host in cluster))


def test_a_port_that_cannot_be_reached_is_bypassed(desk, cluster):
    desk.write("hosts.txt", "1/h1 addr=127.0.0.1\n1/h2\n1/:\n")
    cluster[0].set_login("PATH=$PWD:$PATH")
    no_ports = "import socket, sys; socket.create_server = lambda *a, **k: socket.socket(99)"
    wrapper = cluster[0].home / "python3"
    wrapper.write_text(
        f'#!/bin/sh\nexec {PYTHON} "$1" "$2" "$3" "$4" -c "{no_ports}; $6" "$7" "$8"\n'
    )
    wrapper.chmod(0o755)
    desk.records("in", 40_000)
    meeting(desk, "cat")
    desk.same(f"{SSH} -s 600K -R 4 -m ./meet -i in --report r.json hosts.txt", "sort in")
    assert desk.report()["relayed"]


@pytest.mark.parametrize("partition", ["range", "hash"])
def test_a_host_without_the_native_module_gives_the_same_parts(desk, cluster, partition):
    cluster[1].set_login("export MR_SORTER=sort")
    desk.text("in")
    meeting(desk, "sh map.sh")
    options = f"-R 4 --partition {partition} -s 50K -r reduce.py -i in"
    done = desk.run(f"{SSH} -v -m ./meet --file map.sh {options} -o out hosts.txt")
    assert "does not load on h2" in done.stderr
    desk.same("cat out/part-*", f"mr-master -m map.sh {options}")


def test_files_travel_and_text_stays_text(desk, h1):
    desk.write("lib/words", "b\n")
    desk.write("../side/table", "from afar\n")
    desk.script("../afar.sh", 'cat table; echo "$NOTE"; grep -c "$(cat lib/words)"')
    options = f"--file lib --file ../side/table --env 'NOTE=$(id) !x' -m {desk.root}/afar.sh"
    assert desk.ok(f"echo b | {SSH} {options} one.txt") == b"$(id) !x\n1\nfrom afar\n"
    assert desk.ok(f"""printf 'a\\nb\\n' | {SSH} -m 'grep "$(cat lib/words)"' one.txt""") == b"b\n"
    desk.text("in", 100)
    assert_same(desk.ok(f"{SSH} {COUNT} -i in one.txt"), desk.word_count("in"))


@pytest.mark.first_login
@pytest.mark.parametrize("shell", ["bash", "tcsh", "fish"])
def test_any_login_shell_with_noisy_rc_files(desk, h1, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    h1.set_login("printf welcome; seq 500000 >&2; export LC_ALL=nowhere", shutil.which(shell))
    (h1.home / "json.py").write_text("raise SystemExit\n")
    assert desk.ok(f"echo | {SSH} -m 'echo $MR_HOST ${{LC_ALL-unset}}' one.txt") == b"h1 unset\n"


@pytest.mark.first_login
def test_a_damaged_or_unwritable_cache_does_no_harm(desk, h1):
    assert desk.ok(WHERE) == b"h1\n"
    next(path for path in files_in(h1.home) if path.name == "errors.py").write_text("broken(")
    assert desk.ok(WHERE) == b"h1\n"
    h1.set_login("export XDG_CACHE_HOME=/dev/null")
    assert desk.ok(WHERE) == b"h1\n"
    wait_for(lambda: not h1.kept())


def test_a_host_without_python_is_told_so(desk, h1):
    desk.write("one.txt", "h1 python=/absent/python\n")
    assert "no Python 3.9 or later as /absent/python;" in desk.fails(WHERE)
    desk.script("old", '[ "$1" = -V ] && echo Python 2.7.18 >&2; exit 2')
    desk.write("one.txt", f"h1 python={desk.door}/old\n")
    assert "only Python 2.7.18" in desk.fails(WHERE)


@pytest.mark.parametrize(
    "proxy",
    [
        "ProxyJump h2",
        "ProxyJump {user}@127.0.0.1:{port}",
        "ProxyCommand ssh -F ssh_config -W %h:%p h2",
    ],
)
def test_proxies_includes_and_letter_case(desk, cluster, h1, proxy):
    desk.write("extra", "Host h1\n  " + proxy.format(user=getpass.getuser(), port=cluster[1].port))
    cluster.configure(f"Include {desk / 'extra'}")
    desk.write("one.txt", "H1\r\n")
    assert desk.ok(WHERE) == b"h1\n"
    assert cluster[1].logins == 1


def test_hashed_wildcard_and_stale_known_hosts_lines(desk, cluster, h1):
    name, other = f"[127.0.0.1]:{h1.port}", cluster[1].public_key
    cluster.known_hosts.write_text(
        f"damaged\n@cert-authority * {other}{name} {other}*:{h1.port} {h1.public_key}"
    )
    assert desk.ok(WHERE) == b"h1\n"


@pytest.mark.first_login
@pytest.mark.parametrize(
    "entry, fix",
    [
        ("", "ssh -F ssh_config h1"),
        ("{name} {other}", "ssh-keygen -R"),
        ("{name} {own}@revoked * {own}", "revoked"),
    ],
)
def test_a_host_that_cannot_prove_itself_gets_nothing(desk, cluster, h1, entry, fix):
    cluster.known_hosts.write_text(
        entry.format(name=f"[127.0.0.1]:{h1.port}", other=cluster[1].public_key, own=h1.public_key)
    )
    assert fix in desk.fails(WHERE)
    assert h1.logins <= 2 and not files_in(h1.home)


def test_revoked_host_keys(desk, cluster, h1):
    cluster.configure(f"RevokedHostKeys {desk.write('revoked', h1.public_key)}")
    assert "revoked" in desk.fails(WHERE)


def test_accept_new_appends_and_still_refuses_a_change(desk, cluster, h1):
    cluster.configure("StrictHostKeyChecking accept-new")
    cluster.known_hosts.write_text("# mine\n")
    desk.ok(WHERE)
    assert [line.split()[-1] for line in lines_of(cluster.known_hosts)] == [
        "mine",
        h1.public_key.split()[1],
    ]
    cluster.known_hosts.write_text(f"[127.0.0.1]:{h1.port} {cluster[1].public_key}")
    assert "has changed" in desk.fails(WHERE)


def test_a_refused_login_is_final_and_the_job_goes_on(desk, cluster, h1):
    h1.authorized.write_text("")
    assert "no ssh-agent" in desk.fails(WHERE)
    assert h1.logins == 2  # By paramiko, and by ssh.
    desk.write("one.txt", "h1\nh2\n")
    done = desk.run(WHERE)
    assert done.stdout == b"h2\n" and "warning: h1" in done.stderr


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("certified", [False, True])
def test_a_locked_key_in_the_agent(desk, cluster, h1, kind, certified):
    key = desk.root / "locked"
    h1.authorized.write_text(make_key(key, kind))
    if certified:
        h1.authorized.write_text("cert-authority " + make_key(desk.root / "ca"))
        desk.ok(f"ssh-keygen -q -s ../ca -I test -n {getpass.getuser()} {key}.pub")
    cluster.configure("IdentitiesOnly yes", identity=key)
    lock = f"ssh-add -q {key} && ssh-keygen -q -p -N secret -f {key} > /dev/null && rm {key}.pub"
    desk.script("with-agent", f"{lock} && {WHERE}")
    assert desk.ok("TMPDIR=/tmp ssh-agent ./with-agent") == b"h1\n"
    assert "passphrase" in desk.fails(WHERE)


def test_a_key_in_pkcs8(desk, cluster, h1):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ecdsa", "-m", "PKCS8", "-N", "", "-f", desk / "key"], check=True
    )
    h1.authorized.write_text((desk / "key.pub").read_text())
    cluster.configure(identity=desk / "key")
    assert desk.ok(WHERE) == b"h1\n"


def test_rsh_by_ssh_which_joins_its_arguments(desk, cluster):
    desk.text("in")
    assert_same(
        desk.ok(f"mr-master --rsh 'ssh -F ssh_config {{host}}' {COUNT} -s 99K -i in hosts.txt"),
        desk.word_count("in"),
    )


def test_rsh_by_a_command_that_executes_its_arguments(desk):
    desk.script("enter", 'echo "$2" >> entered; shift 3; exec "$@"')
    desk.write("hosts.txt", "pod-[1-2] addr=127.0.0.1\n")
    desk.records("in")
    desk.same(
        "mr-master --rsh './enter -i {host} --' -m cat -R 2 -s 500K -i in hosts.txt", "sort in"
    )
    assert sorted(lines_of(desk / "entered")) == ["pod-1", "pod-2"]


def test_check_has_a_row_a_host_and_runs_nothing(desk, cluster):
    desk.script("m", 'touch "$DESK/ran"')
    *rows, files, _ = desk.ok(f"{SSH} --check -m ./m -r reduce.py hosts.txt").decode().splitlines()
    assert files == "files that travel: m, reduce.py"
    assert [row.split()[:2] for row in rows[1:]] == [["h1", "ok"], ["h2", "ok"], ["h3", "ok"]]
    assert all(row.endswith("direct") and "python3" in row for row in rows[1:])
    cluster[2].authorized.write_text("")
    message = desk.fails(f"{SSH} --check -m ./m -r no-such-tool hosts.txt")
    assert "h1: no-such-tool was not found" in message and "h3: it refused" in message
    assert not (desk / "ran").exists()
