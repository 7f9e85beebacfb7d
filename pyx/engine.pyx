"""All kernels, as one module, which setup.py compiles for each ISA and precision.

Each file uses only those above it. hpcwino/engine/interface.py lists what Python may call.
"""

include "shared.pxi"  # generated from hpcwino/engine/constants.py and structs.py
include "core/simd.pxi"
include "core/arrays.pxi"
include "core/threads.pxi"
include "core/program.pxi"
include "core/teams.pxi"
include "core/axes.pxi"
include "core/prefetch.pxi"
include "core/register_tile.pxi"
include "core/panel_sum.pxi"
include "core/transposing.pxi"
include "core/shuffling.pxi"
include "core/peaks.pxi"

include "elementwise/log.pxi"
include "elementwise/exp.pxi"
include "elementwise/steps.pxi"

include "transforms.pxi"  # generated
include "winograd/tiles.pxi"
include "winograd/sectors.pxi"
include "winograd/accumulate.pxi"
include "winograd/filters.pxi"
include "winograd/banks.pxi"
include "winograd/guard.pxi"
include "winograd/load.pxi"
include "winograd/store.pxi"
include "winograd/transform.pxi"
include "winograd/worker.pxi"
include "winograd/reading.pxi"
include "winograd/stages.pxi"
include "winograd/fallback.pxi"
include "winograd/screening.pxi"
include "winograd/schedule.pxi"
include "winograd/loop_nest.pxi"
include "winograd/program.pxi"

include "gradients/strips.pxi"
include "gradients/job.pxi"
include "gradients/transform.pxi"
include "gradients/accumulate.pxi"
include "gradients/restore.pxi"
include "gradients/fallback.pxi"
include "gradients/program.pxi"

include "direct/bricks.pxi"
include "direct/rows.pxi"
include "direct/staging.pxi"
include "direct/sweep_tile.pxi"
include "direct/stencil_tile.pxi"
include "direct/worker.pxi"
include "direct/sweeps.pxi"
include "direct/stencils.pxi"
include "direct/panels.pxi"
include "direct/program.pxi"
include "direct/box.pxi"

include "fft/butterflies.pxi"
include "fft/transform.pxi"
include "fft/worker.pxi"
include "fft/outliers.pxi"
include "fft/guard.pxi"
include "fft/screening.pxi"
include "fft/program.pxi"

include "layers/rows.pxi"
include "layers/pointwise.pxi"
include "layers/channels.pxi"
include "layers/standardise.pxi"
include "layers/statistics.pxi"
include "layers/resample.pxi"
include "layers/interleave.pxi"

lanes = LANES
panel_vectors = PANEL_VECTORS
panel_filters = PANEL_FILTERS
