"""One reader for each format. None of them unpickles anything."""
