"""Consecutive stages that run once, as bash would run them, but judged one by one.

A stage sees the end of its input only when the one before it has succeeded. So a failure never
looks like a short input.
"""

import os
import select
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from unixmr.pipeline.rounds import Once
from unixmr.plan.lines import parse
from unixmr.runtime.errors import CommandFailed, Error
from unixmr.runtime.specs import Step
from unixmr.runtime.system.children import Children
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.threads import Background, do_nothing
from unixmr.runtime.task.scripts import Resolver
from unixmr.runtime.task.setting import not_found_here


def steps_for(
    commands: Sequence[Once], environment: Mapping[str, str], temp: TempFolder
) -> list[Step]:
    resolver, steps = Resolver(os.getcwd(), environment, temp), []
    for once in commands:
        command = resolver.command(parse(once.text))
        for program in command.missing:
            raise Error(not_found_here(program))
        steps += [
            step._replace(name=once.name or f"the stage `{once.text}`") for step in command.steps
        ]
    return steps


def _has_lost_its_reader(fd: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


class Stretch:
    def __init__(
        self,
        steps: list[Step],
        environment: Mapping[str, str],
        ok_statuses: Collection[int],
        on_status: Mapping[int, Callable[[int], None]],
    ) -> None:
        """`on_status` is told the statuses of the steps with those numbers."""
        self._on_status = {id(steps[number]): tell for number, tell in on_status.items()}
        self._steps, self._environment, self._ok_statuses = steps, environment, ok_statuses
        self._children, self._watchers = Children(inherit=True), list[Background[None]]()
        self._failure: Exception | None = None

    def start(
        self, stdin: int, stdout: int, on_first_exit: Callable[[], None] = do_nothing
    ) -> None:
        """It closes its own copies of the two when it is done with them."""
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
            if tell := self._on_status.get(id(step)):
                tell(1 if status and status == step.no_match else status)
        else:
            is_unread = _has_lost_its_reader(output)
            if not is_unread:
                self.fail(CommandFailed(step.name, status))
            elif step is self._steps[-1]:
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
