#!/bin/sh
mr-master -R 0 -m match.awk --env PATTERN=error -i input.txt "$@"
