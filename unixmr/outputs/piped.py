"""A folder whose one part is what the rest of a pipeline makes of a job's parts."""

from collections.abc import Callable

from unixmr.outputs.outlet import Outlet
from unixmr.outputs.side_outputs import Harvest
from unixmr.outputs.sink import Notes, Sink
from unixmr.outputs.stdout import StdoutSink
from unixmr.runtime.system.disk import TempFolder, unique_name
from unixmr.runtime.system.threads import do_nothing


class PipedSink(StdoutSink):
    def __init__(
        self, temp: TempFolder, before_printing: Callable[[], None], outlet: Outlet, folder: Sink
    ) -> None:
        super().__init__(temp, before_printing, outlet)
        self._folder, self.label = folder, folder.label

    def holds_a_result(self) -> bool:
        return self._folder.holds_a_result()

    def add_files(self, harvest: Harvest) -> None:
        self._folder.add_files(harvest)

    def _publish(self, notes: Notes) -> None:
        result, draft = self._finish(), unique_name()
        assert result
        self._folder.bring_draft(result, draft)
        self._folder.commit(0, draft)
        self._folder.publish(True, notes)


def sink_for(
    folder: Sink | None,
    outlet: Outlet | None,
    temp: TempFolder,
    before_printing: Callable[[], None] = do_nothing,
) -> Sink:
    """For a job with that output folder, and that rest of a pipeline."""
    if not folder:
        return StdoutSink(temp, before_printing, outlet)
    return PipedSink(temp, before_printing, outlet, folder) if outlet else folder
