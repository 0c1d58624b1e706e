"""Runs --setup, and takes the variables that it leaves."""

from __future__ import annotations

import os
import shlex
import shutil
import sys

from unixmr.runtime.built_ins import advice_for
from unixmr.runtime.errors import Error
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.environment import parse_environment
from unixmr.runtime.task.process import CommandContext, run
from unixmr.runtime.task_result import SetupInfo
from unixmr.runtime.task_spec import Command, SetupSpec, Step
from unixmr.runtime.text import quoted

# A login profile may replace PATH, so ours is added again: last under sshd, as in a login, but
# first under Slurm or in a container, where the user chose it. A profile may also override the
# job's variables, so they are exported again. `conda` is a function of interactive shells, and
# often not on the PATH of others.
_PRELUDE = """if [ -n "${SSH_CONNECTION-}" ]; then PATH=$PATH:$MR_PATH; else PATH=$MR_PATH:$PATH; fi
eval "$MR_EXPORTS"
unset MR_PATH MR_EXPORTS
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


def not_found_here(program: str) -> str:
    return f"{quoted(program)} was not found, neither in this folder nor on the PATH{advice_for(program)}"


def run_setup(spec: SetupSpec, context: CommandContext) -> SetupInfo:
    path = TempFolder(spec.temp).new_path()
    report = shlex.join([sys.executable, "-I", "-S", "-c", _PRINT_ENVIRONMENT, path])
    argv = [shutil.which("bash") or "sh"]
    if spec.as_login:
        argv.append("-l")
    argv += ["-c", f"{_PRELUDE}\n{{ {spec.script}\n}} >&2 || exit\nexec {report}"]
    exports = (
        f"export {shlex.quote(f'{n}={context.variables[n]}')}\n" for n in spec.kept_variables
    )
    search_path = context.variables.get("PATH", os.defpath)
    context = context.with_variables({"MR_PATH": search_path, "MR_EXPORTS": "".join(exports)})
    with open(os.devnull, "wb") as nowhere:
        list(run(Command([Step(argv, "--setup")], []), [], context, nowhere.fileno()))
    if not os.path.exists(path):
        raise Error("--setup ended its shell, and so left no environment")
    with open(path, "rb") as file:
        return SetupInfo(parse_environment(file.read()))
