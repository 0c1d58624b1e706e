#!/usr/bin/awk -f
# The first line of each key. Values arrive warmest first, so that is the warmest day.
NR == 1 || $1 "" != station { print; station = $1 "" }
