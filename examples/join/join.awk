#!/usr/bin/awk -f
# The town of each sale. A sale of an unknown shop is left out.
BEGIN { FS = "\t" }
$2 == 1 { shop = $1 ""; town = $3 }
$2 == 2 && $1 "" == shop { print town "\t" $3 }
