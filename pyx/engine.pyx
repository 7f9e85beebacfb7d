"""All kernels, as one module, which setup.py compiles for each ISA and precision.

Each file uses only those above it.
"""

include "simd.pxi"
include "arrays.pxi"
include "log.pxi"
include "transforms.pxi"

lanes = LANES
panel_vectors = PANEL_VECTORS
panel_filters = PANEL_FILTERS
