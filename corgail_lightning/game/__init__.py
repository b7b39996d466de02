"""The mathematics of the game, as pure functions."""
