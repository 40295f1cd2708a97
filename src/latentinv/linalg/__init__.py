"""Linear algebra that knows nothing of priors or measurements."""
