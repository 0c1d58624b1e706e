"""MapReduce for the shell. docs/architecture.md is the map of this package."""

__version__ = "0.3.0.dev0"
