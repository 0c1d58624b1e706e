"""Finds the files that two hosts of a job both list, because they are one machine."""

from collections.abc import Callable, Mapping

from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.sources.file_versions import FileVersion

PrefixCheck = Callable[[str, str, FileVersion], bool]  # A host, a path there, and a version.


class DuplicateFiles:
    """Two files are the same only if their boot id, device, inode and version agree. Host names,
    addresses and home folders do not show whether two hosts are one machine."""

    def __init__(self, boots: Mapping[str, str], starts_with: PrefixCheck) -> None:
        self._boots, self._starts_with = boots, starts_with
        self._seen: dict[tuple[str, int, int], list[tuple[str, str, FileVersion]]] = {}

    def first_host_of(self, host: str, file: InputFile) -> str:
        """The host that has listed this file first."""
        assert file.version
        alike = self._seen.setdefault(
            (self._boots[host] or host, file.device, file.version.inode), []
        )
        new = (host, file.path, file.version)
        for seen in alike:
            if seen[0] != host and self._agree(seen, new):
                return seen[0]
        alike.append(new)
        return host

    def _agree(
        self, one: tuple[str, str, FileVersion], other: tuple[str, str, FileVersion]
    ) -> bool:
        """Whether two listings, made at different times, show one file. A rename may have changed
        its ctime. If it has grown, the host that saw it smaller must now see the larger version."""
        (host, path, smaller), (_, _, larger) = sorted([one, other], key=lambda seen: seen[2].size)
        if smaller.size == larger.size:
            # A host without Python may not be able to tell the time, and gives 0.
            times_agree = smaller.mtime == larger.mtime or 0 in (smaller.mtime, larger.mtime)
            return times_agree and smaller.samples == larger.samples
        return self._starts_with(host, path, larger)
