#!/usr/bin/awk -f
# Every line that is not blank.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
NF
