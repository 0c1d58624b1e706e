"""Finding input, cutting it into pieces, and reading a piece back."""
