"""The status and path of each request, with its bytes."""

import re
import sys

REQUEST = re.compile(r'\S+ \S+ \S+ \[[^]]*\] "\S+ (\S+)[^"]*" (\d+) (\d+)')

for match in filter(None, map(REQUEST.match, sys.stdin)):
    print(f"{match[2]} {match[1]}\t{match[3]}")
