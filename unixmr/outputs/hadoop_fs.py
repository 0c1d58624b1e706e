"""An output folder behind a URL, through the Hadoop client that Spark brings."""

import os

from unixmr.outputs.side_outputs import CollectedOutputs
from unixmr.outputs.sink import Notes, Sink, check_replaceable
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.formats import below_header
from unixmr.runtime.sources.glob_expansion import SIDE_OUTPUTS
from unixmr.runtime.spark.urls import UrlFiles
from unixmr.runtime.system.disk import TempFolder, unique_name, write_file
from unixmr.runtime.task_result import PartInfo
from unixmr.runtime.text import quoted

# On these, a rename is a copy, and renaming a folder copies each of its files.
OBJECT_STORES = ("s3", "s3a", "s3n", "gs", "oss", "cosn", "wasb", "wasbs")


class HadoopFsSink(Sink):
    def __init__(self, urls: UrlFiles, url: str, overwrite: bool, temp: TempFolder) -> None:
        self._temp, self._is_object_store = temp, url.partition(":")[0].lower() in OBJECT_STORES
        self._drafts: dict[str, str] = {}  # Each draft's name, by its part's final name.
        self._urls, (self._system, self._target), self.label = urls, urls.at(url), url
        parent = self._target.getParent().toString().rstrip("/")
        self._work = f"{parent}/.{self._target.getName()}.{unique_name()}"
        self.drafts, self._staged = f"{self._work}/drafts", f"{self._work}/parts"
        self._exists = self._system.exists(self._target)
        if self._exists:
            entries = [
                (e.getPath().getName(), e.isDirectory())
                for e in self._system.listStatus(self._target)
            ]
            check_replaceable(
                url, overwrite, [f"{name}/" if is_folder else name for name, is_folder in entries]
            )

    def holds_a_result(self) -> bool:
        return bool(self._exists and self._system.getContentSummary(self._target).getLength())

    def add_files(self, side_outputs: CollectedOutputs) -> None:
        side_outputs.write_into(here := self._temp.new_path())
        for folder, _, names in os.walk(here):
            for path in (os.path.join(folder, name) for name in names):
                self._urls.put(path, f"{self.drafts}/{SIDE_OUTPUTS}{path.removeprefix(here)}")
        self._drafts[SIDE_OUTPUTS] = SIDE_OUTPUTS

    def bring_draft(self, path: str, draft: str) -> None:
        self._urls.put(path, f"{self.drafts}/{draft}")

    def _move(self, source: str, target: str) -> None:
        if not self._system.rename(self._urls.at(source)[1], self._urls.at(target)[1]):
            raise Error(f"cannot rename {quoted(source)} to {quoted(target)}")

    def commit(self, index: int, draft: str | None, part: PartInfo | None = None) -> None:
        self._drafts[f"part-{index:05}"] = str(draft)

    def _put_header_on_top(self) -> None:
        [(url, size)] = self._urls.find(f"{self.drafts}/{self._drafts['part-00000']}")
        first = self._urls.read(url, self._temp, 0, size)
        write_file(path := self._temp.new_path(), below_header(self.header, first))
        self.bring_draft(path, draft := unique_name())
        self.commit(0, draft)

    def _name_drafts_in(self, folder: str) -> None:
        self._system.mkdirs(self._urls.at(folder)[1])
        for name, draft in self._drafts.items():
            self._move(f"{self.drafts}/{draft}", f"{folder}/{name}")

    def _publish(self, notes: Notes) -> None:
        target = self._target.toString()
        if self.header:
            self._put_header_on_top()
        if not self._is_object_store:
            self._name_drafts_in(self._staged)
        if self._exists:
            self._move(target, f"{self._work}/replaced")
        elif self._system.exists(self._target):
            raise Error(f"{quoted(target)} has appeared while the job ran")
        try:
            if self._is_object_store:
                self._name_drafts_in(target)
            else:
                self._move(self._staged, target)
        except BaseException:
            if self._is_object_store:
                self._system.delete(self._target, True)
            raise
        finally:
            if self._exists and not self._system.exists(self._target):
                self._move(f"{self._work}/replaced", target)
        # Write _SUCCESS last, because an object store renames a folder file by file.
        self._system.create(self._urls.at(f"{target}/_SUCCESS")[1]).close()

    def close(self, keep_parts: bool = False) -> None:
        if not self._exists or self._system.exists(self._target):
            self._system.delete(self._urls.at(self._work)[1], True)
