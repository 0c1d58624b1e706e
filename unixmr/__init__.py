"""MapReduce for the shell. docs/architecture.md is the map of this package.

Values are NamedTuples, because a dataclass takes six times as long to define at every start.
"""

__version__ = "0.3.0.dev0"
