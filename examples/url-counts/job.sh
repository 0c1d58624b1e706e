#!/bin/sh
mr-master -m url.awk -r @sum -i input.txt "$@"
