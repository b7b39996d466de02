"""Checkpoints, their migrations, and whether the code that they name may run."""
