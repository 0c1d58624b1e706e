"""Recognizes input that is a list of file names, on which a job is meant to act."""

import os
import re

LINES_TESTED, PATH_MAX = 10, 4096


def are_file_names(start: bytes, folder: str) -> bool:
    """Whether most of the first lines, or their first fields, name files that exist."""
    lines = [line for line in re.split(rb"[\n\0]", start[:PATH_MAX]) if line.strip(b"./")]
    found = [
        any(
            name and os.path.lexists(os.path.join(folder, os.fsdecode(name)))
            for name in {line, line.partition(b"\t")[0]}
        )
        for line in lines[:LINES_TESTED]
    ]
    return 2 * sum(found) > len(found)
