#!/usr/bin/awk -f
# Station, temperature and day, from lines of day, station and temperature.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
NF == 3 { print $2 "\t" $3 "\t" $1 }
