#!/bin/sh
mr-master -m words.awk -r list.awk -R auto -i input "$@"
