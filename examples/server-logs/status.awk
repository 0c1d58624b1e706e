#!/usr/bin/awk -f
# The server and status of each request in an access log, with a 1.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
NF >= 9 { print ENVIRON["MR_HOST"] " " $9 "\t1" }
