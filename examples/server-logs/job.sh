#!/bin/sh
# Every host reads its own files, and maps only what is new since the last run.
# With no hosts file, that is just this machine.
mr-master --incremental -m status.awk -r @sum --nice -i "*:$PWD/input/access.log*" "$@"
