import os
import shutil
import signal

import pytest
from harness import Desk
from sshd import SSHD, Cluster, unshare

# Under nohup or in the background these are ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    desk.close()
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def cluster(desk):
    """Hosts h1, h2 and h3 with one slot each, in hosts.txt and ssh_config."""
    if not SSHD:
        pytest.skip("needs sshd; install openssh-server")
    cluster = Cluster(desk)
    try:
        yield cluster.start(3)
    finally:
        cluster.close()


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
