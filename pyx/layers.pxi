# The kernels of a network that lie between its convolutions.

include "layers/rows.pxi"
include "layers/exponentials.pxi"
include "layers/pointwise.pxi"
include "layers/statistics.pxi"
include "layers/resample.pxi"
include "layers/interleave.pxi"
