#!/bin/sh
# The first job counts. In the second each map keeps its own top ten, and one reducer picks from those.
mr-master -m ../wordcount/map.sh -r @sum -i input.txt "$@" |
    mr-master -m cat -k2,2nr -c 'head -n 10' -r 'head -n 10' "$@"
