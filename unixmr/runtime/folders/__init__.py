"""Where attempts work, what they may change there, and what they have read and written."""
