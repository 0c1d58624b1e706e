"""Sorting, merging and runs, by the native module or by sort(1)."""
