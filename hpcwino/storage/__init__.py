"""Everything that touches HDF5. It knows arrays, not operations."""
