"""A value as a JSON file that says which format and version it is."""

import json
from typing import Generic, TypeVar

from unixmr.runtime.codec import Codec
from unixmr.runtime.errors import DataError, Garbled
from unixmr.runtime.system.disk import replacing, write_file
from unixmr.runtime.text import quoted

T = TypeVar("T")


def from_a_later_version(path: str) -> DataError:
    return DataError(f"{quoted(path)} is from a later unixmr; upgrade to read it")


class VersionedJson(Generic[T]):
    def __init__(self, kind: type[T], title: str, name: str, version: int) -> None:
        self._codec: Codec[T] = Codec(kind)
        self._title, self._name, self._version = title, name, version

    def save(self, path: str, value: T) -> None:
        content = {"format": self._name, "version": self._version, **self._codec.to_json(value)}
        with replacing(path) as draft:
            write_file(draft, [json.dumps(content, indent=1).encode(), b"\n"])

    def load(self, path: str) -> T:
        try:
            with open(path, "rb") as file:
                content = json.load(file)
            if content["version"] > self._version:
                raise from_a_later_version(path)
            return self._codec.from_json(content)
        except (ValueError, KeyError, TypeError, Garbled) as error:
            raise DataError(f"{quoted(path)} is not {self._title}: {error}") from None
