"""Reads command lines: their syntax, what each command does, and what it depends on."""
