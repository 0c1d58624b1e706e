#!/bin/sh
# Every host reads its own files. With no hosts file, that is just this machine.
mr-master -m status.awk -r @sum --nice -i "*:$PWD/input/access.log*" "$@"
