"""Copies of scripts without their CRLF line ends and BOM. The user's files are never changed."""

from __future__ import annotations

import contextlib
import os
import re

from unixmr.runtime.system.disk import TempFolder, write_file

BOM = b"\xef\xbb\xbf"
LARGEST_SCRIPT = 16 << 20
MAX_NEIGHBOURS = 2000


def cleaned(saved: bytes) -> bytes:
    """A script with LF ends keeps any CR: it may be in a string."""
    clean = saved.removeprefix(BOM)
    if b"\n" not in clean:
        clean = clean.replace(b"\r", b"\n")
    elif clean.partition(b"\n")[0].endswith(b"\r") or clean.count(b"\r\n") * 2 > clean.count(b"\n"):
        clean = re.sub(rb"\r(\n|\Z)", b"\n", clean)
    return clean


def _cleaned(path: str) -> bytes | None:
    """None if there is nothing to clean."""
    with open(path, "rb") as file:
        clean = cleaned(saved := file.read(LARGEST_SCRIPT))
    return None if clean == saved or len(saved) == LARGEST_SCRIPT else clean


def _mirror(folder: str, copy: str, clean_ending: str | None) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder)[:MAX_NEIGHBOURS]:
            path, target = os.path.join(folder, name), os.path.join(copy, name)
            if os.path.lexists(target):
                continue
            is_alike = clean_ending and name.endswith(clean_ending) and os.path.isfile(path)
            if is_alike and os.access(path, os.R_OK) and (clean := _cleaned(path)) is not None:
                write_file(target, [clean], mode=0o777)
            else:
                os.symlink(path, target)


def clean_copy(path: str, temp: TempFolder) -> str | None:
    """A cleaned copy, or None if not needed. Links beside it lead to the script's neighbours."""
    if (clean := _cleaned(path)) is None:
        return None
    folder, name = os.path.split(os.path.abspath(path))
    above = temp.new_path()
    os.makedirs(beside := os.path.join(above, os.path.basename(folder)))
    write_file(os.path.join(beside, name), [clean], mode=0o777)
    _mirror(folder, beside, os.path.splitext(name)[1])
    _mirror(os.path.dirname(folder), above, None)
    return os.path.join(beside, name)
