"""Makes what a job's tasks share on a host: their variables, and their commands ready to run."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Mapping

from unixmr.host.built_ins import advice_for
from unixmr.host.commands.process import Context, run
from unixmr.host.commands.scripts import Resolver
from unixmr.host.errors import Error
from unixmr.host.outcomes import SetupInfo
from unixmr.host.seal import Element, Variables
from unixmr.host.specs import Command, Plan, Setting, SetupSpec, Step
from unixmr.host.system.disk import TempFolder
from unixmr.host.system.environment import given_environment, parse_environment, with_locale
from unixmr.host.text import quoted

TASK_VARIABLES = ("MR_TASK", "MR_ATTEMPT", "MR_PARTITION", "MR_INPUT_FILE")

# A profile may replace the PATH. What sshd gave comes after the profile's, as in a login; what
# Slurm or a container gave was chosen by the user, and stays first.
# `conda` is a function of interactive shells, and often not on the PATH of others.
_PRELUDE = """if [ -n "${SSH_CONNECTION-}" ]; then PATH=$PATH:$MR_PATH; else PATH=$MR_PATH:$PATH; fi
unset MR_PATH
if [ -n "${BASH_VERSION-}" ] && ! declare -F conda > /dev/null; then
  conda() {
    unset -f conda
    local program hook
    for program in "${CONDA_EXE-}" "$(command -v conda)" \\
        ~/{miniconda3,miniforge3,anaconda3,mambaforge}/bin/conda /opt/conda/bin/conda; do
      if [ -x "$program" ]; then
        hook=$("$program" shell.bash hook) && eval "$hook" && conda "$@"
        return
      fi
    done
    echo "conda was not found; begin --setup with: . /PATH/TO/etc/profile.d/conda.sh &&" >&2
    return 127
  }
fi"""
_PRINT_ENVIRONMENT = """import os, sys
try: data = open("/proc/self/environ", "rb").read()
except OSError: data = b"\\0".join(map(b"=".join, os.environb.items()))
open(sys.argv[1], "wb").write(data)"""


def variables_for(plan: Plan, sealed: Variables, host: str, root: str) -> dict[str, str]:
    """`root` is where the job's files lie, for variables that name one by its absolute path."""
    moved = {
        name: root + path
        for name, path in sealed.defaults.items()
        if os.path.isabs(path) and not os.path.exists(path) and os.path.isfile(root + path)
    }
    variables = sealed.defaults | moved | given_environment()
    if plan.locale is not None:
        variables = with_locale(variables, plan.locale)
    variables |= sealed.given | plan.variables | {"MR_HOST": host}
    # A job may be started by a task of another.
    return {name: value for name, value in variables.items() if name not in TASK_VARIABLES}


def not_found_here(program: str) -> str:
    return f"{quoted(program)} was not found, neither in this folder nor on the PATH{advice_for(program)}"


def lacking_secret(host: str, name: str) -> str:
    return (
        f"the job uses ${name}, which {host} lacks; as its name looks secret, it is sent"
        f" only if you give --env {name}"
    )


def with_commands(
    setting: Setting, temp: TempFolder, lines: Mapping[str, list[Element]]
) -> Setting:
    resolver = Resolver(setting.folder, setting.variables, temp)
    commands = {line: resolver.command(stages) for line, stages in lines.items()}
    return setting._replace(commands=commands)


def run_setup(spec: SetupSpec, context: Context) -> SetupInfo:
    path = TempFolder(spec.temp).new_path()
    report = shlex.join([sys.executable, "-I", "-S", "-c", _PRINT_ENVIRONMENT, path])
    argv = [shutil.which("bash") or "sh"]
    if spec.as_login:
        argv.append("-l")
    argv += ["-c", f"{_PRELUDE}\n{{ {spec.script}\n}} >&2 || exit\nexec {report}"]
    context = context.with_variables({"MR_PATH": context.variables.get("PATH", os.defpath)})
    with open(os.devnull, "wb") as nowhere:
        list(run(Command([Step(argv, "--setup")], []), [], context, nowhere.fileno()))
    if not os.path.exists(path):
        raise Error("--setup ended its shell, and so left no environment")
    with open(path, "rb") as file:
        return SetupInfo(parse_environment(file.read()))
