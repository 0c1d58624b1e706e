"""Finds the files, variables and programs that a command line and its scripts name."""
