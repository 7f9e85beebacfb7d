"""Zarr 2 and 3 as sources, and Zarr 3 as a target. The library handles metadata; ranks move chunks themselves."""
