#!/usr/bin/awk -f
# Each word with the name of its file.
{ sub(/^\357\273\277/, ""); sub(/\r$/, "") }  # A BOM and CRLF, as Windows saves text.
FNR == 1 { file = ENVIRON["MR_INPUT_FILE"]; sub(/.*\//, "", file) }
{ for (i = 1; i <= NF; i++) print tolower($i) "\t" file }
