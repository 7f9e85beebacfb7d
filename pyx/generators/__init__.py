"""Writes the parts of the engine that are derived, not typed. Each module's `sources` gives files by their names."""
