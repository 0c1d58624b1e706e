"""Where each stage's parts go on the master, and the pipes to and from serial stages."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from unixmr.master.serial import SerialStage
from unixmr.outputs.sink import Notes, ReaderLeft, Sink, SinkEvent
from unixmr.outputs.stream import StreamSink
from unixmr.plan.job import Job
from unixmr.plan.sources import Source, Stream
from unixmr.runtime.system.disk import TempFolder, opened, unique_name
from unixmr.runtime.system.pipes import enlarge, read_chunks
from unixmr.runtime.system.threads import do_nothing


class Wiring:
    def __init__(
        self,
        job: Job,
        folder: Sink | None,
        temp: TempFolder,
        before_printing: Callable[[], None] = do_nothing,
        stdout: int = 1,
    ) -> None:
        plan, self._temp = job.plan, temp
        self._plan, self.output = (
            plan,
            folder or StreamSink(plan.last, stdout, temp, before_printing),
        )
        self.serial = {name: SerialStage(own, plan, temp) for name, own in job.serial.items()}
        self.sinks: dict[str, Sink] = {} if plan.last in self.serial else {plan.last: self.output}
        self.sources: dict[str, Source] = {}  # The input of maps that read a serial stage.
        self._ends: dict[str, tuple[int, int]] = {}  # The stdin and stdout of each serial stage.
        self._reading_ends: dict[str, int] = {}
        self._result = ""  # The file that takes the last serial stage's output, under -o.
        for name in self.serial:
            hook = before_printing if name == plan.last else do_nothing
            self._ends[name] = self._stdin_of(name, hook), self._stdout_of(name, bool(folder))

    def _stdin_of(self, name: str, before_printing: Callable[[], None]) -> int:
        for edge in self._plan.stages[name].inputs:
            reading, writing = os.pipe()
            self.sinks[edge.stage] = StreamSink(edge.stage, writing, self._temp, before_printing)
            return reading
        return 0

    def _stdout_of(self, name: str, has_folder: bool) -> int:
        if reader := self._plan.reader_of(name):
            self._reading_ends[reader], writing = os.pipe()
            enlarge(writing)
            self.sources[reader] = Stream(self._output_of(name, self._reading_ends[reader]))
            return writing
        if not has_folder:
            return 1
        self._result = self._temp.new_path()
        return os.open(self._result, os.O_WRONLY | os.O_CREAT, 0o666)

    def _output_of(self, name: str, fd: int) -> Iterator[bytes]:
        yield from read_chunks(fd)
        self.serial[name].wait()

    def start(self, notify: Callable[[SinkEvent], None]) -> None:
        for sink in self.sinks.values():
            sink.listen(notify)
        for name, (stdin, stdout) in self._ends.items():
            inputs = self._plan.stages[name].inputs
            leave = partial(notify, ReaderLeft(inputs[0].stage)) if inputs else do_nothing
            self.serial[name].start(stdin, stdout, leave)
            for fd in {stdin, stdout} - {0, 1}:
                os.close(fd)

    def stop_reading(self, stage: str) -> None:
        """Closes the stage's input pipe, so that its writer gets SIGPIPE, as it would in bash."""
        if stage in self._reading_ends:
            with opened(os.devnull) as nothing:  # Keep the number valid: a thread may be reading.
                os.dup2(nothing, self._reading_ends[stage], inheritable=False)

    def publish(self, has_input: bool, notes: Notes | None = None) -> None:
        """Call it only after all serial stages have ended."""
        if self._result:
            self.output.bring_draft(self._result, draft := unique_name())
            self.output.commit(0, draft)
        self.output.publish(has_input, notes)

    def close(self) -> None:
        """Kills the commands first, so that none takes a closed pipe for the end of its input."""
        for stage in self.serial.values():
            stage.end()
        for sink in self.sinks.values():
            if sink is not self.output:
                sink.close()


def line_status(job: Job, wiring: Wiring, has_matched: bool) -> int:
    """What bash would give for a line of mr-pipe in which nothing has failed."""
    if job.common.output:
        return 0
    if job.last_grep:
        return int(not has_matched)
    return max((stage.status for stage in wiring.serial.values()), default=0)
