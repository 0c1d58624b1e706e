"""This host's part of the result cache: finished tasks, for --resume and --incremental."""
