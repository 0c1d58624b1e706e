#!/usr/bin/awk -f
# The lines that match $PATTERN.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
$0 ~ ENVIRON["PATTERN"]
