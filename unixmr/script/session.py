"""The master of a script: starts bash, serves its pipelines' jobs, and ends it all if they fail."""

import contextlib
import json
import os
import pickle
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence

from unixmr.journal import record_types as f
from unixmr.journal.journal import Journal, read_facts
from unixmr.journal.recorder import Recorder
from unixmr.journal.redaction import Redactor
from unixmr.journal.script_journal import ScriptJournal
from unixmr.master.cleanup import tidy_history
from unixmr.master.job_lifecycle import report
from unixmr.plan.inputs import find_inputs
from unixmr.plan.job import Job, environment_of
from unixmr.runtime.errors import Error
from unixmr.runtime.sources.discovery import InputFile
from unixmr.runtime.system.children import children_of
from unixmr.runtime.system.digests import digest_of_values
from unixmr.runtime.system.disk import remove, write_file
from unixmr.runtime.system.reading import read_file
from unixmr.runtime.system.resources import adopt_orphans
from unixmr.runtime.system.scratch import own_scratch
from unixmr.runtime.system.signals import ENDING
from unixmr.runtime.system.threads import start_thread
from unixmr.runtime.text import quoted
from unixmr.script.instrumentation import rewritten, sites_in
from unixmr.script.job_dispatch import Script, feed_the_script
from unixmr.script.size_checks import SizeChecks, large_input_of
from unixmr.shell.filters.simple_command import shell
from unixmr.transports.shared_logins import SharedLogins

LONGEST_FOLDER = 60  # A socket's path may have 107 bytes.
# prelude.bash catches SIGPROF, to give the script's EXIT trap a status of failure. SIGVTALRM ends
# bash at once like SIGTERM, but scripts do not trap it and carry on.
FATAL_SIGNALS = (signal.SIGPROF, signal.SIGVTALRM)
BYSTANDER_SECONDS, CLEAN_UP_SECONDS = 0.2, 10.0


def _signal_all(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _bystander() -> "subprocess.Popen[bytes]":
    """An idle process in our process group. It dies only if a signal went to the whole group."""
    quiet = subprocess.DEVNULL
    return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)


