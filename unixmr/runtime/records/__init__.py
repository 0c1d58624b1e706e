"""Lines, their order and hash parts, and blocks of sorted lines."""
