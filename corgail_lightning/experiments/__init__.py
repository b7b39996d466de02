"""Running grids of training runs, and turning runs into tables and figures."""
