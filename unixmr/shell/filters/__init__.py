"""The table of commands that treat each line alone. It refuses any that it is not sure of."""
