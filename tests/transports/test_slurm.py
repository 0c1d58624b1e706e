"""--slurm on a real Slurm of three nodes, each daemon in a network namespace of its own."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import COUNT, ROOT, assert_same, lines_of, wait_for

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
NEEDED = ("slurmctld", "slurmd", "srun", "munged", "ip", "unshare")
NODES = ("n1", "n2", "n3")

pytestmark = [
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(shutil.which(name, path=PATH) for name in NEEDED),
        reason="needs root, iproute2, and Slurm: slurmctld, slurmd, slurm-client and munge",
    )
]

CONFIG = """ClusterName=test
SlurmctldHost=head(192.0.2.9)
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}
SlurmctldPidFile={root}/head.pid
SlurmdPidFile={root}/%n.pid
SlurmdSpoolDir={root}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
NodeName=n[1-3] NodeAddr=192.0.2.[1-3] CPUs=2 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
"""


def ip(*words):
    return subprocess.run(
        ["ip", *words], env={"PATH": PATH}, check=True, capture_output=True
    ).stdout


class Slurm:
    def __init__(self, root):
        self.root, self.spaces, self.daemons = root, {}, []
        self.variables = {"PATH": PATH, "SLURM_CONF": str(root / "slurm.conf")}

    def start(self):
        (self.root / "slurm.conf").write_text(CONFIG.format(root=self.root))
        (self.root / "cgroup.conf").write_text(
            "CgroupPlugin=cgroup/v1\n"
        )  # Unused, and not probed.
        (self.root / "key").write_bytes(os.urandom(128))
        (self.root / "key").chmod(0o600)
        for name in ("head", *NODES):
            self.connect(name)
        files = {
            "socket": "munge.socket",
            "key-file": "key",
            "pid-file": "munge.pid",
            "seed-file": "seed",
        }
        self.run_on(
            "head",
            "munged",
            "-F",
            "-f",
            *(f"--{name}={self.root / file}" for name, file in files.items()),
        )
        wait_for((self.root / "munge.socket").exists)
        self.run_on("head", "slurmctld", "-D")
        for name in NODES:
            (self.root / name).mkdir()
            self.run_on(name, "slurmd", "-D", "-N", name)
        idle = f"{self.enter} sinfo --noheader --Node --states=idle --responding"
        wait_for(
            lambda: (
                subprocess.run(idle.split(), env=self.variables, capture_output=True).stdout.count(
                    b"idle"
                )
                == 3
            )
        )

    def connect(self, name):
        space = self.spaces[name] = f"{self.root.name}-{name}"
        ip("netns", "add", space)
        ip("-n", space, "link", "set", "lo", "up")
        if name == "head":
            ip("-n", space, "link", "add", "net", "address", "02:00:00:00:00:09", "type", "bridge")
            self.enter = f"{shutil.which('ip', path=PATH)} netns exec {space}"
        else:
            ip(
                "-n",
                self.spaces["head"],
                "link",
                "add",
                name,
                "type",
                "veth",
                "peer",
                "net",
                "netns",
                space,
            )
            ip("-n", self.spaces["head"], "link", "set", name, "master", "net", "up")
        ip(
            "-n",
            space,
            "addr",
            "add",
            f"192.0.2.{9 if name == 'head' else name[1]}/24",
            "dev",
            "net",
        )
        ip("-n", space, "link", "set", "net", "up")

    def run_on(self, name, *command):
        inside = ["ip", "netns", "exec", self.spaces[name], "unshare", "--uts", "sh", "-c"]
        with open(self.root / f"{name}.log", "ab") as log:
            words = [*inside, f'hostname {name}; exec "$@"', "sh", *command]
            self.daemons.append(subprocess.Popen(words, env=self.variables, stdout=log, stderr=log))

    def kill(self, name):
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in ip("netns", "pids", self.spaces[name]).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), number)

    def close(self):
        for name, space in self.spaces.items():
            self.kill(name)
            ip("netns", "delete", space)
        for daemon in self.daemons:
            daemon.wait()


@pytest.fixture
def slurm(desk):
    with tempfile.TemporaryDirectory(prefix="slurm-") as root:  # Short, for munge's socket.
        slurm = Slurm(Path(root))
        desk.env["SLURM_CONF"] = slurm.variables["SLURM_CONF"]
        try:
            slurm.start()
            yield slurm
        finally:
            slurm.close()


def test_a_job_outlives_a_node(desk, slurm):
    desk.text("in")
    desk.gated("m", "sh map.sh")
    master = f"mr-master --slurm --host-timeout 5 -s 40K -R 4 {COUNT} -m ./m --file map.sh -i in --report r.json"
    job = desk.start(
        f"SLURM_LABELIO=1 {slurm.enter} salloc -Q --nodes=3 --cpus-per-task=2 --no-kill {master}"
    )
    wait_for(lambda: sorted(lines_of(desk / "m.began")) == sorted(NODES * 2))
    slurm.kill("n2")
    desk.go()
    assert_same(desk.finish(job).stdout, desk.word_count("in"))
    assert [host["state"] for host in desk.report()["hosts"]] == ["up", "lost", "up"]


def test_a_pipeline(desk, slurm):
    desk.text("in", 3000)
    line = r"tr -s ' ' '\n' | sort | uniq -c | sort -rn | tac"
    salloc = f"{slurm.enter} salloc -Q --nodes=3"
    desk.same(f'{salloc} mr-pipe --slurm -s 20K -i in "{line}"', f"cat in | {line}")


def test_the_sbatch_example(desk, slurm):
    shutil.copytree(ROOT / "examples", desk / "examples")
    submit = f"{slurm.enter} sbatch --wait ../slurm/wordcount.sbatch input.txt out > /dev/null"
    desk.same(
        f"cd examples/wordcount; {submit} && cat out/part-*", "cd examples/wordcount; ./job.sh"
    )


def test_a_worker_gets_all_cpus_although_nodes_are_private(desk, slurm):
    real = shutil.which("scontrol")
    desk.script(
        "bin/scontrol",
        f'case "$*" in *"show node"*) echo denied >&2; exit 1;; esac; exec {real} "$@"',
    )
    master = "env PATH=$PWD/bin:$PATH SLURM_CPU_BIND=cores SLURM_EXACT=1 mr-master --slurm -m nproc -i in"
    assert (
        desk.ok(f"echo > in; {slurm.enter} salloc -Q --nodes=1 --cpus-per-task=2 {master}")
        == b"2\n"
    )