class ScriptSession:
    def __init__(self, job: Job, path: str, source: bytes, folder: str) -> None:
        """`folder` is private, and is removed by the caller."""
        self._job, self._path, self._source, self._folder = job, path, source, folder
        cluster_options = job.cluster_options._replace(
            report=None, newer_than=None, shared_logins=folder
        )
        common = job.common._replace(inputs=("-",), input_command=None)
        sites = sites_in(source)
        self._script = Script(
            job._replace(
                plan=job.plan._replace(greps_need_text=True),
                common=common,
                cluster_options=cluster_options,
            ),
            sites,
            [job.plan.split_size or large_input_of(site) for site in sites],
            bool(re.search(rb"PIPESTATUS|(?m:(^|[;&])\s*(source|\.) )", source)),
        )
        self._checks = SizeChecks(folder, self._script.large)
        self._logins = SharedLogins(job.access, job.cluster_options.hosts)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{folder}/master")
        self._listener.listen(128)
        self._changed, self._callers = threading.Condition(), 0
        self._fault, self._signal, self._feeder = "", 0, 0
        self._bash: subprocess.Popen[bytes] | None = None

    def _stdin(self) -> int:
        """Opens the script's stdin. It may fork, so call it before any thread starts."""
        job = self._job
        if job.reads_stdin_alone:
            return os.dup(0)
        found = find_inputs(job, job.common.inputs)[0]
        if (
            len(found) == 1
            and isinstance(file := found[0], InputFile)
            and file.version
            and not (file.format or file.at_url)
        ):
            return os.open(file.path, os.O_RDONLY)
        reading, writing = os.pipe()
        cluster_options = self._script.template.cluster_options._replace(
            newer_than=job.cluster_options.newer_than
        )
        self._feeder = os.fork()
        if not self._feeder:
            os.close(reading)
            feed_the_script(job._replace(cluster_options=cluster_options), writing, self._folder)
        os.close(writing)
        return reading

    def _file_to_run(self) -> str:
        """The path of a copy with hooks, or of the script itself if nothing in it has to change."""
        is_as_saved = os.path.isfile(self._path) and self._source == b"".join(read_file(self._path))
        if is_as_saved and not self._script.sites and not self._feeder:
            return self._path
        here, folder = os.path.dirname(os.path.abspath(__file__)), self._folder
        stub = shlex.join([sys.executable, "-IS", f"{here}/stub.py"])
        own_name = shlex.quote(self._path)
        settings = (
            f"__mr_folder={shlex.quote(folder)} __mr_stub=({stub}) __mr_source=({own_name})\n"
        )
        write_file(
            prelude := f"{folder}/prelude",
            [os.fsencode(settings), *read_file(f"{here}/prelude.bash")],
        )
        os.mkdir(f"{folder}/script")
        path = f"{folder}/script/{os.path.basename(self._path)}"
        write_file(path, [rewritten(self._source, self._script.sites, prelude)])
        return path

    def run(self, arguments: Sequence[str]) -> int:
        job, stdin, file = self._job, self._stdin(), self._file_to_run()
        journal = Journal(digest_of_values(os.getcwd(), self._path, *arguments)[:16])
        self._recorder = recorder = Recorder(
            job.program, min(0, job.common.verbosity), journal, Redactor({})
        )
        hosts = {spec.name: spec.line() for spec in job.cluster_options.hosts}
        began = f.JobBegan(
            journal.entry.id,
            job.command,
            os.getcwd(),
            None,
            hosts,
            began=time.time(),
            pid=os.getpid(),
        )
        recorder.record(
            began._replace(access=job.access, scratch=own_scratch(job.common.scratch), reducers=0)
        )
        self._facts = ScriptJournal(recorder.record)
        adopt_orphans()
        # We may have children from before our exec, such as the shell's `2> >(tee log)`.
        self._bystander = _bystander()
        self._not_the_scripts = set(children_of(os.getpid())) - {self._feeder}
        self._bash = subprocess.Popen(
            [shell(), "--", file, *arguments],
            stdin=stdin,
            env=environment_of(job.plan),
            close_fds=False,
        )
        os.close(stdin)
        for number in (number for number in ENDING if signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, self._pass_on)
        self._checks.start()
        start_thread(self._accept)
        status = self._bash.wait()
        is_cut_short = bool(
            self._fault or (self._signal and status in (-self._signal, 128 + self._signal))
        )
        feeder = [self._feeder] if self._feeder else []
        _signal_all(self._processes() if is_cut_short else feeder, signal.SIGTERM)
        with self._changed:  # Jobs in the background still need our logins.
            self._changed.wait_for(
                lambda: not self._callers, CLEAN_UP_SECONDS if is_cut_short else None
            )
        self._logins.close()
        status = 1 if self._fault else 128 - status if status < 0 else status
        ending = f.JobEnded("failed" if status else "succeeded", status, self._fault or None)
        recorder.record(
            ending._replace(status="interrupted") if is_cut_short and not self._fault else ending
        )
        journal.close([journal.entry])
        tidy_history()
        report(job, recorder.state)
        if self._fault:
            raise Error(f"{self._fault}\n  {quoted(self._path)} was ended there")
        if recorder.state.attempts and not status:
            recorder.summarize(False, {})
        return status

    def _pass_on(self, number: int, _: object) -> None:
        """Forwards a signal to the script, unless the whole process group got it, as on Ctrl-C."""
        self._signal = number
        try:
            self._bystander.wait(BYSTANDER_SECONDS)
            self._bystander = _bystander()
            self._not_the_scripts.add(self._bystander.pid)
        except subprocess.TimeoutExpired:
            self._signal_the_script([number], number)

    def _signal_the_script(self, for_bash: Sequence[int], for_others: int) -> None:
        """Stops all processes first, so that none mistakes another's death for the end of input."""
        top = [self._bash.pid] if self._bash and self._bash.returncode is None else []
        others = list({*self._processes(stops_them=True)} - {*top})
        _signal_all(others, for_others)
        for number in for_bash:
            _signal_all(top, number)
        _signal_all([*others, *top], signal.SIGCONT)

    def _processes(self, stops_them: bool = False) -> list[int]:
        """All of the script's processes, including those that it has left in the background."""
        found = [pid for pid in children_of(os.getpid()) if pid not in self._not_the_scripts]
        for match in found:
            _signal_all([match] if stops_them else [], signal.SIGSTOP)
            found += children_of(match)
        return found

    def _end(self, message: str) -> None:
        with self._changed:
            if self._fault:
                return
            self._fault = message
        self._signal_the_script(FATAL_SIGNALS, signal.SIGKILL)

    def _accept(self) -> None:
        while True:
            start_thread(self._serve, self._listener.accept()[0])

    @contextlib.contextmanager
    def _awaited(self) -> Iterator[None]:
        with self._changed:
            self._callers += 1
        try:
            yield
        finally:
            with self._changed:
                self._callers -= 1
                self._changed.notify_all()

    def _record(self, line: int, text: str, connection: socket.socket) -> None:
        with self._awaited():
            self._facts.take(
                line, text, (fact for _, fact in read_facts(connection.makefile("rb")))
            )

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, ValueError):
            match json.loads(connection.makefile("rb", 0).readline()):
                case ["job", int(site)]:
                    with self._awaited(), self._checks.stubs_of(site):
                        connection.sendall(pickle.dumps(self._script))
                        connection.recv(1)
                case ["facts", int(site), int(first), int(count)]:
                    self._checks.note_a_job(site)
                    # Record the unexpanded text, since its variables may hold secrets.
                    script_site = self._script.sites[site]
                    self._record(
                        script_site.line,
                        " | ".join(script_site.texts[first : first + count]),
                        connection,
                    )
                case ["input facts"]:
                    self._record(0, "the input", connection)
                case ["login", str(host)]:
                    self._logins.serve(host, connection)
                case ["end", str(message)]:
                    self._end(message)


def run_script(job: Job, path: str, source: bytes, arguments: Sequence[str]) -> int:
    scratch = own_scratch(job.common.scratch)
    folder = tempfile.mkdtemp(
        prefix="unixmr-", dir=scratch if len(os.fsencode(scratch)) < LONGEST_FOLDER else "/tmp"
    )
    try:
        return ScriptSession(job, path, source, folder).run(arguments)
    finally:
        remove(folder)
