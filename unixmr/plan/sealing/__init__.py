"""The snapshot of all that a job names. It is found by reading, never by running."""
