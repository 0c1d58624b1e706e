"""An S3 store, with the credentials, profile and endpoint that the AWS command line would use."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from unixmr.runtime.errors import DataError, UsageError
from unixmr.runtime.sources.objects import signers
from unixmr.runtime.text import printable, quoted, without_url_secrets

SIGNED_SECONDS = 6 * 3600
_creating = threading.Lock()  # botocore's clients may be shared by threads, but not its sessions.
_regions: dict[str, str] = {}  # By bucket, where the store has named one.


class StoredObject(NamedTuple):
    key: str
    size: int
    etag: str
    mtime: float


class StoreError(DataError):
    def __init__(self, text: str, code: str) -> None:
        super().__init__(text)
        self.code = code


@cache
def _client(region: str | None) -> Any:
    try:
        import botocore.config
        import botocore.session
    except ImportError:
        raise UsageError(
            "s3:// needs botocore; install it with: pip install 'unixmr[s3]'"
        ) from None
    session = botocore.session.get_session()
    if authorities := session.get_config_variable("ca_bundle"):
        os.environ["AWS_CA_BUNDLE"] = authorities  # Our own requests must trust the same.
    config = botocore.config.Config(
        # Without credentials, a public bucket can still be read.
        signature_version="s3v4" if session.get_credentials() else botocore.UNSIGNED,
        retries={
            "mode": "standard",
            "max_attempts": session.get_config_variable("max_attempts") or 8,
        },
        connect_timeout=10,
        max_pool_connections=32,
        request_checksum_calculation="when_required",  # Many other stores refuse the newer checksums.
    )
    return session.create_client("s3", region, config=config)


class Bucket:
    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def and_key_of(cls, url: str) -> tuple["Bucket", str]:
        name, _, key = url.partition("://")[2].partition("/")
        if not name:
            raise UsageError(f"{quoted(url)} names no bucket")
        return cls(name), key

    def url_of(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    @contextlib.contextmanager
    def _client(self, key: str) -> Iterator[Any]:
        client = None
        try:
            with _creating:
                client = _client(_regions.get(self.name))
            yield client
        except Exception as error:
            if not type(error).__module__.startswith("botocore"):
                raise
            said = getattr(error, "response", None) or {}
            code = str(said.get("Error", {}).get("Code", ""))
            why = f"{code} {said['Error'].get('Message') or ''}".strip() if code else str(error)
            if (
                code in ("403", "AccessDenied")
                and client
                and client.meta.config.signature_version != "s3v4"
            ):
                why += "; no AWS credentials were found"
            raise StoreError(
                f"{quoted(self.url_of(key))}: {printable(without_url_secrets(why), 300)}", code
            ) from None

    def call(self, operation: str, about: str, **parameters: Any) -> Any:
        """`about` is the key or prefix that a failure names."""
        with self._client(about) as client:
            return self._noting_its_region(
                getattr(client, operation)(Bucket=self.name, **parameters), client
            )

    def _noting_its_region(self, answer: Any, client: Any) -> Any:
        """botocore follows a redirect to the bucket's region, but a signed URL cannot."""
        region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        if region and client.meta.endpoint_url.endswith(".amazonaws.com"):
            _regions[self.name] = region
        return answer

    def pages(self, operation: str, field: str, about: str, **parameters: Any) -> Iterator[Any]:
        with self._client(about) as client:
            for page in client.get_paginator(operation).paginate(Bucket=self.name, **parameters):
                yield from self._noting_its_region(page, client).get(field, ())

    def objects(self, prefix: str) -> Iterator[StoredObject]:
        for entry in self.pages("list_objects_v2", "Contents", prefix, Prefix=prefix):
            yield StoredObject(
                entry["Key"], entry["Size"], entry["ETag"], entry["LastModified"].timestamp()
            )

    def object(self, key: str) -> StoredObject | None:
        try:
            found = self.call("head_object", key, Key=key)
        except StoreError as error:
            if error.code in ("404", "403"):  # A listing tells these apart, and says why.
                return None
            raise
        return StoredObject(
            key, found["ContentLength"], found["ETag"], found["LastModified"].timestamp()
        )

    def signed(self, operation: str, key: str, **parameters: Any) -> str:
        with self._client(key) as client:
            asked = {"Bucket": self.name, "Key": key, **parameters}
            return str(client.generate_presigned_url(operation, asked, SIGNED_SECONDS))


def _signed_for_reading(url: str) -> str:
    bucket, key = Bucket.and_key_of(url)
    return bucket.signed("get_object", key)


signers["s3"] = _signed_for_reading
