"""The commands' options and messages."""

# The runtime tunes the garbage collector, and that should happen before click is loaded.
import unixmr.runtime  # noqa: F401
