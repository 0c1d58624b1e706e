"""An S3 server behind a proxy that can misbehave, both on loopback.

The server is moto, unless MR_TEST_S3 names another as `HOST:PORT KEY_ID SECRET`.
"""

import contextlib
import http.client
import http.server
import os
import threading
import uuid


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        store, body = self.server.store, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_signed_url = "X-Amz-Signature" in self.path
        fault = store.fault(self.command, self.path) if is_signed_url else None
        if isinstance(fault, int):
            status, headers, answer = fault, [], b"<Error><Code>Injected</Code></Error>"
        else:
            with contextlib.closing(http.client.HTTPConnection(store.address)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                response = server.getresponse()
                status, headers, answer = response.status, response.getheaders(), response.read()
        size = response.getheader("Content-Length", "0") if self.command == "HEAD" else len(answer)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", size)
        self.end_headers()
        self.close_connection = fault == "cut"
        if is_signed_url and self.command == "GET":
            store.reads.append((self.path.partition("?")[0].split("/", 2)[2], self.client_address))
        self.wfile.write(answer[: len(answer) // 2] if fault == "cut" else answer)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward


class _Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Readers hang up when they have enough."""


class Store:
    """One new bucket. `fault` gives a status, "cut" or None for each request by a signed URL."""

    def __init__(self, address, key_id, secret):
        import botocore.session

        self.address, self.bucket = address, f"test-{uuid.uuid4().hex}"
        self.url, self.fault, self.reads = f"s3://{self.bucket}", lambda *_: None, []
        self._proxy = _Proxy(("127.0.0.1", 0), _Forwarder)
        self._proxy.store = self
        threading.Thread(target=self._proxy.serve_forever, args=[0.02], daemon=True).start()
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._proxy.server_port}",
            "AWS_ACCESS_KEY_ID": key_id,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = botocore.session.get_session().create_client(
            "s3", "us-east-1", endpoint_url=f"http://{address}", aws_access_key_id=key_id, aws_secret_access_key=secret,
            config=botocore.config.Config(signature_version="s3v4", request_checksum_calculation="when_required"),
        )  # fmt: skip
        self.client.create_bucket(Bucket=self.bucket)

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def contents(self, prefix):
        listed = self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", [])
        return {
            item["Key"].removeprefix(prefix): self.client.get_object(
                Bucket=self.bucket, Key=item["Key"]
            )["Body"].read()
            for item in listed
        }

    def open_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])

    def close(self):
        self._proxy.shutdown()
        self._proxy.server_close()


@contextlib.contextmanager
def server():
    """Yields the arguments for a Store."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    if given := os.environ.get("MR_TEST_S3"):
        yield given.split()
        return
    from moto.server import ThreadedMotoServer

    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    yield f"127.0.0.1:{moto.get_host_and_port()[1]}", "id", "not-for-hosts"
    moto.stop()
