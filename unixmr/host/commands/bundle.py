"""Puts the files that a task's commands leave into one file, end to end."""

from __future__ import annotations

import os
from collections import deque

from unixmr.host.commands.own_folder import OwnFolder
from unixmr.host.outcomes import LeftFile, LeftFiles
from unixmr.host.system.checksums import Checksummed
from unixmr.host.system.disk import FileWriter
from unixmr.host.system.reading import read_file


class LeftBundle:
    def __init__(self, path: str) -> None:
        self._path, self._left = path, LeftFiles((), 0)

    def add(self, folder: OwnFolder, piece: int) -> None:
        if not any(traces := folder.traces()):
            return
        files, _, removed, dropped = self._left
        with FileWriter(self._path, sum(file.size for file in files)) as bundle:
            for name in traces.made:
                start, path = bundle.size, os.path.join(folder.path, name)
                for chunk in read_file(path):
                    bundle.write(chunk)
                files += (
                    LeftFile(name, bundle.size - start, os.stat(path).st_mode & 0o777, piece),
                )
        dropped = dropped or "".join(traces.dot_names[:1])
        self._left = LeftFiles(files, 0, (*removed, *traces.removed), dropped)

    def described(self) -> LeftFiles | None:
        if not any(self._left):
            return None
        deque(chunks := Checksummed(read_file(self._path)), 0)
        return self._left._replace(crc32=chunks.checksum)
