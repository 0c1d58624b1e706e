#!/usr/bin/env python3
"""Adds up the numbers of each key."""

import sys
from itertools import groupby

rows = (line.split(b"\t") for line in sys.stdin.buffer)
for key, group in groupby(rows, lambda row: row[0]):
    sys.stdout.buffer.write(b"%s\t%d\n" % (key, sum(int(row[1]) for row in group)))
