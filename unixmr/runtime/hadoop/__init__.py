"""Hadoop Streaming's records, for tasks of mr-streaming."""
