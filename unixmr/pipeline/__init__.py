"""mr-pipe: a shell pipeline as plans, with what cannot be spread left to bash."""
