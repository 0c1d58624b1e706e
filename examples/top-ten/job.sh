#!/bin/sh
# One job of two rounds. The first counts, and each of its tasks passes on only its own top ten.
mr-pipe -i input.txt "$@" '
    mr-map -j auto ../wordcount/map.sh | mr-shuffle | mr-reduce @sum | mr-shuffle -k2,2nr | head'
