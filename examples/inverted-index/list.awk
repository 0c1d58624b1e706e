#!/usr/bin/awk -f
# A line for each word: the files that have it, once each.
BEGIN { FS = "\t" }
$1 "" != word { printf "%s%s\t%s", (NR > 1 ? "\n" : ""), $1, $2; word = $1 ""; file = $2 "" }
$2 "" != file { printf " %s", $2; file = $2 "" }
END { if (NR) print "" }
