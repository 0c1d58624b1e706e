set -euo pipefail
echo "$(wc -l < "$1") requests, $(awk '{ s += $10 } END { print s }' "$1") bytes"
for status in 404 500; do
    grep " $status " "$1" | awk '{ print $7 }' | sort | uniq -c
done
