"""HTTP requests over kept connections, tried again while the server is busy or out of reach."""

from __future__ import annotations

import base64
import contextlib
import http.client
import os
import random
import re
import ssl
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

from unixmr.runtime.errors import Error, describe
from unixmr.runtime.text import printable

CONNECT_SECONDS, SILENCE_SECONDS = 5.0, 60.0
MOST_REDIRECTS = 5
_BUSY = (408, 429, 500, 502, 503, 504)
_idle: dict[tuple[int, str, str], list[http.client.HTTPConnection]] = defaultdict(list)


class HttpError(Error):
    """Its text never holds the URL, which may be signed. `code` is 0 if no answer came."""

    def __init__(self, text: str, code: int = 0, is_passing: bool = False) -> None:
        super().__init__(text)
        self.code, self.is_passing = code, is_passing


class Backoff:
    """Waits ever longer between tries, and gives up after so many seconds without progress."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.reset()

    def reset(self) -> None:
        self._pause, self._deadline = 0.05, time.monotonic() + self._patience

    def wait_or_raise(self, error: HttpError) -> None:
        if not error.is_passing or time.monotonic() > self._deadline:
            raise error
        time.sleep(self._pause * random.uniform(0.5, 1.5))
        self._pause = min(2 * self._pause, 5)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE") or None)


@cache
def _proxy_for(scheme: str, host: str) -> SplitResult | None:
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return urlsplit(proxy if "//" in proxy else f"//{proxy}")


def _login(url: SplitResult, header: str) -> dict[str, str]:
    secret = unquote(f"{url.username}:{url.password or ''}").encode()
    return {header: f"Basic {base64.b64encode(secret).decode()}"} if url.username else {}


def _connect(url: SplitResult, proxy: SplitResult | None) -> http.client.HTTPConnection:
    host, port = (proxy or url).hostname or "", (proxy.port or 80) if proxy else url.port
    if url.scheme == "http":
        connection = http.client.HTTPConnection(host, port, CONNECT_SECONDS)
    else:
        connection = http.client.HTTPSConnection(
            host, port, timeout=CONNECT_SECONDS, context=_tls()
        )
        if proxy:
            connection.set_tunnel(
                url.hostname or "", url.port, _login(proxy, "Proxy-Authorization")
            )
    try:
        connection.connect()
    except OSError as error:
        raise HttpError(f"cannot reach {printable(host)}: {describe(error)}") from None
    connection.sock.settimeout(SILENCE_SECONDS)
    return connection


@contextlib.contextmanager
def _exchange(
    method: str, text: str, headers: Mapping[str, str], body: bytes | None
) -> Iterator[http.client.HTTPResponse]:
    url = urlsplit(text)
    proxy = _proxy_for(url.scheme, url.hostname or "")
    idle = _idle[os.getpid(), url.scheme, url.netloc]
    target = quote(url.path or "/", "/%:@!$&'()*+,;=") + (f"?{url.query}" if url.query else "")
    headers = {**headers, **_login(url, "Authorization")}
    if proxy and url.scheme == "http":
        target = f"http://{url.netloc.rpartition('@')[2]}{target}"
        headers |= _login(proxy, "Proxy-Authorization")
    try:
        connection = idle.pop()
    except IndexError:
        connection = _connect(url, proxy)
    is_reusable = False
    try:
        connection.request(method, target, body, headers)
        yield (response := connection.getresponse())
        is_reusable = response.isclosed() and not response.will_close
    except (http.client.InvalidURL, UnicodeError):
        raise HttpError("it is no valid URL") from None
    except (OSError, http.client.HTTPException) as error:
        why = describe(error) if isinstance(error, OSError) else "its answer was cut short"
        raise HttpError(f"the connection broke: {why}", is_passing=True) from None
    finally:
        if is_reusable:
            idle.append(connection)
        else:
            connection.close()


@contextlib.contextmanager
def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
) -> Iterator[http.client.HTTPResponse]:
    """Yields an answer of success, after any redirects. Raises HttpError for all else."""
    for _ in range(MOST_REDIRECTS):
        with _exchange(method, url, headers, body) as response:
            if response.status < 300:
                yield response
                return
            said, location = response.read(1 << 16), response.getheader("Location")
        if (
            response.status < 400
            and location
            and re.match("https?://", url := urljoin(url, location))
        ):
            continue
        # S3 names the cause in its XML. The rest of that may quote the signed request.
        cause = (
            found[1].decode()
            if (found := re.search(rb"<Code>(\w{1,60})<", said))
            else response.reason
        )
        is_passing = response.status in _BUSY or cause in ("RequestTimeout", "BadDigest")
        raise HttpError(f"{response.status} {printable(cause, 60)}", response.status, is_passing)
    raise HttpError("it redirects without end")
