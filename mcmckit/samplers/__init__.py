"""The algorithms, with one in each file."""
