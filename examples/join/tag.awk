#!/usr/bin/awk -f
# Tags each row by its table, so that a shop sorts just before its sales.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
BEGIN { FS = ","; tag = ENVIRON["MR_INPUT_FILE"] ~ /shops[^\/]*$/ ? 1 : 2 }
NF { print $1 "\t" tag "\t" $2 }
