"""Lists and reads the files of a host without a worker, through its login with POSIX tools."""

import hashlib
import math
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from unixmr.runtime.errors import Changed, DataError, Unreachable
from unixmr.runtime.sources.glob_expansion import all_passed_over
from unixmr.runtime.system.disk import SLOWEST_DISK, opened, unique_name, write_file
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.text import printable, quoted
from unixmr.transports.bootstrap import MAX_NOISE
from unixmr.transports.hosts import HostSpec
from unixmr.transports.shell import Shell
from unixmr.transports.transport_selection import TransportOptions

LISTING_SECONDS = 600

# The rules of sources/glob_expansion.py, for sh. Each record is a letter and a text, ended by a NUL.
_FUNCTIONS = r"""
IFS= LC_ALL=C; export LC_ALL; unset CDPATH BLOCK_SIZE LS_BLOCK_SIZE BLOCKSIZE; set +f
say() { printf '%s\0' "$1"; }
checksum() { if command -v cksum > /dev/null; then cksum; else md5sum; fi; }  # Debian's busybox has none.
walk() {
  if [ -f "$1" ]; then
    [ -r "$1" ] || { say "E$1"; return; }
    say "F$1"; ls -diLn -- "$1"; say ""; date -r "$1" +%s 2> /dev/null; say ""
  elif [ -d "$1" ]; then
    [ -r "$1" ] && [ -x "$1" ] || { say "E$1"; return; }
    set -- "$1" "$2" "<$(cd -P -- "$1" && pwd -P)>"
    case $2 in *"$3"*) return ;; esac
    for e in "$1"/*; do
      case ${e##*/} in
        _files) ;;
        _*) [ -s "$e" ] && say "P$e" ;;
        *) if [ -e "$e" ] || [ -L "$e" ]; then walk "$e" "$2$3"; fi ;;
      esac
    done
  elif [ ! -e "$1" ] || [ -z "$2" ]; then say "E$1"
  fi
}
match() {
  if [ -z "$2" ]; then
    if [ -e "${1%/}" ] || [ -L "${1%/}" ]; then say M; walk "${1%/}" ""; fi
    return
  fi
  set -- "$1" "${2%%/*}" "${2#*/}"
  case $2 in *'*'* | *'?'* | *'['*) ;; *) match "$1$2/" "$3"; return ;; esac
  [ -d "${1%/}" ] || [ "$1" = / ] || return
  [ -r "$1" ] && [ -x "$1" ] || { say "E$1"; return; }
  if [ "$2" = '**' ]; then
    match "$1" "$3"
    for e in "$1"*; do
      case ${e##*/} in _*) [ -e "$1_SUCCESS" ] && continue ;; esac
      [ -L "$e" ] || match "$e/" "$2/$3"
    done
    return
  fi
  for e in "$1"$2; do
    case ${e##*/} in
      . | ..) continue ;;
      _*) case $2 in _*) ;; *) [ -e "$1_SUCCESS" ] && continue ;; esac ;;
    esac
    match "$e/" "$3"
  done
}
list() {
  if [ -e "$1$2" ] || [ -L "$1$2" ]; then say M; walk "$1$2" ""; else match "$1" "$3"; fi
}
"""


class RemoteFile(NamedTuple):
    path: str
    inode: int
    size: int
    mtime: int | None  # In seconds, where the host's date can tell.


class FileIdentity(NamedTuple):
    """Fields are 0 if the host's stat(1) cannot tell. The mtime is also 0 if the file has grown."""

    device: int = 0
    mtime: int = 0


def _has_checksum(path: str, theirs: bytes) -> bool:
    digest = hashlib.md5(usedforsecurity=False)
    if len(theirs) == 2 * digest.digest_size:
        for chunk in read_file(path):
            digest.update(chunk)
        return digest.hexdigest().encode() == theirs
    with opened(path) as fd:
        ours = subprocess.run(["cksum"], stdin=fd, capture_output=True, check=True).stdout
    return ours.split()[0] == theirs


