"""Which of the variables and exported functions that a job refers to go to its hosts."""

import re
from collections.abc import Collection, Mapping, Sequence

from unixmr.host.errors import UsageError
from unixmr.host.seal import Variables, function_variable
from unixmr.host.system.environment import is_locale

_OF_THE_MACHINE = (
    r"(LD|DYLD|SSH|XDG|DBUS|SUDO|SLURM|MR|CONDA|BASH|TMUX)(_.*)?|(MAN|CLASS|PYTHON|GO|NODE_)?PATH"
    r"|(JAVA_|PYTHON|GEM_)?HOME|USER|LOGNAME|SHELL|(OLD)?PWD|HOST(NAME)?|TMP(DIR)?|TEMP|TERM"
    r"|SHLVL|DISPLAY|MAIL|VIRTUAL_ENV|PERL5LIB|ENV|IFS|_"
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
    """`names` and `functions` are in the environment, and `asked_for` are those of --env NAME."""
    for name in asked_for:
        if name not in environment:
            raise UsageError(f"--env {name}: no such variable is exported; give --env {name}=VALUE")
    own = sorted(name for name in names if name not in asked_for)
    secrets = list(filter(looks_secret, own))
    sent = [name for name in own if name not in secrets]
    sent += map(function_variable, sorted(functions))
    return Variables(
        defaults={name: environment[name] for name in sent},
        given={name: environment[name] for name in asked_for},
        secrets=secrets,
    )
