"""Notices a header that comes again with other columns, which later splits would never see."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from unixmr.runtime.errors import DataError
from unixmr.runtime.records.lines import last_line_start, line_at
from unixmr.runtime.sources.framing import Framing, line_pattern
from unixmr.runtime.text import printable


class HeaderChangeCheck:
    """Watches the records below one header, whose last line is taken to name the columns."""

    def __init__(self, header: bytes, framing: Framing) -> None:
        self._columns = self._latest = header[last_line_start(header) :].rstrip()
        self._pattern = None
        if header and framing.header and framing.header_match is not None:
            self._pattern = line_pattern(framing.header_match, "--header-match")
        elif framing.header and header.startswith(b"#"):
            self._pattern = re.compile(rb"(?m)^#")

    def watch(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in lines:
            for found in self._pattern.finditer(chunk) if self._pattern else ():
                if chunk.find(b"\n", found.start()) >= 0:
                    self._latest = line_at(chunk, chunk.rfind(b"\n", 0, found.start()) + 1).rstrip()
            yield chunk

    def check_before_a_cut(self, source: str) -> None:
        if self._latest != self._columns:
            raise DataError(
                f"{source} has another header further down, '{printable(self._latest, 60)}', which"
                " later splits would not get; leave out --header, or give --each-file to map it whole"
            )
