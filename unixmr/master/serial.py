"""A serial stage: commands that run once on the master, as in bash, but are judged one by one.

A command sees the end of its input only when the one before it has succeeded. So a failure never
looks like a short input.
"""

import os
import select
import subprocess
from collections.abc import Callable, Sequence
from functools import partial

from unixmr.plan.job import SerialCommand, environment_of
from unixmr.runtime.errors import CommandFailed, Error
from unixmr.runtime.graph import Plan
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.threads import Background, do_nothing
from unixmr.runtime.task.scripts import Resolver
from unixmr.runtime.task.setup_script import not_found_here
from unixmr.runtime.task_spec import Step
from unixmr.shell.command_lines import parse


def _has_lost_its_reader(fd: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


class SerialStage:
    def __init__(self, commands: Sequence[SerialCommand], plan: Plan, temp: TempFolder) -> None:
        """Raises for a missing program now, before anything has run."""
        self._environment, self._ok_statuses = environment_of(plan), plan.ok_statuses
        resolver = Resolver(os.getcwd(), self._environment, temp)
        self._steps: list[Step] = []
        self._deciding: Step | None = None
        for own in commands:
            command = resolver.command(parse(own.text))
            for program in command.missing:
                raise Error(not_found_here(program))
            self._steps += [step._replace(name=f"the stage `{own.text}`") for step in command.steps]
            self._deciding = self._steps[-1] if own.gives_the_status else self._deciding
        self._children, self._watchers = Children(inherit=True), list[Background[None]]()
        self._failure: Exception | None = None
        self.status = 0  # The line's exit status, if a command of this stage decides it.

    def start(
        self, stdin: int, stdout: int, on_first_exit: Callable[[], None] = do_nothing
    ) -> None:
        """Duplicates both descriptors, so the caller may close its own after this returns."""
        self._prints = stdout == 1
        source, started = os.dup(stdin), []
        for step in self._steps:
            following, target = (-1, os.dup(stdout)) if step is self._steps[-1] else os.pipe()
            try:
                streams = (source, target, None)
                process = self._children.start(step.argv, streams, os.getcwd(), self._environment)
            except OSError as error:
                self.end()
                raise CommandFailed(step.name, 126, f"could not start: {error.strerror}") from None
            os.close(source)
            source = following
            started.append(partial(self._watch, step, process, target, on_first_exit))
            on_first_exit = do_nothing
        self._watchers = list(map(Background, started))

    def _watch(
        self, step: Step, process: "subprocess.Popen[bytes]", output: int, then: Callable[[], None]
    ) -> None:
        status = process.wait()
        if status in (0, step.no_match, *self._ok_statuses):
            if step is self._deciding:
                self.status = 1 if status and status == step.no_match else status
        else:
            is_unread = _has_lost_its_reader(output)
            if not is_unread:
                self.fail(CommandFailed(step.name, status))
            elif step is self._steps[-1] and self._prints:
                self.fail(BrokenPipeError())
        os.close(output)
        then()

    def fail(self, failure: Exception) -> None:
        if not self._children.has_ended:
            self._failure = self._failure or failure
            self.end()

    def wait(self) -> None:
        for watcher in self._watchers:
            watcher.result()
        if self._failure:
            raise self._failure

    def end(self) -> None:
        self._children.end()
