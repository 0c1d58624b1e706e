"""Chooses which lines of accepted attempts' stderr the user sees."""

from collections.abc import Iterator

from unixmr.runtime.text import printable

LINES_SHOWN = 20


class ShownStderr:
    """Shows each line once, since many tasks repeat what the pipeline would say only once."""

    def __init__(self, limit: int | None = LINES_SHOWN) -> None:
        self._limit = limit
        self._shown: set[bytes] = set()
        self.not_shown = 0

    def news_in(self, text: bytes) -> Iterator[str]:
        for line in text.splitlines():
            if not line.strip() or line in self._shown:
                continue
            if len(self._shown) == self._limit:
                self.not_shown += 1
            else:
                self._shown.add(line)
                yield printable(line.expandtabs(), 1000)
