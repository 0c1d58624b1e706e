"""Runs on a host before unixmr is there: finds or takes the bundle, then starts the worker.

It is sent as text, with a call of `boot` appended, so it may import only the standard library.
"""

import os
import sys
import zlib

UNUSED_SECONDS = 30 * 24 * 3600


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


def _drop_unused(cache: str) -> None:
    import shutil
    import time

    for entry in os.scandir(cache):
        if time.time() - entry.stat().st_mtime > UNUSED_SECONDS:
            shutil.rmtree(entry.path, ignore_errors=True)


def boot(name: str, checksums: dict[str, int]) -> None:
    base = os.environ.get("XDG_CACHE_HOME", "")
    cache = os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "unixmr")
    folder, is_temporary = os.path.join(cache, name), False
    if not _is_whole(folder, checksums):
        import json

        os.write(1, b"?")
        files = json.loads(zlib.decompress(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
        try:
            _unpack(folder, files)
            _drop_unused(cache)
        except OSError:
            import tempfile

            folder, is_temporary = tempfile.mkdtemp(prefix="unixmr-"), True
            _unpack(folder, files)
    sys.path.insert(0, folder)
    from unixmr.worker.main import serve_on_stdio

    os.write(1, b"!")
    serve_on_stdio(folder if is_temporary else None)
