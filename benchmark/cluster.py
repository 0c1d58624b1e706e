"""Measurements on hosts in network namespaces of this machine, each with a real sshd."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator

from measure import CLEAN, HERE, WORK, data, in_turns, row, shell, table

SPACE = f"mr-benchmark-{os.getpid()}"
MASTER = f"ip netns exec {SPACE}"
KEYS = WORK / "cluster"
JOB = f"{MASTER} mr-master -F {KEYS}/config"
RATE = 200e6


@contextlib.contextmanager
def hosts(count: int, rate: float = 0) -> Iterator[list[str]]:
    """With links of that many bits a second, if it is given."""
    names, daemons = [f"192.0.2.{n}" for n in range(1, count + 1)], []
    shell(f"""rm -rf {KEYS}; mkdir -p {KEYS} /run/sshd; cd {KEYS}; ssh-keygen -q -t ed25519 -N '' -f key
        echo "* $(cat key.pub)" > known; printf 'IdentityFile {KEYS}/key\\nUserKnownHostsFile {KEYS}/known\\n' > config
        ip netns add {SPACE}; ip -n {SPACE} link add net address 02:00:00:00:00:01 type bridge
        ip -n {SPACE} addr add 192.0.2.254/24 dev net; ip -n {SPACE} link set net up""")
    try:
        for number, name in enumerate(names):
            own, shape = f"{SPACE}-{name}", f"root tbf rate {rate:.0f}bit burst 256k latency 50ms"
            shell(f"""mkdir {KEYS}/{name}; echo {name} >> {KEYS}/hosts; ip netns add {own}
                ip -n {SPACE} link add to{number} type veth peer net netns {own}
                ip -n {SPACE} link set to{number} master net up
                ip -n {own} addr add {name}/24 dev net; ip -n {own} link set net up""")
            if rate:
                shell(
                    f"tc -n {own} qdisc add dev net {shape}; tc -n {SPACE} qdisc add dev to{number} {shape}"
                )
            settings = [
                f"HostKey {KEYS}/key",
                f"AuthorizedKeysFile {KEYS}/key.pub",
                "StrictModes no",
                "PidFile none",
            ]
            settings.append(f"SetEnv HOME={KEYS}/{name} TMPDIR={KEYS}/{name}")
            command = ["ip", "netns", "exec", own, "/usr/sbin/sshd", "-D", "-f", os.devnull]
            daemons.append(subprocess.Popen([*command, *(f"-o{setting}" for setting in settings)]))
            shell(f"until ip netns exec {own} ss -Hltn | grep -q :22; do sleep 0.02; done")
        yield names
    finally:
        for daemon in daemons:
            daemon.send_signal(signal.SIGTERM)
            daemon.wait()
        shell(
            f"for space in $(ip netns list | cut -d' ' -f1 | grep ^{SPACE}); do ip netns delete $space; done"
        )


def _received(count: int) -> int:
    """Bytes that all hosts have received, from the counters of the bridge's ports."""
    links = json.loads(shell(f"ip -n {SPACE} -s -j link show master net"))
    return sum(link["stats64"]["tx"]["bytes"] for link in links[:count])


def _share_out(names: list[str], kind: str, megabytes: int) -> None:
    for number, name in enumerate(names, 1):
        shell(f"split -n l/{number}/{len(names)} {data(kind, megabytes)} > {KEYS}/{name}/{kind}")


def _links() -> None:
    with hosts(4, RATE) as names:
        _share_out(names, "records", 1000)
        line = f"{JOB} -j 1 -m cat -r cksum -R auto -i '*:~/records' {KEYS}/hosts > /dev/null"
        samples = []
        with subprocess.Popen(["bash", "-c", line], cwd=HERE, env=CLEAN) as job:
            while job.poll() is None:
                samples.append((time.monotonic(), _received(4)))
                time.sleep(0.1)
        total = samples[-1][1] - samples[0][1]
        began, ended = (
            next(s for s in samples if s[1] - samples[0][1] > part * total)
            for part in (0.005, 0.995)
        )
        used = 8 * (ended[1] - began[1]) / (ended[0] - began[0]) / (4 * RATE)
        row("links' use while 1 GB is shuffled among 4 hosts at 200 Mbit/s", f"{used:.0%}")

        _share_out(names, "text", 200)
        before, count = _received(4), "-m 'mawk -f words.awk' -r 'mawk -f sum.awk' -R auto"
        shell(f"{JOB} {count} -i '*:~/text' --report ~/r.json {KEYS}/hosts > /dev/null")
        mapped = json.loads((WORK / "r.json").read_text())["counters"]["unixmr"]["map output bytes"]
        row(
            "share of map output that a word count without a combiner moves",
            f"{(_received(4) - before) / mapped:.1%}",
        )


def _slow_links() -> None:
    with hosts(4, 100e6) as names:
        _share_out(names, "log", 400)
        before = _received(4)
        shell(f"{JOB} -r cksum -R auto -i '*:~/log' {KEYS}/hosts > /dev/null")
        moved = (_received(4) - before) / data("log", 400).stat().st_size
        row("share of 400 MB of logs that a sort moves among 4 hosts at 100 Mbit/s", f"{moved:.0%}")


def _small_question() -> None:
    with hosts(4) as names:
        _share_out(names, "log", 4)
        question = "grep -c ' 404 '"
        each = f'{MASTER} ssh -F {KEYS}/config $h "{question} < {KEYS}/$h/log"'
        lines = {
            "ssh": f"(for h in {' '.join(names)}; do {each} & done; wait) | sort",
            "ours": f"""{MASTER} mr-pipe -F {KEYS}/config --each-file -i '*:~/log' "{question}" {KEYS}/hosts | sort""",
        }
        ssh, ours = in_turns(lines, rounds=9).values()
        row(
            "a count in 1 MB on each of 4 hosts, against ssh to all at once",
            f"{ours:.2f} s / {ssh:.2f} s",
        )


def cluster() -> None:
    table("measure", "result")
    _small_question()
    _links()
    _slow_links()
    with hosts(32) as names:
        waiting = (
            "seq 100 195 | " + JOB + " -j 1 -s 1 -m 'sleep 0.75; cat' <(head -n {} ~/cluster/hosts)"
        )
        logins = f"for h in {' '.join(names)}; do {MASTER} ssh -F {KEYS}/config $h python3 -c pass & done; wait"
        lines = {"ssh": logins, "ours": f"echo a | {JOB} -m cat {KEYS}/hosts"}
        ssh, ours = in_turns(lines, rounds=5, compare=False).values()
        row(
            "a tiny job on 32 hosts, against `ssh HOST python3 -c pass` on all",
            f"{ours:.2f} s / {ssh:.2f} s",
        )
        one, eight = in_turns({str(n): waiting.format(n) for n in (1, 8)}, rounds=1).values()
        row("8 hosts against one, 96 maps that wait 0.75 s", f"{one / eight:.1f}x")
