#!/bin/sh
# Each file's most telling words, in three rounds. Between them the data stays on the hosts.
FILES=$(find input -type f | wc -l)
export FILES
mr-pipe --with-filename -i input "$@" '
    mr-map -j auto words.awk | sort | uniq -c |
    awk -v OFS="\t" "{ print \$3, \$2, \$1 }" | mr-shuffle | mr-reduce -j auto weigh.awk |
    mr-shuffle -k1,1 -k2,2nr | mr-reduce -j auto -k1,1 -k2,2nr best.awk'
