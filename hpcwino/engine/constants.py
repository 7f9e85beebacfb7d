"""The constants that Python and the engine share. The build writes them out for Cython, so this imports no other."""

from enum import IntEnum

MAX_POINTS = 9  # of a Winograd tile, along one axis
# Every sum over several filters is formed in runs of this many terms, which are then added up. One long chain would
# lose digits, and the fixed length keeps the bits independent of the blocking.
RUN = 128
STRIP_TILES = 8  # that the gradient of the weights stages together
SUPPORT_BOUNDS = 8  # of which the guard takes the best
# The histograms of a bank's weights have quarters of an octave, up to 4, as the leading bits of a float32 number them.
BINS = 64
BIN_SHIFT = 21
FIRST_BIN = (127 + 2) * 4 - BINS

SWEEP_ROWS = 3  # of the register tile for a single filter
BAND_ROWS = 7  # of a stencil's; it divides the sides of the usual networks' planes
MAX_STENCIL = 7  # taps along any axis

MAX_LEVELS = 12  # of a Fourier transform, above its leaves
PROBE_ROUND = 4  # taps that the FFT's guard adds to a support before it looks again

MAX_STEPS = 32  # that follow a convolution
REGISTERS = 12  # rows in L1, for the values between the element-wise steps of one pass
LONGEST_LINE = 256  # of any CPU's cache, in bytes

# The names are those of numpy.pad.
Boundary = IntEnum("Boundary", "CONSTANT EDGE REFLECT SYMMETRIC WRAP", start=0)
# The element-wise steps. The logarithms come first, in the order of their coefficients.
StepCode = IntEnum(
    "StepCode",
    "LOG LOG2 LOG10 LOG1P RELU FLOOR LEAKY ABS SQUARE ADD SUB MUL DIV SUB_FROM DIV_INTO ELU SIGMOID TANH "
    "TAKE WHERE MINIMUM MAXIMUM FMIN FMAX LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL AND OR NOT ISNAN "
    "SQRT EXP POW POW_INTO ROUND ROUND_DOWN ROUND_UP TRUNC ERF GELU SOFTPLUS SILU HARDSWISH MISH",
    start=0,
)
Moment = IntEnum("Moment", "MEAN VARIANCE LARGEST", start=0)
# The kinds of load in a sweep, in their order: by the rows of the register tile that share each, or for one row alone.
Load = IntEnum("Load", "TOP UPPER EVERY MIDDLE LOWER BOTTOM APART", start=0)
# The ways through the engine that only the data and its addresses decide. Programs note them, for the tests.
Route = IntEnum("Route", "STAGED IN_PLACE STENCIL PACKED_TERMS STREAMED SCREENED SHARED_Q_GROUP", start=0)
