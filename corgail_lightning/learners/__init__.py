"""What turns experience and a reward into a better policy."""
