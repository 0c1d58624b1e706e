"""Which parts may have been printed, and so cannot be called back."""

from unixmr.scheduler.maps import Maps
from unixmr.scheduler.parts import Parts


class Outflow:
    """Parts leave in order, each once it and all before it are complete, unless they are held."""

    def __init__(self, last_stage: Maps | Parts, streaming: bool) -> None:
        self._stage, self._streaming = last_stage, streaming
        self.is_held, self._gone = False, 0

    def hold(self, is_held: bool) -> None:
        self.parts_gone()  # Those that have left until now.
        self.is_held = is_held

    def parts_gone(self) -> int:
        parts = self._stage.tasks if self._streaming and not self.is_held else []
        while self._gone < len(parts) and parts[self._gone].completed:
            self._gone += 1
        return self._gone
