"""Applies an operation to a dataset, block by block, on any number of ranks."""
