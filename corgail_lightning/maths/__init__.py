"""The mathematics of the method, as pure functions."""
