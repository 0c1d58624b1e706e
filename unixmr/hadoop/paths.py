"""Hadoop's ways with paths: URLs, lists, globs and the distributed cache."""

import glob
import os
import re
import subprocess
import urllib.parse
import zipfile
from collections.abc import Iterable, Iterator

from unixmr.hadoop.properties import Properties
from unixmr.runtime.errors import UsageError, describe
from unixmr.runtime.sources.glob_expansion import all_passed_over, holds_data
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.text import quoted


def local_path(text: str) -> str:
    if match := re.match(r"(?i)file:(?://(?:localhost)?)?(/.*)", text):
        return match[1] if os.path.lexists(match[1]) else urllib.parse.unquote(match[1])
    if re.match(r"[A-Za-z][\w+.-]*:/", text) and not os.path.lexists(text):
        raise UsageError(f"{quoted(text)} is not supported: paths must be local or file: URLs")
    return text


def _without_braces(pattern: str) -> list[str]:
    if not (match := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    choices = (
        pattern[: match.start()] + choice + pattern[match.end() :] for choice in match[1].split(",")
    )
    return [plain for choice in choices for plain in _without_braces(choice)]


def _matches(values: Iterable[str]) -> Iterator[str]:
    for value in values:
        texts = (
            [value]
            if os.path.lexists(value)
            else re.findall(r"(?:\{(?:[^{}]|\{[^{}]*\})*\}|[^,])+", value)
        )
        for path in map(local_path, texts):
            patterns = _without_braces(path.replace("[^", "[!"))
            found = (
                [path]
                if os.path.lexists(path)
                else sorted({p for g in patterns for p in glob.glob(g)})
            )
            visible = [
                p
                for p in found
                if p in (".", "..") or not os.path.basename(p.rstrip("/")).startswith(("_", "."))
            ]
            if not visible:
                raise UsageError(f"the input {quoted(path)} matches no file")
            yield from (os.path.join(".", p) if p == "-" else p for p in visible)


def input_files(values: Iterable[str], properties: Properties) -> list[str]:
    prefix, files = "mapreduce.input.fileinputformat.input.dir", []
    for path in _matches(values):
        if not os.path.isdir(path) or properties.flag(f"{prefix}.recursive", False):
            files.append(path)
            continue
        names = sorted(os.listdir(path))
        if all(name.startswith(("_", ".")) for name in names):
            for hidden in filter(holds_data, (os.path.join(path, n) for n in names if n[0] == "_")):
                raise all_passed_over(path, hidden)
        for name in (name for name in names if not name.startswith(("_", "."))):
            if not os.path.isdir(entry := os.path.join(path, name)):
                files.append(entry)
            elif not properties.flag(f"{prefix}.nonrecursive.ignore.subdirs", False):
                raise UsageError(
                    f"{quoted(entry)} is not a file; to read it, set {prefix}.recursive=true"
                )
    return files


def cached(values: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields (name for tasks, path) for each entry of lists such as a.py,side/b.tsv#table."""
    for entry in (entry for value in values for entry in value.split(",") if entry):
        text, _, alias = entry.partition("#")
        if "/" in alias or alias in (".", ".."):
            raise UsageError(f"the alias in {quoted(entry)} must be a plain name")
        path = local_path(text)
        for match in (
            [path] if os.path.lexists(path) or alias else sorted(glob.glob(path)) or [path]
        ):
            yield alias or os.path.basename(os.path.abspath(match)), match


def decompressed(path: str, temp: TempFolder) -> str:
    """A folder with the archive's files. Hadoop passes a file of any other kind on as it is."""
    folder, name = temp.new_path(), path.lower()
    try:
        if name.endswith((".zip", ".jar")):
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    made = archive.extract(member, folder)
                    os.chmod(made, os.stat(made).st_mode | member.external_attr >> 16 & 0o111)
        elif name.endswith((".tar", ".tar.gz", ".tgz")):
            # tar keeps members inside the folder, which tarfile does only in later Pythons.
            os.mkdir(folder)
            command = ["tar", "-xof", os.path.abspath(path), "-C", folder]
            if (
                done := subprocess.run(command, capture_output=True, text=True, errors="replace")
            ).returncode:
                raise OSError(done.stderr.strip().partition("\n")[0])
        else:
            return path
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"cannot unpack {quoted(path)}: {describe(error)}") from None
    os.makedirs(folder, exist_ok=True)
    return folder


def split_size(properties: Properties) -> int:
    """As in Hadoop's local mode, which ignores mapreduce.job.maps."""
    least = properties.number("mapreduce.input.fileinputformat.split.minsize", 1)
    return max(least, properties.number("fs.local.block.size", 32 << 20, least=1))
