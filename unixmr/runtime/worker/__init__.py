"""The process that runs a job's tasks on one host."""
