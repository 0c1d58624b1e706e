"""All that travels to hosts, and nothing else. It needs only the standard library of Python 3.9."""

import gc

# Importing modules and planning many files create no garbage, yet at Python's default threshold the
# garbage collector takes a tenth of their time.
gc.set_threshold(300_000)
