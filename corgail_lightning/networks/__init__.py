"""The three networks, their building blocks and the strategy queue."""
