#!/bin/sh
mr-master -m readings.awk -k1,1 -k2,2nr -r first.awk -R auto -i input.txt "$@"
