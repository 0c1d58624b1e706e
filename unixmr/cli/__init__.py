"""The commands' options and messages."""

import unixmr.runtime  # noqa: F401  It tunes the garbage collector, which must come before click loads.
