#!/usr/bin/awk -f
# The URL of each request in an access log, with a 1.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
NF >= 7 { print $7 "\t1" }
