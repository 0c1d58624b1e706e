"""Where each stage's parts go on the master, and the pipes to and from serial stages."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from unixmr.master.serial import SerialProcesses, SerialStage
from unixmr.outputs.sink import Notes, Sink, SinkEvent
from unixmr.outputs.stream import StreamSink
from unixmr.plan.job import Job
from unixmr.plan.sources import Source, Stream
from unixmr.runtime.system.disk import TempFolder, opened, unique_name
from unixmr.runtime.system.pipes import enlarge, read_chunks
from unixmr.runtime.system.threads import do_nothing


class StageIO:
    def __init__(
        self,
        job: Job,
        output: Sink | None,
        temp: TempFolder,
        before_printing: Callable[[], None] = do_nothing,
        stdout: int = 1,
    ) -> None:
        """`output` is the sink for -o. A last serial stage prints to `stdout` by itself."""
        plan, self._temp, self._stdout = job.plan, temp, stdout
        self._plan = plan
        self.output = output or StreamSink(plan.last, stdout, temp, before_printing)
        self.processes = SerialProcesses(job.cluster_options.nice)
        self.serial = {
            name: SerialStage(commands, plan, temp, self.processes)
            for name, commands in job.serial.items()
        }
        self.sinks: dict[str, Sink] = {} if plan.last in self.serial else {plan.last: self.output}
        self.sources: dict[str, Source] = {}  # The input of maps that read a serial stage.
        self._feeding: dict[str, StreamSink] = {}  # The sinks that serial stages read.
        self._reading_ends: dict[str, int] = {}  # Of each stage's output pipe, if it has one.
        self._writing_ends: dict[str, int] = {}  # The stdout of each serial stage.
        self._substitutions = {
            name: commands[0].substitutions for name, commands in job.serial.items()
        }
        self._result = temp.new_path() if output and plan.last in self.serial else ""
        for name in plan.stages:
            reader = plan.reader_of(name)
            if reader and not plan.shuffle_after(name):
                self._connect(name, reader, before_printing if reader == plan.last else do_nothing)
        if plan.last in self.serial:
            flags = os.O_WRONLY | os.O_CREAT
            self._writing_ends[plan.last] = (
                os.open(self._result, flags, 0o666) if output else stdout
            )

    def _connect(self, name: str, reader: str, before_printing: Callable[[], None]) -> None:
        self._reading_ends[name], writing = os.pipe()
        if name not in self.serial:
            self.sinks[name] = self._feeding[name] = StreamSink(
                name, writing, self._temp, before_printing
            )
            return
        enlarge(writing)
        self._writing_ends[name] = writing
        if reader not in self.serial:
            self.sources[reader] = Stream(self._output_of(name, self._reading_ends[name]))

    def _output_of(self, name: str, fd: int) -> Iterator[bytes]:
        yield from read_chunks(fd)
        self.serial[name].wait()

    def start(self, notify: Callable[[SinkEvent], None]) -> None:
        for sink in self.sinks.values():
            sink.listen(notify)
        for name, stage in self.serial.items():
            inputs = [edge.stage for edge in self._plan.stages[name].inputs]
            ends, stdout = (
                [self._reading_ends.pop(pipe) for pipe in inputs],
                self._writing_ends[name],
            )
            first = len(ends) - self._substitutions[name]
            stage.start(
                ends[0] if first else 0, stdout, ends[first:], partial(self._check_readers, inputs)
            )
            for fd in {*ends, stdout} - {self._stdout}:
                os.close(fd)

    def _check_readers(self, stages: list[str]) -> None:
        for stage in self._feeding.keys() & stages:
            self._feeding[stage].check_reader()

    def stop_reading(self, stage: str) -> None:
        """Closes the stage's input pipe, so that its writer gets SIGPIPE, as it would in bash."""
        for edge in self._plan.stages[stage].inputs:
            with opened(os.devnull) as nothing:  # Another thread may be reading the descriptor.
                os.dup2(nothing, self._reading_ends[edge.stage], inheritable=False)

    def publish(self, has_input: bool, notes: Notes | None = None) -> None:
        """Call it only after all serial stages have ended."""
        for sink in self._feeding.values():  # A command may have left a child that still reads.
            sink.publish(has_input=True)
        if self._result:
            self.output.bring_draft(self._result, draft := unique_name())
            self.output.commit(0, draft)
        self.output.publish(has_input, notes)

    def close(self) -> None:
        """Kills the commands first, so that none takes a closed pipe for the end of its input."""
        self.processes.children.end()
        for sink in self._feeding.values():
            sink.close()


def line_status(job: Job, stage_io: StageIO, has_matched: bool) -> int:
    """The exit status that bash would give for mr-pipe's line, if no command has failed."""
    if job.common.output:
        return 0
    if job.last_grep:
        return int(not has_matched)
    return max((stage.status for stage in stage_io.serial.values()), default=0)
