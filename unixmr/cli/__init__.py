"""The commands' options and messages."""

import gc

# At Python's usual threshold, collections take a tenth of the time that a command needs to start.
gc.set_threshold(50_000)
