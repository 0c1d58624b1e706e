"""Where a job's parts go: to stdout in order, or into a folder that appears whole."""
