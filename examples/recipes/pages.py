"""The reducer: one line for each client, with the pages that it has asked for."""

import sys
from itertools import groupby

rows = (line.rstrip("\n").split("\t") for line in sys.stdin)
for client, group in groupby(rows, key=lambda row: row[0]):
    print(client, " ".join(path for _, path in group), sep="\t")
