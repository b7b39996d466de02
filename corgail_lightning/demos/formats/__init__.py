"""A reader for each format. Each turns a file into a tree of named arrays, and runs no code."""
