"""The commands' options and messages."""

import gc

# Imports and the planning of many files make no garbage. At Python's usual threshold, looking for
# it takes a tenth of their time.
gc.set_threshold(300_000)
