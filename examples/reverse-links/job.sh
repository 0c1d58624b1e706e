#!/bin/sh
mr-master -m links.awk --per-key -r 'printf "%s\t" "$MR_KEY"; paste -s -d " " -' -i input.txt "$@"
