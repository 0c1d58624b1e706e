"""Which of the variables and exported functions that a job refers to go to its hosts."""

import re
from collections.abc import Collection, Mapping, Sequence

from unixmr.runtime.errors import UsageError
from unixmr.runtime.snapshot_spec import Variables, function_variable
from unixmr.runtime.system.environment import is_locale

# Whole names, since a user's own variable may start like one of these.
_OF_THE_MACHINE = (
    r"(MAN|CLASS|PYTHON|GO|NODE_|LOC|LD_LIBRARY_)?PATH|(JAVA_|PYTHON|GEM_)?HOME|(OLD)?PWD|TMPDIR|_"
    r"|SHELL|SHLVL|HOSTNAME|DISPLAY|IFS|BASH_ENV|VIRTUAL_ENV|PERL5LIB|LD_PRELOAD|DYLD_\w+"
    r"|SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|XDG_\w+_(HOME|DIRS?)|DBUS_SESSION_BUS_ADDRESS"
    r"|CONDA_(PREFIX|EXE|DEFAULT_ENV)|CUDA_VISIBLE_DEVICES|SLURMD_NODENAME"
    r"|SLURM_(NODEID|PROCID|LOCALID|CPUS_ON_NODE)"
    r"|MR_(TASK|ATTEMPT|PARTITION|INPUT_FILE|HOST|KEY|SORTER|AWK|WATCHER_\w+)"
)
_LOOKS_SECRET = r"(?i)PASS|SECRET|TOKEN|KEY|CREDENTIAL"


def looks_secret(name: str) -> bool:
    return bool(re.search(_LOOKS_SECRET, name))


def describes_the_machine(name: str) -> bool:
    return bool(re.fullmatch(_OF_THE_MACHINE, name)) or is_locale(name)


def sorted_out(
    names: Collection[str],
    functions: Collection[str],
    asked_for: Sequence[str],
    environment: Mapping[str, str],
) -> Variables:
    """Chooses what to send. A name that looks secret goes only if --env has `asked_for` it."""
    for name in asked_for:
        if name not in environment:
            raise UsageError(f"--env {name}: no such variable is exported; give --env {name}=VALUE")
    unasked = sorted(name for name in names if name not in asked_for)
    secrets = list(filter(looks_secret, unasked))
    sent = [name for name in unasked if name not in secrets]
    sent += map(function_variable, sorted(functions))
    return Variables({name: environment[name] for name in [*sent, *asked_for]}, secrets)
