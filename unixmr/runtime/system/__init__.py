"""Files, pipes, the environment and the machine's resources."""
