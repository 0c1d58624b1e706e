import contextlib
import os
import shutil
import signal

import pytest
from harness import Desk
from sshd import SSH, SSHD, Cluster, unshare

# Under nohup or in the background these are ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    desk.close()
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(scope="session")
def host_code(tmp_path_factory):
    """Our code as a host caches and compiles it, which is most of the cost of a first login."""
    desk = Desk(tmp_path_factory.mktemp("first-login"))
    with contextlib.closing(Cluster(desk).start(1)) as cluster:
        desk.ok(f"seq 9 | {SSH} -m map.sh -r reduce.py hosts.txt")
    return cluster[0].home / ".cache"


@pytest.fixture
def cluster(desk, request):
    """Hosts h1, h2 and h3 with one slot each, in hosts.txt and ssh_config."""
    if not SSHD:
        pytest.skip("needs sshd; install openssh-server")
    with contextlib.closing(Cluster(desk)) as cluster:
        cluster.start(3)
        if not request.node.get_closest_marker("first_login"):
            for host in cluster:
                shutil.copytree(request.getfixturevalue("host_code"), host.home / ".cache")
        yield cluster


@pytest.fixture
def apart(cluster):
    """The cluster, for tests that prove nothing where hosts see the master's files."""
    if not unshare():
        pytest.skip("needs mount namespaces")
    return cluster


@pytest.fixture(params=["native", "sort"])
def sorter(request, desk):
    """Runs a test with each of the two sorters."""
    if request.param == "sort":
        desk.env["MR_SORTER"] = "sort"
    else:
        pytest.importorskip("unixmr.runtime.sort.library", exc_type=ImportError)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("MR_TESTS_MUST_RUN"):
        report.outcome, report.longrepr = "failed", f"skipped, which CI forbids: {report.longrepr}"
    return report
