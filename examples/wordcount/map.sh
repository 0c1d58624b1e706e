#!/bin/sh
# Each word, in lower case, with a 1. All but ASCII letters and digits divides words.
LC_ALL=C tr -cs 'A-Za-z0-9' '\n' | LC_ALL=C awk 'NF { print tolower($0) "\t1" }'
