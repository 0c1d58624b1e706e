#!/usr/bin/awk -f
# From each word's lines, WORD FILE COUNT, to FILE WEIGHT WORD. A word in few files weighs more.
function finish(    n) {
    for (n = 1; n <= files; n++)
        printf "%s\t%.3f\t%s\n", file[n], count[n] * log(ENVIRON["FILES"] / files), word
    files = 0
}
$1 "" != word { finish(); word = $1 "" }
{ files++; file[files] = $2; count[files] = $3 }
END { finish() }
