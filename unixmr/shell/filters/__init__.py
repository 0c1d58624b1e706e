"""The table of commands that treat each line alone. It admits, and never guesses."""
