"""Hosts for tests: each a real sshd on loopback with its own keys, home and scratch folder.

The listener is ours and each connection runs `sshd -i`, so no port is ever raced for, and a
host can crash, freeze or come back without root. A mount namespace hides from each host the
files of the master and of the other hosts.
"""

import contextlib
import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

from harness import files_in, system_python

from unixmr.runtime.system.children import children_of

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
SSH = "mr-master -F ssh_config"


@cache
def unshare():
    """The words that give a command mounts of its own. None where this system has no such thing."""
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    words = ["unshare", *as_user, "--mount"]
    trial = [*words, "mount", "--bind", "/etc", "/etc"]
    works = shutil.which("unshare") and not subprocess.run(trial, capture_output=True).returncode
    return words if works else None


def make_key(path, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path.with_name(path.name + ".pub").read_text()


@cache
def _key_pair(name):
    with tempfile.TemporaryDirectory() as folder:
        public = make_key(Path(folder, "key"))
        return Path(folder, "key").read_text(), public


def install_key(path, name):
    """Tests share the key of each name, which is made only once. Returns its public half."""
    private, public = _key_pair(name)
    path.touch(0o600)
    path.write_text(private)
    path.with_name(path.name + ".pub").write_text(public)
    return public


def descendants(pids):
    found = list(pids)
    for pid in found:
        found += _children(pid)
    return found


def _children(pid):
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return children_of(pid)
    return map(int, subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split())


class Host:
    def __init__(self, name, desk, authorized):
        self.name, self.root, self._desk = name, desk.root / name, desk
        self.home, self.scratch = self.root / "home", self.root / "scratch"
        self.dir = self.root / "desk"  # What it has at the path of the master's desk.
        for folder in (self.home, self.scratch, self.dir):
            folder.mkdir(parents=True)
        self.shares_the_desk = False
        self.mounts = []  # Further commands that set up its disks.
        self.public_key = install_key(self.root / "key", name)
        self.authorized = self.root / "authorized_keys"
        self.authorized.write_text(authorized)
        self.up, self.logins, self.sessions, self._frozen = True, 0, [], []
        self.set_login()
        (self.root / "config").write_text(
            f"HostKey {self.root}/key\nAuthorizedKeysFile {self.authorized}\nStrictModes no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\nUsePAM no\n"
            f"SetEnv HOME={self.home} TMPDIR={self.scratch}\nForceCommand /bin/sh {self.root}/login\n"
        )
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def configure(self, lines):
        """They win over what sshd was told before."""
        config = self.root / "config"
        config.write_text(f"{lines}\n{config.read_text()}")

    def set_login(self, before="", shell="/bin/sh"):
        """`before` stands for the rc files."""
        path = shlex.quote(os.path.dirname(system_python())) + ":/usr/bin:/bin"
        command = f'exec {shell} -c "$SSH_ORIGINAL_COMMAND"'
        (self.root / "login").write_text(f"cd {self.home}\nPATH={path}\n{before}\n{command}\n")

    def _on_its_own_disks(self):
        if not unshare():
            return []
        fstab = self.root / f"fstab{self.logins}"
        fstab.write_text("".join(f"{line}\n" for line in self._mount_table()))
        steps = [f"mount --all --no-canonicalize --fstab {fstab}", *self.mounts, 'exec "$@"']
        return [*unshare(), "sh", "-ec", "; ".join(steps), "sh"]

    def _mount_table(self):
        desk = self._desk
        others = [folder for folder in desk.root.glob("h[0-9]") if folder != self.root]
        hidden = [desk.door.parent, desk.scratch, desk.root / "home", *others]
        table = [f"none {folder} tmpfs defaults" for folder in hidden]
        table.append(f"{desk.dir} {desk.door} none bind,X-mount.mkdir")
        if not self.shares_the_desk:
            table.append(f"{self.dir} {desk.dir} none bind")
        return table

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    if self.up:
                        self.logins += 1
                        command = [SSHD, "-i", "-f", self.root / "config", "-E", self.root / "log"]
                        command = self._on_its_own_disks() + command
                        self.sessions.append(
                            subprocess.Popen(command, stdin=connection, stdout=connection)
                        )

    def processes(self):
        return descendants([session.pid for session in self.sessions if session.poll() is None])

    def workers(self):
        if not (pids := ",".join(map(str, self.processes()))):
            return []
        lines = subprocess.run(["ps", "-ww", "-o", "args=", "-p", pids], capture_output=True).stdout
        return [line for line in lines.splitlines() if b"unixmr-worker" in line]

    @staticmethod
    def _signal(pids, number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def freeze(self):
        self.up = False
        while new := set(self.processes()) - set(self._frozen):
            self._frozen += new
            self._signal(new, signal.SIGSTOP)

    def crash(self):
        """Kills every process, and loses the scratch disk."""
        self.freeze()
        self._signal(self._frozen, signal.SIGKILL)
        self._frozen = []
        for session in self.sessions:
            session.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)

    def kept(self):
        return files_in(self.scratch)

    def stored(self):
        return files_in(self.home / ".local/share")

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.crash()


class Cluster(list):
    def __init__(self, desk):
        self.desk, self.known_hosts, self.key = desk, desk.root / "known_hosts", desk.root / "id"

    def start(self, count):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # As root, sshd insists on it.
        authorized = install_key(self.key, "user")
        self.extend(Host(f"h{n}", self.desk, authorized) for n in range(1, count + 1))
        self.known_hosts.write_text("".join(f"[127.0.0.1]:{h.port} {h.public_key}" for h in self))
        self.desk.write("hosts.txt", "".join(f"1/{host.name}\n" for host in self))
        self.configure()
        return self

    def share_the_desk(self):
        """As on a shared file system."""
        for host in self:
            host.shares_the_desk = True

    def configure(self, first="", identity=None):
        hosts = "".join(f"Host {host.name}\n  Port {host.port}\n" for host in self)
        self.desk.write(
            "ssh_config",
            f"{first}\n{hosts}Host *\n  HostName 127.0.0.1\n  User {getpass.getuser()}\n"
            f"  IdentityFile {identity or self.key}\n  UserKnownHostsFile {self.known_hosts}\n"
            "  GlobalKnownHostsFile /dev/null\n",
        )

    def close(self):
        for host in self:
            host.close()
