"""Reads and writes objects behind URLs: those of an S3 store, and files of a web server."""

from __future__ import annotations

import base64
import hashlib
import os
import sys
from collections.abc import Callable, Iterator

from unixmr.runtime.errors import Changed, Damaged, DataError
from unixmr.runtime.sources.input_ranges import UrlRange
from unixmr.runtime.system.http_client import Backoff, HttpError, request
from unixmr.runtime.system.pipes import CHUNK

# A host gives up sooner, since the master can then feed it.
HOST_PATIENCE, MASTER_PATIENCE = 30.0, 300.0
UNKNOWN_LENGTH = sys.maxsize
signers: dict[str, Callable[[str], str]] = {}  # By scheme. Only the master has any.


def signed(url: str) -> str:
    sign = signers.get(url.partition(":")[0])
    return sign(url) if sign else url


def _read_once(content: UrlRange, url: str, offset: int, end: int, source: str) -> Iterator[bytes]:
    is_a_tag = content.etag.startswith('"')
    headers = (
        {"If-Match" if is_a_tag else "If-Unmodified-Since": content.etag} if content.etag else {}
    )
    if offset or end < content.size:
        headers["Range"] = f"bytes={offset}-{'' if end == UNKNOWN_LENGTH else end - 1}"
    with request("GET", url, headers) as response:
        if (
            content.etag
            and response.getheader("ETag" if is_a_tag else "Last-Modified") != content.etag
        ):
            raise HttpError("412 Precondition Failed", 412)
        # A server that does not know ranges sends all of it.
        at = int(response.getheader("Content-Range", "bytes 0-").split()[-1].partition("-")[0])
        if at > offset:
            raise DataError(
                f"cannot read {source}: its server sends another range than it is asked for"
            )
        while at < end and (chunk := response.read(min(CHUNK, end - at))):
            if at + len(chunk) > offset:
                yield chunk[max(0, offset - at) :]
            at += len(chunk)
        if response.length if end == UNKNOWN_LENGTH else at < end:
            raise HttpError("the connection broke", is_passing=True)


class _Retries(Backoff):
    def __init__(self, is_on_a_host: bool) -> None:
        self._is_on_a_host = is_on_a_host
        super().__init__(HOST_PATIENCE if is_on_a_host else MASTER_PATIENCE)

    def reset(self) -> None:
        super().reset()
        self._refusals = 0

    def wait_or_raise(self, error: HttpError) -> None:
        """The master has reached the server before, and signs anew each time, in case its
        credentials have just expired."""
        is_refused = error.code in (400, 403)
        self._refusals += is_refused
        error.is_passing |= not self._is_on_a_host and (
            not error.code or (is_refused and self._refusals < 5)
        )
        super().wait_or_raise(error)


def read_object(content: UrlRange, source: str, offset: int, length: int) -> Iterator[bytes]:
    """Bytes of the version that was listed. After a broken connection it goes on where it was."""
    retries, start, end = _Retries(bool(content.signed)), offset, min(offset + length, content.size)
    while offset < end:
        try:
            for chunk in _read_once(
                content, content.signed or signed(content.url), offset, end, source
            ):
                offset += len(chunk)
                yield chunk
                retries.reset()
            return
        except HttpError as error:
            if error.code in (404, 412, 416):
                how = "removed" if error.code == 404 else "replaced"
                raise Changed(f"{source} changed while the job ran: it was {how}") from None
            try:
                if offset > start and not content.etag:  # The rest might be of another version.
                    raise
                retries.wait_or_raise(error)
            except HttpError:
                if content.signed:
                    raise Damaged(source, f"this host cannot read it: {error}") from None
                raise DataError(f"cannot read {source}: {error}") from None


def upload(
    fd: int, size: int, part_size: int, url_of: Callable[[int], str], is_on_a_host: bool
) -> None:
    """Puts a file's bytes into a multipart upload. `url_of` signs for a part, counted from 0."""
    for number in range(parts_for(size, part_size)):
        body = os.pread(fd, part_size, number * part_size)
        checksum = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        retries = _Retries(is_on_a_host)
        while True:
            try:
                with request("PUT", url_of(number), {"Content-MD5": checksum}, body) as response:
                    response.read()
                break
            except HttpError as error:
                retries.wait_or_raise(error)


def parts_for(size: int, part_size: int) -> int:
    return max(1, -(-size // part_size))
