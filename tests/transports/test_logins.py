"""We log in wherever the real ssh does, and nowhere else."""

import getpass
import os
import shutil

import pytest
from sshd import SSH, make_key

from unixmr.transports.shell import Refused, TurnedAway, failure_from

USER = getpass.getuser()
AGENT = "TMPDIR=/tmp ssh-agent sh -c 'ssh-add -q {} && exec \"$@\"' sh"


@pytest.fixture
def h1(desk, cluster):
    desk.write("hosts.txt", "h1\n")
    return cluster[0]


def logs_in(desk, prefix=""):
    theirs = desk.ok(
        f"{prefix} ssh -T -F ssh_config -o BatchMode=yes h1 echo in 2> /dev/null < /dev/null; :"
    )
    ours = desk.ok(f"echo in | {prefix} {SSH} -m cat hosts.txt; :")
    assert ours == theirs
    return bool(ours)


def test_a_plain_host_needs_no_ssh_session(desk, h1):
    desk.script("bin/ssh", f'[ "$1" = -G ] && exec {shutil.which("ssh")} "$@"')
    assert desk.ok(f"echo in | PATH=$PWD/bin:$PATH {SSH} -m cat hosts.txt") == b"in\n"


@pytest.mark.parametrize(
    "server, client, works",
    [
        ("Ciphers chacha20-poly1305@openssh.com", "", True),
        ("KexAlgorithms sntrup761x25519-sha512@openssh.com", "", True),
        ("KexAlgorithms curve25519-sha256", "", True),
        ("Ciphers aes128-cbc", "", False),
        ("Ciphers aes128-ctr", "Ciphers aes256-ctr", False),
        ("", "PubkeyAuthentication no", False),
        ("", "PubkeyAcceptedAlgorithms rsa-sha2-512", False),
        ("", "BindAddress 127.0.0.2", True),
        ("", "RequestTTY force\nProxyJump none\nBindAddress 127.0.0.1", True),
        ("", "UserKnownHostsFile /dev/null\nNoHostAuthenticationForLocalhost yes", True),
        ("", "UserKnownHostsFile /dev/null\nKnownHostsCommand /bin/cat {known}", True),
        (
            "",
            "UserKnownHostsFile {desk}/late\nProxyCommand sh -c 'cp {known} late; exec {pipe}'",
            True,
        ),
        ("", "ProxyUseFdpass yes\nProxyCommand python3 {desk}/fdpass.py %h %p", True),
    ],
)
def test_settings(desk, cluster, h1, server, client, works):
    desk.write(
        "fdpass.py",
        "import socket, sys\nfar = socket.create_connection(sys.argv[1:3])\n"
        "socket.send_fds(socket.socket(fileno=1), [b'\\0'], [far.fileno()])\n",
    )
    h1.configure(server)
    pipe = "ssh -F ssh_config -W %h:%p h2"
    cluster.configure(
        "Host h1\n" + client.format(known=cluster.known_hosts, desk=desk.dir, pipe=pipe)
    )
    assert logs_in(desk) == works


def test_setenv_is_passed(desk, cluster, h1):
    h1.configure("AcceptEnv GREETING")
    cluster.configure("SetEnv GREETING=hello")
    assert desk.ok(f"echo | {SSH} -m 'echo $GREETING' hosts.txt") == b"hello\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give its account an empty password")
def test_the_none_method(desk, h1):
    desk.write("shadow", "root::1::::::\n")
    h1.mounts.append(f"mount --bind {desk.door}/shadow /etc/shadow")
    h1.configure("PasswordAuthentication yes\nPermitEmptyPasswords yes\nPermitRootLogin yes")
    h1.authorized.write_text("")
    assert logs_in(desk)


@pytest.mark.parametrize("comment", ["''", "$'caf\\xe9'", "caf\u00e9"])
def test_keys_with_odd_comments(desk, cluster, h1, comment):
    desk.ok(f"ssh-keygen -q -t ed25519 -N '' -C {comment} -f key; cp key.pub {h1.authorized}")
    cluster.configure(identity=desk / "key")
    assert logs_in(desk)
    cluster.configure(identity="/dev/null")
    assert logs_in(desk, AGENT.format("key"))


def test_a_key_that_others_may_read(desk, cluster, h1):
    cluster.key.chmod(0o644)
    assert not logs_in(desk)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_key_in_the_agent_with_its_certificate_on_disk(desk, cluster, h1, kind):
    make_key(desk / "key", kind)
    h1.authorized.write_text("cert-authority " + make_key(desk / "ca"))
    desk.ok(
        f"ssh-keygen -q -s ca -I me -n {USER} key.pub; cp key open; ssh-keygen -q -p -N locked -f key"
    )
    cluster.configure(identity=desk / "key")
    assert logs_in(desk, AGENT.format("open"))


def test_a_key_file_is_not_tried_before_the_agent(desk, cluster, h1):
    forced = f'command="touch {desk / "forced"}" ' + make_key(desk / "deploy")
    h1.authorized.write_text(h1.authorized.read_text() + forced)
    cluster.configure(identity=desk / "deploy")
    desk.ok("sed -i /IdentitiesOnly/d ssh_config")
    assert logs_in(desk, AGENT.format(cluster.key)) and not (desk / "forced").exists()


def test_an_unrelated_key_in_the_agent_never_prompts(desk, cluster, h1):
    make_key(desk / "other")
    desk.script("ask", 'touch "$DESK/asked"')
    desk.env |= {"SSH_ASKPASS": str(desk / "ask"), "DISPLAY": ":0"}
    cluster.configure(identity="/dev/null")
    assert logs_in(desk, AGENT.format(f"-c other && ssh-add -q {cluster.key}"))
    assert not (desk / "asked").exists()


@pytest.mark.parametrize(
    "known, works",
    [
        ("@cert-authority * {ca}", True),
        ("@cert-authority * {ca}[127.0.0.1]:{port} {stale}", True),
        ("@revoked * {ca}", False),
    ],
)
def test_host_certificates(desk, cluster, h1, known, works):
    ca = make_key(desk / "ca")
    desk.ok(f"ssh-keygen -q -s ca -h -I h1 -n 127.0.0.1 {h1.root}/key.pub")
    h1.configure(f"HostCertificate {h1.root}/key-cert.pub")
    cluster.known_hosts.write_text(known.format(ca=ca, port=h1.port, stale=cluster[1].public_key))
    cluster.configure("StrictHostKeyChecking accept-new")
    assert logs_in(desk) == works


def test_a_login_that_is_cut_short_is_told_from_a_refusal_and_from_a_busy_server():
    assert type(failure_from("Connection closed by 192.0.2.1 port 22", "")) is TurnedAway
    assert type(failure_from("me@h: Permission denied (publickey).", "")) is Refused
    busy = "kex_exchange_identification: Connection closed by remote host"
    assert not isinstance(failure_from(busy, ""), (TurnedAway, Refused))
