#!/bin/sh
mr-master -m tag.awk -r join.awk -R auto --skip-header -i input "$@"
