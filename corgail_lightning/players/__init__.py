"""Each player's loss and update."""
