#!/usr/bin/awk -f
# The first two lines of each file.
$1 != file { file = $1; printed = 0 }
printed++ < 2
