"""Hadoop Streaming's ways, kept out of the other commands."""
