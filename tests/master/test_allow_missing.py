"""--allow-missing leaves out hosts that are silent or have damaged files."""

import os
import socket

import pytest
from harness import lines_of, wait_for

FLEET = "-F ssh_config -H 'h[1-3]'"


def test_a_damaged_file_leaves_its_whole_host_out(desk, cluster):
    for host in cluster:
        desk.ok(f"cd {host.home}; echo {host.name} > log.1; seq 50000 | gzip > log.2.gz")
    os.truncate(cluster[0].home / "log.2.gz", 9000)
    job = f"mr-pipe {FLEET} -i '*:log.*' 'grep -e ^h -e ^777$'"
    assert "--allow-missing" in desk.fails(job)
    done = desk.run(f"{job} --allow-missing 1", 3)
    assert done.stdout == b"h2\n777\nh3\n777\n" and "h1: h1:log.2.gz is a damaged" in done.stderr


@pytest.mark.parametrize("returns", [True, False])
def test_others_start_while_a_host_is_silent(desk, cluster, returns):
    for host in cluster:
        desk.ok(f"cd {host.home}; seq 3 | sed s/^/{host.name}/ | split -l 2 - log.")
    desk.script("m", 'echo $MR_HOST >> "$DESK/ran"; cat')
    wait = f"until [ -e {desk.dir}/go ]; do sleep 0.02; done; {':' if returns else 'exit 255'}"
    desk.script("rsh", f'[ $1 != h2 ] || {{ {wait}; }}; exec ssh -F {desk.dir}/ssh_config "$@"')
    job = desk.start(
        "mr-pipe --rsh './rsh {host}' -H 'h1 h2 h3' --allow-missing 1 -i '*:log.*' 'mr-map -j auto ./m'"
    )
    wait_for(lambda: {"h1", "h3"} <= set(lines_of(desk / "ran")))
    desk.go()
    hosts = ["h1", "h2", "h3"] if returns else ["h1", "h3"]
    assert desk.finish(job, 0 if returns else 3).stdout.decode().split() == [
        h + n for h in hosts for n in "123"
    ]


def test_connect_timeout_covers_a_host_that_never_greets(desk):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        desk.ok("ssh-keygen -q -t ed25519 -N '' -f key; echo \"frozen $(cat key.pub)\" > known")
        settings = f"Port {silent.getsockname()[1]}\nHostKeyAlias frozen\nConnectTimeout 1\n"
        desk.write(
            "config",
            f"{settings}IdentityFile {desk / 'key'}\nUserKnownHostsFile {desk / 'known'}\n",
        )
        done = desk.run(
            "mr-pipe -F config -H ':,127.0.0.1' --allow-missing 1 --input-command 'echo a' cat", 3
        )
    assert done.stdout == b"a\n" and "within 1 s" in done.stderr
