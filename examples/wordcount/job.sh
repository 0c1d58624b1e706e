#!/bin/sh
mr-master -m map.sh -r reduce.py -i input.txt "$@"
