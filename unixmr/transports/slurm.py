"""The nodes of the Slurm allocation that the master runs in."""

import contextlib
import os
import re
import subprocess
from functools import cache

from unixmr.runtime.errors import Error, UsageError, describe
from unixmr.runtime.system.environment import given_environment
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import CommandShell

# srun would take these as options, and label, redirect or multiply what is meant to be one pipe.
_STEP_SETTINGS = (
    "SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SLURM_NTASKS",
    "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK", "SSH_CONNECTION", "SLURM_HINT", "SLURM_EXACT", "SLURM_THREADS_PER_CORE",
    "SLURM_CPU_BIND", "SLURM_CPU_BIND_TYPE", "SLURM_CPU_BIND_LIST", "SLURM_CPU_BIND_VERBOSE",
)  # fmt: skip


def _scontrol(*words: str) -> str:
    try:
        done = subprocess.run(["scontrol", *words], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"cannot ask Slurm for the nodes: {describe(error)}") from None
    if done.returncode:
        raise Error(f"cannot ask Slurm for the nodes: {done.stderr.strip()}")
    return done.stdout


def cpus_per_node(text: str) -> list[int]:
    """Expands Slurm's notation, in which 4(x2),2 means 4, 4 and 2 CPUs."""
    groups = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", text)
    return [int(cpus) for cpus, times in groups for _ in range(int(times or 1))]


@cache
def allocation() -> list[HostSpec]:
    nodes, cpus = os.environ.get("SLURM_JOB_NODELIST"), os.environ.get("SLURM_JOB_CPUS_PER_NODE")
    if not nodes or not cpus:
        raise UsageError(
            "--slurm works inside an allocation; get one with"
            " `salloc --nodes=3 --no-kill mr-master --slurm ...`, or run it from an sbatch script"
        )
    names, slots = _scontrol("show", "hostnames", nodes).split(), cpus_per_node(cpus)
    if len(names) != len(slots):
        raise Error(f"Slurm lists {len(names)} nodes, but CPUs for {len(slots)}")
    described = ""
    with contextlib.suppress(Error):  # PrivateData=nodes denies this. We then use the names.
        described = _scontrol("--oneliner", "show", "node", nodes)
    addresses = dict(re.findall(r"(?m)^NodeName=(\S+) .*?\bNodeAddr=(\S+)", described))
    return [
        HostSpec(name, slots=n, addr=addresses.get(name))
        for name, n in zip(names, slots, strict=True)
    ]


def open_shell(spec: HostSpec) -> CommandShell:
    variables = {
        name: value for name, value in given_environment().items() if name not in _STEP_SETTINGS
    }
    step = ["--nodes=1", "--ntasks=1", f"--nodelist={spec.host}", "--unbuffered", "--overlap"]
    # Under task/affinity, the one task could otherwise be bound to one core.
    step += [f"--cpus-per-task={node.slots}" for node in allocation() if node.name == spec.name]
    step.append("--cpu-bind=none")
    return CommandShell(
        ["srun", *step, "--job-name=unixmr", "--export=ALL", "sh"], spec.host, variables
    )
