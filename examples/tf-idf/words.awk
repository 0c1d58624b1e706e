#!/usr/bin/awk -f
# From FILE<TAB>TEXT to a line for each word: FILE WORD.
{ text = tolower(substr($0, length($1) + 1)); gsub(/[^a-z]+/, " ", text) }
{ for (n = split(text, words); n > 0; n--) print $1, words[n] }
