#!/bin/sh
mr-master -m records.awk -k2,2nr -i input.txt "$@"
