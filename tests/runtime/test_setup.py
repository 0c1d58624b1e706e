"""--setup finds the tools that a login shell would."""

import os

import pytest
from harness import BIN
from sshd import SSH

CONDA = """[ "$1" = shell.bash ] && echo 'conda() { export ACTIVE=$2; }'"""


def test_setup_says_that_conda_is_missing(desk):
    if os.path.exists("/opt/conda"):
        pytest.skip("this machine has a conda")
    line = f"echo | PATH=/usr/bin:/bin '{BIN}'/mr-master --setup 'conda activate x' -m cat"
    assert "conda was not found" in desk.fails(line)


@pytest.mark.parametrize("hook, status", [(CONDA, 0), ("exit 0", 1), ("exit 1", 1)])
def test_setup_finds_a_conda_that_is_off_the_path(desk, cluster, hook, status):
    desk.script("../h1/home/miniconda3/bin/conda", hook)
    desk.write("hosts.txt", "h1\n")
    done = desk.run(
        f"echo | {SSH} --setup 'conda activate bio' -m 'echo $ACTIVE' hosts.txt", status
    )
    assert done.stdout == (b"" if status else b"bio\n")


def test_setup_puts_the_profiles_path_first(desk, cluster):
    desk.script("../h1/home/bin/cut", "echo mine")
    desk.write("../h1/home/.profile", "PATH=$HOME/bin:$PATH\n")
    desk.write("hosts.txt", "h1\n")
    assert desk.ok(f"echo | {SSH} --setup true -m 'cut -f1' hosts.txt") == b"mine\n"
