"""Running the user's commands, and the built-ins."""
