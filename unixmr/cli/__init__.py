"""The commands' options and messages."""
