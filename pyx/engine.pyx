"""All kernels, as one module, which setup.py compiles for each ISA and precision.

Each file uses only those above it.
"""

include "simd.pxi"
include "arrays.pxi"
include "log.pxi"
include "transforms.pxi"
include "workers.pxi"
include "geometry.pxi"
include "post.pxi"
include "sectors.pxi"
include "errands.pxi"
include "panels.pxi"
include "multiply.pxi"
include "filters.pxi"
include "tiles.pxi"
include "guard.pxi"
include "banks.pxi"
include "reading.pxi"
include "writing.pxi"
include "passes.pxi"
include "tile_worker.pxi"
include "q_groups.pxi"
include "redo.pxi"
include "winograd.pxi"
include "blocks.pxi"
include "routes.pxi"
include "staging.pxi"
include "patches.pxi"
include "stencils.pxi"
include "block_worker.pxi"
include "by_sweeps.pxi"
include "by_stencils.pxi"
include "by_panels.pxi"
include "direct.pxi"
include "transposing.pxi"
include "peaks.pxi"
include "layers.pxi"

lanes = LANES
panel_vectors = PANEL_VECTORS
panel_filters = PANEL_FILTERS
