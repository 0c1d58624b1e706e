"""Compatibility with Hadoop Streaming, kept apart from the other commands."""
