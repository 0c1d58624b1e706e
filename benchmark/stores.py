"""Input from a store and from one large archive.

The store is nginx on loopback with a listing made ahead, so that the time is the reader's own.
"""

import contextlib
import shlex
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from measure import WORK, data, in_turns, made, row, shell, table
from shapes import TOP_PATHS

ROOT = WORK / "store"
SMALL_OBJECTS = 20_000


def _entry(path: Path) -> str:
    info = path.stat()
    return (
        f"<Contents><Key>{path.name}</Key><LastModified>2026-01-01T00:00:00Z</LastModified>"
        f'<ETag>"{int(info.st_mtime):x}-{info.st_size:x}"</ETag><Size>{info.st_size}</Size></Contents>'
    )


@contextlib.contextmanager
def _store(log: Path) -> Iterator[str]:
    shell(f"""rm -rf {ROOT}; mkdir -p {ROOT}/small {ROOT}/large; ln {log} {ROOT}/large/log
        head -n {15 * SMALL_OBJECTS} {log} | split -l 15 -d -a 5 - {ROOT}/small/""")
    for bucket in ("small", "large"):
        entries = "".join(map(_entry, sorted((ROOT / bucket).iterdir())))
        (ROOT / f"{bucket}.xml").write_text(f"<ListBucketResult>{entries}</ListBucketResult>")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    (ROOT / "config").write_text(f"""daemon off; master_process off; pid {ROOT}/pid; events {{}}
        http {{ access_log off; sendfile on; keepalive_requests 1000000;
            server {{ listen {address}; root {ROOT}; location / {{ try_files $uri $uri.xml =404; }} }} }}""")
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", ROOT / "config"]) as server:
        try:
            shell(f"until curl -sf http://{address}/large > /dev/null; do sleep 0.02; done")
            yield f"http://{address}"
        finally:
            server.terminate()


def stores() -> None:
    log, line = data("log", 400), shlex.quote(TOP_PATHS)
    packed = {tool: made(f"log.{tool}.gz", f"{tool} < {log}") for tool in ("bgzip", "gzip")}
    table("input", "plain", "mr-pipe", "ratio")
    with _store(log) as url:
        settings = "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=key AWS_EC2_METADATA_DISABLED=true"
        for name, reader, source in (
            (
                "20,000 objects of 2 KB",
                f"curl -s '{url}/small/[00000-{SMALL_OBJECTS - 1}]'",
                "s3://small",
            ),
            ("one object of 400 MB", f"curl -s {url}/large/log", "s3://large"),
            *(
                (f"a {tool} file of 400 MB, unpacked", f"{tool} -dc {path}", path)
                for tool, path in packed.items()
            ),
        ):
            ours = f"{settings} AWS_ENDPOINT_URL={url} mr-pipe -i {source} {line}"
            plain, own = in_turns({"plain": f"{reader} | {TOP_PATHS}", "ours": ours}).values()
            row(name, plain, own, f"{plain / own:.1f}x")
