"""Files behind hdfs:// and s3a:// URLs, through the Hadoop client that Spark brings."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from unixmr.runtime.errors import DataError
from unixmr.runtime.sources.glob_expansion import HIDDEN, all_passed_over
from unixmr.runtime.system.disk import TempFolder, remove
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.text import quoted


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]*:/", text)) and not os.path.lexists(text)


class UrlFiles:
    """Bytes go through local files: py4j itself is far too slow for them."""

    def __init__(self, jvm: Any, configuration: Any) -> None:
        self._jvm, self._configuration = jvm, configuration

    def settings(self) -> bytes:
        text = self._jvm.java.io.ByteArrayOutputStream()
        self._configuration.writeXml(text)
        return bytes(text.toByteArray())

    def at(self, url: str) -> tuple[Any, Any]:
        path = self._jvm.org.apache.hadoop.fs.Path(url)
        return path.getFileSystem(self._configuration), path

    def find(self, pattern: str) -> Iterator[tuple[str, int]]:
        """The URL and size of each file, with folders read as local ones are."""
        system, path = self.at(pattern)
        if not (matches := system.globStatus(path)):
            raise DataError(f"the input {quoted(pattern)} matches no file")
        waiting, passed_over, is_empty = list(matches), "", True
        while waiting:
            entry = waiting.pop(0)
            if not entry.isDirectory():
                is_empty = False
                yield entry.getPath().toString(), entry.getLen()
                continue
            named = {
                child.getPath().getName(): child for child in system.listStatus(entry.getPath())
            }
            waiting[:0] = [named[name] for name in sorted(named) if not name.startswith(HIDDEN)]
            hidden = (name for name in named if name.startswith("_") and named[name].getLen())
            passed_over = passed_over or next(hidden, "")
        if is_empty and passed_over:
            raise all_passed_over(pattern, passed_over)

    def resolved(self, url: str) -> str:
        """The URL of an existing file with mounts and links resolved, or its path if local."""
        system, path = self.at(url)
        uri = system.resolvePath(path).toUri()
        return os.path.realpath(uri.getPath()) if uri.getScheme() == "file" else str(uri.toString())

    def read(self, url: str, temp: TempFolder, offset: int, length: int) -> Iterator[bytes]:
        (system, path), copy = self.at(url), temp.new_path()
        source, target = system.open(path), self._jvm.java.io.FileOutputStream(copy)
        try:
            source.seek(offset)
            copied = self._jvm.org.apache.commons.io.IOUtils.copyLarge(source, target, 0, length)
        finally:
            source.close()
            target.close()
        if copied != length:
            raise DataError(f"{quoted(url)} changed while the job ran: it was truncated")
        yield from read_file(copy)
        remove(copy)

    def put(self, local: str, url: str) -> None:
        system, path = self.at(url)
        source = self._jvm.java.io.FileInputStream(local)
        self._jvm.org.apache.hadoop.io.IOUtils.copyBytes(
            source, system.create(path), self._configuration
        )


@cache
def on_executor(settings: bytes, added_jars: str) -> UrlFiles:
    """A task cannot call its executor's JVM, so each Python worker starts a small one."""
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    folders = [os.path.dirname(entry) for entry in sys.path if entry.endswith(".jar")]
    entries = [
        os.environ.get("CLASSPATH", ""),
        *(f"{folder}/*" for folder in (*folders, added_jars)),
    ]
    home = os.environ.get("JAVA_HOME")
    jar = next(e.path for f in folders for e in os.scandir(f) if e.name.startswith("py4j-"))
    port, token = launch_gateway(
        jarpath=jar,
        classpath=os.pathsep.join(filter(None, entries)),
        javaopts=["-Xmx256m"],
        java_path=f"{home}/bin/java" if home else "java",
        die_on_exit=True,
        enable_auth=True,
        create_new_process_group=False,
    )
    jvm = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token)).jvm
    configuration = jvm.org.apache.hadoop.conf.Configuration()
    configuration.addResource(jvm.java.io.ByteArrayInputStream(settings))
    return UrlFiles(jvm, configuration)
