"""Running the user's commands: the map stage, the reduce stage and the built-ins."""
