"""A serial stage: commands that run once on the master, with each one's exit status checked.

A command sees the end of its input only when the one before it has succeeded. So a failure never
looks like a short input.
"""

import fcntl
import os
import subprocess
from collections.abc import Callable, Sequence
from functools import partial

from unixmr.plan.job import SUBSTITUTION, SerialCommand, environment_of
from unixmr.runtime.errors import CommandFailed, Error
from unixmr.runtime.graph import Plan
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.pipes import has_lost_its_reader
from unixmr.runtime.system.resources import lower_threads_priority
from unixmr.runtime.system.threads import Background, do_nothing
from unixmr.runtime.task.command_resolver import CommandResolver
from unixmr.runtime.task_spec import Step
from unixmr.shell.command_lines import parse


class SerialProcesses:
    """The processes of all serial stages of a job. If one fails, all are killed."""

    def __init__(self, nice: bool) -> None:
        self.children, self._nice = Children(inherit=True), nice
        self.failure: Exception | None = None

    def start(
        self, argv: list[str], stdin: int, stdout: int, variables: dict[str, str]
    ) -> "subprocess.Popen[bytes]":
        def start_it() -> "subprocess.Popen[bytes]":
            if self._nice:
                lower_threads_priority()
            return self.children.start(argv, (stdin, stdout, None), os.getcwd(), variables)

        # A child inherits the priority of its thread, and the master must keep its own.
        return Background(start_it).result() if self._nice else start_it()

    def fail(self, failure: Exception) -> None:
        if not self.children.has_ended:
            self.failure = self.failure or failure
            self.children.end()


class SerialStage:
    def __init__(
        self,
        commands: Sequence[SerialCommand],
        plan: Plan,
        temp: TempFolder,
        processes: SerialProcesses,
    ) -> None:
        """Raises for a missing program now, before anything has run."""
        self._environment, self._ok_statuses = environment_of(plan), plan.ok_statuses
        resolver = CommandResolver(os.getcwd(), self._environment, temp)
        self._steps: list[Step] = []
        self._deciding: Step | None = None
        self._may_fail: list[Step] = []
        for written in commands:
            command = resolver.command(parse(written.text))
            for program in command.missing:
                from unixmr.runtime.task.setup_script import not_found_here

                raise Error(not_found_here(program))
            name = f"the stage `{written.shown or written.text}`"
            self._steps += (steps := [step._replace(name=name) for step in command.steps])
            self._may_fail += steps if written.may_fail else []
            self._deciding = self._steps[-1] if written.gives_the_status else self._deciding
        self._processes, self._watchers = processes, list[Background[None]]()
        self.status = 0  # The line's exit status, if a command of this stage decides it.

    def start(
        self,
        stdin: int,
        stdout: int,
        substitutions: Sequence[int] = (),
        on_first_exit: Callable[[], None] = do_nothing,
    ) -> None:
        """Duplicates all descriptors, so the caller may close its own after this returns."""
        self._prints = stdout == 1
        source, started = os.dup(stdin), []
        # The first command inherits these. They start at 64 so that bash still gives each <(...)
        # its usual name, from /dev/fd/63 down, which a command may print.
        inherited = [fcntl.fcntl(fd, fcntl.F_DUPFD, 64) for fd in substitutions]
        for step in self._steps:
            following, target = (-1, os.dup(stdout)) if step is self._steps[-1] else os.pipe()
            variables = self._environment | {
                f"{SUBSTITUTION}{n}": str(fd) for n, fd in enumerate(inherited, 1)
            }
            try:
                process = self._processes.start(step.argv, source, target, variables)
            except OSError as error:
                self._processes.children.end()
                raise CommandFailed(step.name, 126, f"could not start: {error.strerror}") from None
            except Error as error:  # An earlier command has failed already, which is the cause.
                raise self._processes.failure or error from None
            for fd in (source, *inherited):
                os.close(fd)
            started.append(partial(self._watch, step, process, target, on_first_exit))
            source, inherited, on_first_exit = following, [], do_nothing
        self._watchers = list(map(Background, started))

    def _watch(
        self, step: Step, process: "subprocess.Popen[bytes]", output: int, then: Callable[[], None]
    ) -> None:
        status = process.wait()
        # A command that a signal has killed would have printed more, so that is never ignored.
        is_ignored = step in self._may_fail and 0 < status < 128
        if is_ignored or status in (0, step.no_match, *self._ok_statuses):
            if step is self._deciding:
                self.status = 1 if status and status == step.no_match else status
        else:
            is_unread = has_lost_its_reader(output)
            if not is_unread:
                self._processes.fail(CommandFailed(step.name, status))
            elif step is self._steps[-1] and self._prints:
                self._processes.fail(BrokenPipeError())
        os.close(output)
        then()

    def wait(self) -> None:
        for watcher in self._watchers:
            watcher.result()
        if self._processes.failure:
            raise self._processes.failure
