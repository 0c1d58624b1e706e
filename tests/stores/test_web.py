"""Input from a web server that knows no ranges."""

import functools
import gzip
import http.server
import threading

import pytest
from harness import PYTHON


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        """The second answer breaks off in the middle."""
        self.server.answers += 1
        data = source.read()
        target.write(data[: len(data) // 2] if self.server.answers == 2 else data)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(desk):
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=desk.dir)
    ) as server:
        server.answers, server.handle_error = 0, lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_it_is_read_as_a_stream_and_survives_a_broken_connection(desk, site):
    desk.write("a b", gzip.compress(desk.ok("seq 300000")))
    desk.same(f"mr-pipe -i '{site}/a b' 'grep 7$'", "seq 7 10 300000")


def test_failures_name_the_url_without_its_query(desk, site):
    message = desk.fails(f"mr-pipe -i '{site}/absent?token=hush' 'wc -l'")
    assert f"{site}/absent: 404" in message and "hush" not in message
    desk.ok("tar -cf all map.sh")
    assert "a tar archive" in desk.fails(f"mr-master -i {site}/all")


def test_without_the_extra_it_says_how_to_install_it(desk):
    hidden = (
        "import sys; sys.modules['botocore'] = None; from unixmr.cli.master import main; main()"
    )
    assert "[s3]" in desk.refuses(f'{PYTHON} -c "{hidden}" -i s3://bucket/in')
