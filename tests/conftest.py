import contextlib
import functools
import os
import shutil
import signal
import sys

import pytest
from harness import Desk, fork_server
from sshd import SSH, SSHD, Cluster, unshare

# Under nohup or in the background these are ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

FOR_LOGINS = ("unixmr.transports.paramiko_shell", "cryptography.x509", "encodings.idna", "ssl")


@pytest.fixture(scope="session")
def forking_functions():
    """Gives the functions of a fork server that has further modules, or variables."""
    with contextlib.ExitStack() as servers:

        @functools.cache
        def functions(*modules, **variables):
            if sys.platform != "linux" or os.environ.get("MR_TEST_NO_FORK_SERVER"):
                return ""
            return servers.enter_context(fork_server(modules, variables))

        yield functions


@pytest.fixture
def desk(tmp_path, forking_functions):
    desk = Desk(tmp_path, forking_functions())
    yield desk
    desk.close()
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(scope="session")
def host_code(tmp_path_factory):
    """Our code as a host caches and compiles it, which is most of the cost of a first login."""
    desk = Desk(tmp_path_factory.mktemp("first-login"))
    with contextlib.closing(Cluster(desk).start(1)) as cluster:
        desk.ok(f"seq 9 | {SSH} -m map.sh -r reduce.py hosts.txt")
    [code] = cluster[0].home.glob(".cache/unixmr/*")
    return code


@pytest.fixture
def cluster(desk, request, forking_functions):
    """Hosts h1, h2 and h3 with one slot each, in hosts.txt and ssh_config."""
    if not SSHD:
        pytest.skip("needs sshd; install openssh-server")
    desk.functions = forking_functions(*FOR_LOGINS)
    with contextlib.closing(Cluster(desk)) as cluster:
        cluster.start(3)
        if not request.node.get_closest_marker("first_login"):
            code = request.getfixturevalue("host_code")
            for host in cluster:
                (host.home / ".cache/unixmr").mkdir(parents=True)
                (host.home / ".cache/unixmr" / code.name).symlink_to(code)
        yield cluster


@pytest.fixture
def apart(cluster):
    """The cluster, for tests that prove nothing where hosts see the master's files."""
    if not unshare():
        pytest.skip("needs mount namespaces")
    return cluster


@pytest.fixture
def host(desk, apart):
    """The one host in hosts.txt, for tests of how a host differs from the master."""
    desk.write("hosts.txt", "3/h1\n")
    return apart[0]


@pytest.fixture(params=["native", "sort"])
def sorter(request, desk, forking_functions):
    """Runs a test with each of the two sorters."""
    if request.param == "sort":
        desk.env["MR_SORTER"] = "sort"
        desk.functions = forking_functions(MR_SORTER="sort")
    else:
        pytest.importorskip("unixmr.runtime.sort.ctypes_bindings", exc_type=ImportError)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("MR_TESTS_MUST_RUN"):
        report.outcome, report.longrepr = "failed", f"skipped, which CI forbids: {report.longrepr}"
    return report
