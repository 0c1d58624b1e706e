"""Runs on a host before unixmr is there: finds or takes the bundle, then starts the worker.

It is sent as text, with a call of `boot` appended, so it may import only the standard library.
"""

import os
import signal
import sys
import zlib
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
)

UNUSED_SECONDS = 30 * 24 * 3600


class _CheckingLoader(SourceFileLoader):
    """Python trusts its .pyc files. Ours end in a checksum, and a damaged one is made again."""

    def get_data(self, path: str) -> bytes:
        data = super().get_data(path)
        if path.endswith(".pyc") and data[-8:] != b"%08x" % zlib.crc32(data[:-8]):
            raise OSError(f"{path} is damaged")
        return data

    def set_data(self, path: str, data: bytes, **options: int) -> None:  # type: ignore[override]
        super().set_data(path, bytes(data) + b"%08x" % zlib.crc32(data), **options)


def _import_from(folder: str) -> None:
    def finder(path: str) -> FileFinder:
        if not f"{path}/".startswith(f"{folder}/"):
            raise ImportError
        return FileFinder(
            path, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_CheckingLoader, [".py"])
        )

    sys.path_hooks.insert(0, finder)
    sys.path.insert(0, folder)


def _receive(size: int, patience: int) -> bytes:
    chunks = []
    while size and (chunk := sys.stdin.buffer.read(min(size, 16 << 10))):
        signal.alarm(patience)
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


def _is_whole(folder: str, checksums: dict[str, int]) -> bool:
    try:
        for name, checksum in checksums.items():
            with open(os.path.join(folder, name), "rb") as file:
                if zlib.crc32(file.read()) != checksum:
                    return False
        os.utime(folder)
    except OSError:
        return False
    return True


def _unpack(folder: str, files: dict[str, str]) -> None:
    for name, content in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        draft = f"{path}.{os.urandom(6).hex()}"  # Hosts may share a home, and start together.
        with open(draft, "wb") as file:
            file.write(content.encode("latin-1"))
        os.replace(draft, path)


def _unpack_anywhere(files: dict[str, str]) -> str:
    """For a host whose home is full or cannot be written."""
    import shutil
    import tempfile

    for parent in (None, "/var/tmp", "/dev/shm"):
        folder = ""
        try:
            _unpack(folder := tempfile.mkdtemp(prefix="unixmr-", dir=parent), files)
            return folder
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
    raise OSError(
        "there is no room for unixmr's code in the home folder, /tmp, /var/tmp or /dev/shm"
    )


def _drop_unused(cache: str) -> None:
    import shutil
    import time

    for entry in os.scandir(cache):
        if time.time() - entry.stat().st_mtime > UNUSED_SECONDS:
            shutil.rmtree(entry.path, ignore_errors=True)


def boot(name: str, checksums: dict[str, int], patience: int, is_shared: bool) -> None:
    """An alarm is running, which ends this process if the master is cut off."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    cache = os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "unixmr")
    folder, is_temporary = os.path.join(cache, name), False
    if not _is_whole(folder, checksums):
        import json

        signal.alarm(patience)
        os.write(1, b"?")
        files = json.loads(zlib.decompress(_receive(int(sys.stdin.buffer.readline()), patience)))
        signal.alarm(0)
        try:
            _unpack(folder, files)
            _drop_unused(cache)
        except OSError:
            folder, is_temporary = _unpack_anywhere(files), True
    signal.alarm(0)
    _import_from(folder)
    from unixmr.runtime.worker.main import serve_on_stdio
    from unixmr.runtime.worker.multiplexer import serve_streams

    os.write(1, b"!")
    (serve_streams if is_shared else serve_on_stdio)(patience, folder if is_temporary else None)
