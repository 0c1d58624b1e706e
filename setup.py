"""The one thing setup.cfg cannot say: building the C libraries, for this machine and for hosts."""

import os
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from glob import glob

from setuptools import setup
from setuptools.command.build_py import build_py

PACKAGE = "unixmr/runtime"
FLAGS = ["-shared", "-fPIC", "-std=gnu11", "-g0", "-fvisibility=hidden"]
# Zig's own runtime library would replace libc's memcmp and memset with loops over single bytes.
# So it is left out, and the C code may not divide 128-bit numbers.
ZIG_FLAGS = ["-s", "-rtlib=none", "-Wl,-z,defs"]
OLDEST_GLIBC = "2.17"
LIBRARIES = {
    "sorter": ["-O3", *sorted(glob(f"{PACKAGE}/sort/native/*.c"))],
    "watcher": ["-Os", f"{PACKAGE}/file_access_watcher/watcher.c", "-ldl"],
}

platforms = runpy.run_path(f"{PACKAGE}/system/platforms.py")


def commands() -> dict[str, list[str]]:
    """By the name of the file that each makes."""
    file_name, here, found = platforms["file_name"], platforms["this_platform"](), {}
    for library, sources in LIBRARIES.items():
        if library != "watcher" or here in platforms["CARRIED"]:
            compiler = shlex.split(os.environ.get("CC", "cc"))
            found[file_name(library, here, by_own_compiler=True)] = [*compiler, *FLAGS, *sources]
        for name in platforms["CARRIED"]:
            target = f"{name}.{OLDEST_GLIBC}" if name.endswith("gnu") else name
            zig = [sys.executable, "-m", "ziglang", "cc", *ZIG_FLAGS, "-target", target]
            found[file_name(library, name)] = [*zig, *FLAGS, *sources]
    return found


def build(path: str, command: list[str]) -> None:
    """A build that fails is left out, since jobs also run without either library."""
    if os.path.exists(path):
        os.remove(path)
    try:
        subprocess.run([*command, "-o", path], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"warning: this install lacks {os.path.basename(path)}: {error}", file=sys.stderr)


class BuildWithLibraries(build_py):
    def run(self) -> None:
        super().run()
        folder = os.path.join("." if self.editable_mode else self.build_lib, PACKAGE, "builds")
        os.makedirs(folder, exist_ok=True)
        wanted = commands()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(build, [f"{folder}/{name}" for name in wanted], wanted.values()))


setup(cmdclass={"build_py": BuildWithLibraries})
