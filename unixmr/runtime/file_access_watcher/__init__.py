"""The library that logs which paths a task uses, and the reading of its log."""
