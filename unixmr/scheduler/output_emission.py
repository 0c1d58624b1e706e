"""The stages whose parts go to the master, for a serial stage or as the job's output."""

from collections.abc import Mapping

from unixmr.scheduler.maps import Maps
from unixmr.scheduler.messages import Delivered, EmitParts, Policy
from unixmr.scheduler.reduces import Reduces
from unixmr.scheduler.state import Emit, Task


class OutputEmission:
    def __init__(self, policy: Policy, stages: Mapping[str, Maps | Reduces], emit: Emit) -> None:
        self._plan, self._emit = (plan := policy.plan), emit
        self._allows_missing = bool(policy.allow_missing)
        self._open = {name: stage for name, stage in stages.items() if not plan.shuffle_after(name)}
        # How many parts of each stream may have been printed. Those cannot be called back.
        self._let_out = {name: 0 for name in self._open if policy.streaming or name != plan.last}
        self._running_serial = plan.stages.keys() - stages.keys()

    @property
    def has_open_stages(self) -> bool:
        return bool(self._open)

    @property
    def is_finished(self) -> bool:
        return not self._open and not self._running_serial

    def parts_emitted(self, stage: str) -> int:
        """How many parts that derive from this stage's lines may have been printed."""
        return self._let_out.get(self._plan.downstream(stage)[-1], 0)

    def close(self, stage: str) -> bool:
        """Returns whether it was still open."""
        return self._open.pop(stage, None) is not None

    def serial_ended(self, stage: str) -> None:
        self._running_serial.discard(stage)

    def _is_ready(self, stage: Maps | Reduces, task: Task) -> bool:
        return task.completed and (
            isinstance(stage, Reduces) or stage.is_settled(task, self._allows_missing)
        )

    def emit(self) -> None:
        for name, stage in list(self._open.items()):
            if (before := self._let_out.get(name)) is not None:
                count = before
                while count < len(stage.tasks) and self._is_ready(stage, stage.tasks[count]):
                    count += 1
                if count > before:
                    self._let_out[name] = count
                    self._emit(EmitParts(name, count))
            # A folder's parts can be lost or revoked until the whole job is over.
            can_close = before is not None or (len(self._open) == 1 and not self._running_serial)
            if can_close and stage.is_fixed and not stage.left:
                self.close(name)
                self._emit(Delivered(name))
