"""From an s3:// or http(s):// input to its objects, by the rules for folders and globs on a disk."""

import email.utils
import fnmatch
import re
from collections.abc import Iterator, Sequence

from unixmr.runtime.errors import DataError
from unixmr.runtime.sources.discovery import InputFile, NoMatch
from unixmr.runtime.sources.file_versions import FileVersion
from unixmr.runtime.sources.formats import HEAD_SIZE, codec_by_ending
from unixmr.runtime.sources.glob_expansion import HIDDEN, WILDCARD, all_passed_over
from unixmr.runtime.sources.input_ranges import UrlRange
from unixmr.runtime.sources.objects import HOST_PATIENCE, UNKNOWN_LENGTH
from unixmr.runtime.system.http_client import Backoff, HttpError, request
from unixmr.runtime.text import quoted, without_url_secrets
from unixmr.stores.s3 import Bucket, StoredObject


def find_objects(pattern: str) -> list[InputFile]:
    if not pattern.lower().startswith("s3:"):
        return [_on_the_web(pattern)]
    bucket, key = Bucket.and_key_of(pattern)
    found = bucket.object(key) if key and not key.endswith("/") else None
    return [
        _as_file(
            url := bucket.url_of(entry.key),
            url,
            entry.size,
            entry.etag,
            entry.mtime,
            bucket.url_of(key),
        )
        for entry in ([found] if found else _matching(bucket, key))
    ]


def _as_file(url: str, label: str, size: int, etag: str, mtime: float, pattern: str) -> InputFile:
    version = FileVersion(0, size, int(mtime * 1e9), 0, 0)
    at_url = UrlRange(url, 0, size, size, etag)
    file = InputFile("file", label, label, version, format=codec_by_ending(label), pattern=pattern)
    return file._replace(at_url=at_url, is_examined=False)


def _depths(
    steps: Sequence[str], names: Sequence[str], outputs: set[str], done: int = 0
) -> Iterator[int]:
    """How many of a key's names the glob's steps can match. `outputs` are folders that jobs wrote."""
    if not steps:
        yield done
        return
    if steps[0] == "**":
        yield from _depths(steps[1:], names, outputs, done)
    if done < len(names):
        name, hidden = names[done], HIDDEN if "/".join(names[:done]) in outputs else (".",)
        is_hidden = name.startswith(hidden) and name[0] != steps[0][:1]
        if name == steps[0] or (
            not is_hidden and fnmatch.fnmatchcase(name, steps[0].replace("[^", "[!"))
        ):
            yield from _depths(steps if steps[0] == "**" else steps[1:], names, outputs, done + 1)


def _matching(bucket: Bucket, pattern: str) -> list[StoredObject]:
    steps = pattern.rstrip("/").split("/") if pattern else []
    (fixed, *wild) = re.split(WILDCARD, pattern)
    listed = list(bucket.objects(fixed if wild else "".join(f"{step}/" for step in steps)))
    outputs = {
        entry.key.rpartition("/")[0]
        for entry in listed
        if entry.key.rpartition("/")[2] == "_SUCCESS"
    }
    found, has_matched, passed_over = [], False, ""
    for entry in listed:
        names = entry.key.split("/")
        if (depth := max(_depths(steps, names, outputs), default=None)) is None:
            continue
        has_matched, hidden = True, [name for name in names[depth:] if name.startswith(HIDDEN)]
        if not hidden and names[-1]:  # A key that ends in a slash only marks a folder.
            found.append(entry)
        elif entry.size and hidden[:1] != ["_SUCCESS"] and "".join(hidden).startswith("_"):
            passed_over = passed_over or entry.key
    if not has_matched:
        raise NoMatch(bucket.url_of(pattern))
    if passed_over and not any(entry.size for entry in found):
        raise all_passed_over(bucket.url_of(pattern), passed_over)
    return sorted(found, key=lambda entry: entry.key.encode().split(b"/"))


def _on_the_web(url: str) -> InputFile:
    """A server that gives no ranges, or no version, is read as a stream."""
    label, backoff = without_url_secrets(url), Backoff(HOST_PATIENCE)
    while True:
        try:  # A signed URL allows only GET.
            with request("GET", url, {"Range": f"bytes=0-{HEAD_SIZE - 1}"}) as response:
                head, headers = response.read(HEAD_SIZE), response.headers
            break
        except HttpError as error:
            if error.code == 416:  # It is empty.
                return _as_file(url, label, 0, "", 0, label).with_head(b"")
            try:
                backoff.wait_or_raise(error)
            except HttpError:
                raise DataError(f"cannot read {quoted(label)}: {error}") from None
    changed = headers.get("Last-Modified", "")
    etag = tag if (tag := headers.get("ETag", "")).startswith('"') else changed
    size = re.fullmatch(r"bytes 0-\d+/(\d+)", headers.get("Content-Range", ""))
    if size and etag:
        mtime = (
            email.utils.mktime_tz(date) if (date := email.utils.parsedate_tz(changed)) else 2**32
        )
        return _as_file(url, label, int(size[1]), etag, mtime, label).with_head(head)
    at_url = UrlRange(url, 0, UNKNOWN_LENGTH, UNKNOWN_LENGTH, etag)
    return InputFile("stream", label, label, pattern=label, at_url=at_url).with_head(head)
