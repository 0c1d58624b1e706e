"""Carries out a CutSpec, in a task process."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from itertools import chain

from unixmr.runtime.errors import ON_WARNING
from unixmr.runtime.protocol import TaskProgress
from unixmr.runtime.records.lines import regroup
from unixmr.runtime.sources.input_ranges import decode
from unixmr.runtime.sources.splitting import growing_sizes, spool
from unixmr.runtime.sources.verified_reading import PieceReader
from unixmr.runtime.system.disk import TempFolder
from unixmr.runtime.system.resources import lower_priority
from unixmr.runtime.task_result import Failure, TaskResult
from unixmr.runtime.task_spec import CutSpec


def cut(spec: CutSpec, report: Callable[[TaskProgress], None]) -> TaskResult:
    """It reports at least one split. It waits while the worker has not removed enough of them."""
    piece, framing = spec.piece, spec.setting.plan.stages[spec.stage].framing
    temp, warnings = TempFolder(spec.temp), list[str]()
    ON_WARNING.set(warnings.append)
    if spec.setting.nice:
        lower_priority()

    def new_path() -> str:
        while os.path.isdir(temp.path) and len(os.listdir(temp.path)) > 2 * spec.slots + 1:
            time.sleep(0.01)
        return temp.new_path()

    whole = piece._replace(content=None, codec="", drop_header=False, cut_size=0)
    sizes = (min(size, piece.cut_size) for size in growing_sizes(spec.slots))
    try:
        with PieceReader(piece) as reader:
            lines = regroup(decode(reader, piece._replace(drop_header=False), framing))
            splits = spool(lines, whole, sizes, framing, new_path)
            first = next(splits, whole)._replace(follows_a_cut=piece.follows_a_cut)
            for split in chain(
                [first], (split._replace(prefix=b"", lines_before=0) for split in splits)
            ):
                report(TaskProgress(reader.reading().size, "", b"", split=split))
            stderr = "".join(f"warning: {text}\n" for text in warnings).encode()
            return TaskResult(stderr=stderr, readings=(reader.reading(),))
    except Exception as error:
        return TaskResult(Failure.of(error))