class WorkerlessHost:
    """One login. Its methods raise Unreachable if that breaks or falls silent."""

    def __init__(self, spec: HostSpec, access: TransportOptions) -> None:
        self._patience = access.patience
        self._marker, self._held = unique_name(), b""
        self._deadline, self._closed = time.monotonic() + max(self._patience, 30), threading.Event()
        self._shell: Shell | None = None
        start_thread(self._watch)
        try:
            access.open_shell(spec, "sh", self._opened, self._greet)
            boot, now = self._answer("cat /proc/sys/kernel/random/boot_id; say ''; date +%s").split(
                b"\0"
            )
        except BaseException:
            self.close()
            raise
        self.boot, self.now = boot.decode(errors="replace").strip(), int(now)

    def _opened(self, shell: Shell) -> None:
        self._shell = shell

    def _greet(self, _: Shell) -> None:
        noise = 0  # This counts the bytes that the login's rc files print.
        for chunk in self._output_of(_FUNCTIONS + ":", self._patience):
            if (noise := noise + len(chunk)) > MAX_NOISE:
                raise DataError("its login prints without end")

    def _watch(self) -> None:
        while not self._closed.wait(0.5):
            if time.monotonic() > self._deadline and self._shell:
                self._shell.close()

    def close(self) -> None:
        self._closed.set()
        if self._shell:
            self._shell.close()

    def _output_of(self, script: str, silence: float) -> Iterator[bytes]:
        assert self._shell
        marker, half = self._marker.encode(), len(self._marker) // 2
        # Send the marker in halves, so that a shell which echoes input does not seem to answer.
        end = f"printf %s%s {self._marker[:half]} {self._marker[half:]}"
        try:
            self._deadline = time.monotonic() + silence
            self._shell.sendall(os.fsencode(f"{{ {script}\n}} < /dev/null; {end}\n"))
            while marker not in self._held:
                keep = max(0, len(self._held) - len(marker))
                yield self._held[:keep]
                self._deadline = time.monotonic() + silence
                if not (data := self._shell.recv(1 << 20)):
                    raise OSError
                self._held = self._held[keep:] + data
        except OSError:
            raise Unreachable(self._shell.complaint() or "the connection closed") from None
        self._deadline = math.inf
        last, _, self._held = self._held.partition(marker)
        yield last

    def _answer(self, script: str, silence: float = LISTING_SECONDS) -> bytes:
        return b"".join(self._output_of(script, silence))

    def files(self, pattern: str) -> list[RemoteFile] | None:
        """None if nothing matches."""
        start, rest = ("/", pattern[1:]) if pattern.startswith("/") else ('"$PWD"/', pattern)
        if pattern == "~" or pattern.startswith("~/"):
            start, rest = '"$HOME"/', pattern[2:]
        steps = "".join(f"{step}/" for step in rest.replace("[^", "[!").split("/") if step)
        answer = self._answer(f"list {start} {shlex.quote(rest)} {shlex.quote(steps)}")
        records = iter(map(os.fsdecode, answer.split(b"\0")[:-1]))
        files, matches, passed_over = [], False, ""
        for record in records:
            kind, path = record[:1], os.path.normpath(record[1:])
            matches |= kind == "M"
            if kind == "P":
                passed_over = passed_over or path
            elif kind == "E":
                raise DataError(f"cannot read {quoted(path)}")
            elif kind == "F":
                files.append(self._described(path, next(records), next(records).strip()))
        if passed_over and not any(file.size for file in files):
            raise all_passed_over(pattern, passed_over)
        if "**" in pattern:  # ** can match a file once for each folder above it.
            files = list(dict.fromkeys(files))
        return files if matches else None

    @staticmethod
    def _described(path: str, listed: str, date: str) -> RemoteFile:
        fields = listed.split()
        if len(fields) < 6 or not (fields[0].isdigit() and fields[5].isdigit()):
            raise Changed(f"{quoted(path)} was removed, or ls said: {printable(listed, 80)}")
        return RemoteFile(
            path, int(fields[0]), int(fields[5]), int(date) if date.isdigit() else None
        )

    def copy(self, file: RemoteFile, target: str) -> FileIdentity:
        """Copies the listed bytes unchanged. A second reading there must give the same checksum."""
        path = shlex.quote(file.path)
        read = f"head -c {file.size} {path}" if file.size else "true"
        size = write_file(target, self._output_of(read, self._patience))
        checks = f"{read} | checksum; say ''; ls -diL {path}; say ''; stat -Lc '%d %s %.9Y' {path}"
        theirs, listed, stat = self._answer(checks, self._patience + size / SLOWEST_DISK).split(
            b"\0"
        )
        if not theirs:
            raise DataError("it has neither cksum nor md5sum to verify its files with")
        is_same_file = listed.split()[:1] == [b"%d" % file.inode]
        if size != file.size or not is_same_file or not _has_checksum(target, theirs.split()[0]):
            raise Changed(f"{quoted(file.path)} changed while it was read")
        told = re.match(rb"(\d+) (?:%d (\d+)\.(\d{9}))?" % size, stat)
        return (
            FileIdentity(int(told[1]), int(told[2] + told[3]) if told[2] else 0)
            if told
            else FileIdentity()
        )
