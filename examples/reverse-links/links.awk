#!/usr/bin/awk -f
# A line is a page and the pages that it links to. Prints target and source.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
{ for (i = 2; i <= NF; i++) print $i "\t" $1 }
