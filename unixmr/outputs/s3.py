"""An output prefix in an S3 store.

Each part is a multipart upload, which is invisible until the master completes it. That happens
only when the whole job has succeeded, and _SUCCESS comes last.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from unixmr.outputs.file_per_input import listed_in_marker, marker_for
from unixmr.outputs.sink import Notes, Sink, check_replaceable
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.formats import below_header
from unixmr.runtime.sources.glob_expansion import SIDE_OUTPUTS
from unixmr.runtime.sources.objects import parts_for, upload
from unixmr.runtime.system.disk import opened, remove, unique_name, write_file
from unixmr.runtime.system.http_client import HttpError
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.signals import undisturbed
from unixmr.runtime.system.threads import in_turn
from unixmr.runtime.task_result import PartInfo
from unixmr.runtime.text import quoted
from unixmr.stores.s3 import Bucket, StoredObject, StoreError

PART_SIZE, MOST_PARTS = 16 << 20, 10_000
MOST_OBJECTS = 100_000  # With more, the names of the parts would no longer sort as they do.
AT_ONCE = 16


class _Upload(NamedTuple):
    key: str
    id: str
    size: int

    @property
    def part_size(self) -> int:
        return max(PART_SIZE, -(-self.size // MOST_PARTS))


def _side_by_side(works: Iterable[Callable[[], object]]) -> None:
    """It waits for all, so that none is still at work while a failure is cleaned up."""

    def attempt(work: Callable[[], object]) -> Exception | None:
        try:
            work()
        except Exception as error:
            return error
        return None

    for error in filter(None, list(in_turn((partial(attempt, work) for work in works), AT_ONCE))):
        raise error


class S3Sink(Sink):
    takes_uploads = True

    def __init__(self, url: str, overwrite: bool) -> None:
        self._bucket, prefix = Bucket.and_key_of(url)
        self.label, self._overwrite = url, overwrite
        self._prefix = f"{prefix.rstrip('/')}/" if prefix else ""
        self._earlier = self._checked_earlier()
        self._uploads: dict[str, _Upload] = {}  # By the name of a draft.
        self._keys: set[str] = set()  # The object keys for which an upload may be open.
        self._parts: dict[int, str] = {}  # The name of each part's draft, by the part's index.
        self._completed: list[str] = []
        self._is_closed = self._is_published = False
        self._beginning = threading.Semaphore(AT_ONCE)

    def _checked_earlier(self) -> list[StoredObject]:
        """The objects of the output that this one replaces."""
        found = [
            entry for entry in self._bucket.objects(self._prefix) if not entry.key.endswith("/")
        ]
        names = [entry.key.removeprefix(self._prefix) for entry in found]
        marker = f"{self._prefix}_SUCCESS"
        if self._overwrite and any(entry.key == marker and entry.size for entry in found):
            content = self._bucket.call("get_object", marker, Key=marker)["Body"].read()
            names = list(set(names) - listed_in_marker(content, self._bucket.url_of(marker)))
        if found:
            names = [
                f"{SIDE_OUTPUTS}/" if name.startswith(f"{SIDE_OUTPUTS}/") else name
                for name in names
            ]
            check_replaceable(self.label, self._overwrite, names)
        return found

    def holds_a_result(self) -> bool:
        return any(entry.size for entry in self._earlier)

    def _name_of(self, index: int) -> str:
        """The part's object name, or "" if it must first be joined with others or a header."""
        if self.named:
            return self.named.whole_file_in(index)
        return "" if self.header and not index else f"part-{index:05}"

    def _begin(self, name: str, draft: str, size: int) -> _Upload:
        key = self._prefix + name
        with self._beginning:
            if self._is_closed:
                raise Error("the job has ended")
            self._keys.add(key)
            id = self._bucket.call("create_multipart_upload", key, Key=key)["UploadId"]
            self._uploads[draft] = _Upload(key, id, size)
        return self._uploads[draft]

    def _url_of(self, pending: _Upload, number: int) -> str:
        return self._bucket.signed(
            "upload_part", pending.key, UploadId=pending.id, PartNumber=number + 1
        )

    def begin_upload(self, index: int, draft: str, size: int) -> tuple[list[str], int]:
        if not (name := self._name_of(index)):
            return [], 0
        pending = self._begin(name, draft, size)
        return [
            self._url_of(pending, n) for n in range(parts_for(size, pending.part_size))
        ], pending.part_size

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        if index >= MOST_OBJECTS and not self.named:
            raise Error(
                f"an output in a store has at most {MOST_OBJECTS:,} parts; give a larger -s"
            )
        self._parts[index] = draft or unique_name()
        if not draft:
            write_file(self._path(index), [])

    def revoke(self, index: int) -> None:
        self._parts.pop(index, None)

    def _path(self, index: int) -> str:
        return os.path.join(self.drafts, self._parts[index])

    def _upload_file(self, name: str, path: str) -> _Upload:
        pending = self._begin(name, unique_name(), os.path.getsize(path))
        try:
            with opened(path) as fd:
                upload(
                    fd,
                    pending.size,
                    pending.part_size,
                    partial(self._url_of, pending),
                    is_on_a_host=False,
                )
        except HttpError as error:
            raise Error(
                f"cannot write {quoted(self._bucket.url_of(pending.key))}: {error}"
            ) from None
        remove(path)
        return pending

    def _upload_of(self, name: str, index: int | None) -> _Upload:
        """`index` is the object's only part, or None if it must be joined from parts."""
        if index is not None and not os.path.exists(self._path(index)):
            return self._uploads[self._parts[index]]  # Its host has uploaded it.
        if index is not None and self._name_of(index):
            return self._upload_file(name, self._path(index))
        content = (
            self.named.content(name, self._path)
            if self.named
            else below_header(self.header, read_file(self._path(0)))
        )
        write_file(path := os.path.join(self.drafts, unique_name()), content)
        return self._upload_file(name, path)

    def _parts_of(self, pending: _Upload) -> list[dict[str, object]]:
        parts = list(
            self._bucket.pages(
                "list_parts", "Parts", pending.key, Key=pending.key, UploadId=pending.id
            )
        )
        if not parts or sum(part["Size"] for part in parts) != pending.size:
            raise Error(
                f"the store has not received all of {quoted(self._bucket.url_of(pending.key))}"
            )
        return [{"PartNumber": part["PartNumber"], "ETag": part["ETag"]} for part in parts]

    def _complete(self, pending: _Upload, parts: list[dict[str, object]]) -> None:
        self._completed.append(pending.key)
        try:
            asked = {
                "Key": pending.key,
                "UploadId": pending.id,
                "MultipartUpload": {"Parts": parts},
            }
            self._bucket.call("complete_multipart_upload", pending.key, **asked)
        except StoreError as error:
            # An earlier try may have succeeded, and only its answer been lost.
            now = self._bucket.object(pending.key) if error.code == "NoSuchUpload" else None
            if not now or now.size != pending.size or now in self._earlier:
                raise

    def _delete(self, keys: Iterable[str]) -> None:
        _side_by_side(partial(self._bucket.call, "delete_object", key, Key=key) for key in keys)

    def _publish(self, notes: Notes) -> None:
        names = self.named.names(notes) if self.named else []
        wanted = {name: self.named.only_part_of(name) for name in names} if self.named else {}
        wanted |= {} if self.named else {f"part-{index:05}": index for index in self._parts}
        works = [partial(self._upload_of, *item) for item in wanted.items()]
        for folder, _, files in os.walk(f"{self.drafts}/{SIDE_OUTPUTS}"):
            paths = (os.path.join(folder, name) for name in files)
            works += [
                partial(self._upload_file, os.path.relpath(path, self.drafts), path)
                for path in paths
            ]
        ready: dict[_Upload, list[dict[str, object]]] = {}

        def make_ready(work: Callable[[], _Upload]) -> None:
            pending = work()
            ready[pending] = self._parts_of(pending)

        _side_by_side(partial(make_ready, work) for work in works)
        self._earlier = self._checked_earlier()
        marker, last = marker_for(names) if self.named else b"", f"{self._prefix}_SUCCESS"
        with undisturbed():
            self._delete([last] if self._earlier else [])
            _side_by_side(partial(self._complete, *item) for item in ready.items())
            self._delete({entry.key for entry in self._earlier} - {last, *self._completed})
            for name, content in {**notes, "_SUCCESS": marker}.items():
                self._completed.append(key := self._prefix + name)
                self._bucket.call("put_object", key, Key=key, Body=content)
            self._completed, self._is_published = [], True

    def _is_ours(self, key: str) -> bool:
        """Whether we may abort this upload. After we publish, any open part is a killed job's."""
        is_a_part = re.fullmatch(r"part-[0-9]+", key.removeprefix(self._prefix))
        return key in self._keys or bool(self._is_published and is_a_part)

    def close(self, keep_parts: bool = False) -> None:
        """Lists the open uploads to abort them, since a retried request may have opened two."""
        self._is_closed = True
        for _ in range(AT_ONCE):
            self._beginning.acquire(timeout=10)
        abort = partial(self._bucket.call, "abort_multipart_upload", self._prefix)
        open_ones = {(pending.key, pending.id) for pending in self._uploads.values()}
        with contextlib.suppress(Error):
            self._delete(reversed(self._completed))
        with contextlib.suppress(Error):  # The right to list them may be lacking.
            listed = self._bucket.pages(
                "list_multipart_uploads", "Uploads", self._prefix, Prefix=self._prefix
            )
            listed = listed if self._keys or self._is_published else iter(())
            open_ones = {
                (entry["Key"], entry["UploadId"]) for entry in listed if self._is_ours(entry["Key"])
            }
        with contextlib.suppress(Error):
            _side_by_side(partial(abort, Key=key, UploadId=id) for key, id in open_ones)
