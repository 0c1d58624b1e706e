"""What a job is, before anything runs: its plan, its files and its splits."""
