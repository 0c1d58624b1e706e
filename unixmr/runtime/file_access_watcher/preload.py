"""Finds a build of the watcher that this host's programs can load."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from functools import cache

from unixmr.runtime.system.disk import TempFolder, runnable_folder
from unixmr.runtime.system.platforms import FOLDER, builds_for_here

VARIABLES = ("MR_WATCHER_LOG", "MR_WATCHER_PROTECT")
# The loader says this of a program for another CPU, which then runs as usual.
LOADERS_COMPLAINT = rb"ERROR: ld\.so: object '[^'\n]*/watcher-[^'\n]*' from LD_PRELOAD .*\n"


def watching(
    variables: Mapping[str, str], library: str, log: str, protected: str = ""
) -> dict[str, str]:
    """The variables to add. The user's own preloaded libraries come first, as without ours."""
    preloaded = [
        name
        for name in re.split("[ :]", variables.get("LD_PRELOAD", ""))
        if name and "/watcher-" not in name
    ]
    return {"LD_PRELOAD": ":".join([*preloaded, library]), **dict(zip(VARIABLES, (log, protected)))}


def can_be_preloaded_from(folder: str) -> bool:
    return not re.search("[ :$]", folder) and runnable_folder(folder) == folder


def _works(library: str) -> bool:
    """Whether the library loads into sh and writes a log, which we direct to stdout."""
    variables = watching({}, library, "/dev/stdout")
    done = subprocess.run(["/bin/sh", "-c", ":"], env=variables, capture_output=True)
    return bool(done.stdout) and not done.returncode and not done.stderr


def find_watcher(folder_for_a_copy: Callable[[], TempFolder]) -> str:
    """Returns the watcher's path, or "" if no build works.

    Each build is tried on the shell, since an emulated Python may be for another CPU than the host.
    """
    builds = [*builds_for_here("watcher"), *sorted(glob.glob(f"{glob.escape(FOLDER)}/watcher-*"))]
    for build in dict.fromkeys(filter(os.path.exists, builds)):
        with contextlib.suppress(OSError):
            if not can_be_preloaded_from(FOLDER):
                build = shutil.copy(build, folder_for_a_copy().new_folder())
            if _works(build):
                return build
    return ""


@cache
def can_watch(library: str, program: str) -> bool:
    try:
        import ctypes

        function = ctypes.CDLL(library).watcher_can_watch
    except ImportError:  # This Python cannot ask, so the log must not be taken for complete.
        return False
    except OSError:  # This Python runs under emulation, and cannot load the library.
        return True
    function.restype = ctypes.c_bool
    return bool(function(os.fsencode(program)))
