"""Plans as they cross to the engine. The build makes a C struct of each, so this imports no other module."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

PerAxis = Annotated[Sequence[int], 3]  # z, y and x


class Window(TypedDict):
    size: int  # of the whole input
    before: int  # padding
    taps: int
    stride: int
    dilation: int
    boundary: int
    start: int  # of the outputs to compute
    stop: int
    origin: int  # the input index of the first value at hand


class TileGrid(TypedDict):
    axes: Annotated[Sequence[Window], 3]
    kinds: PerAxis  # of transform
    points: PerAxis
    outputs: PerAxis
    counts: PerAxis  # of tiles in one image


class Placement(TypedDict):
    """planning/placement.py gives the order of the values."""

    points: int
    channels: int
    filters: int
    group_tiles: int  # NI'
    group_filters: int  # Nf'
    group_channels: int
    p_groups: int
    channel_groups: int
    padded_filters: int
    tile_block: int  # the values in one block of I', f' and O'
    filter_block: int
    sum_block: int
    tile_point: int  # and in one point of such a block
    filter_point: int
    sum_point: int


class Teams(TypedDict):
    threads: int  # in all; the last team may be short
    size: int
    count: int
    caches: int  # over which they are spread
    cpus: int  # in the table that gives each one's cache


class WinogradPlan(TypedDict):
    grid: TileGrid
    placement: Placement
    groups: int  # of a grouped convolution
    tiles: int  # in each of them
    teams: Teams
    chunk_channels: int  # over which the guard sums before it adds them to the total
    fetches: bool  # the arrays are prefetched during the multiplications
    winograd_cost: float  # of a tile, where its direct sum costs 1
    screening_cost: float


class GradientPlan(TypedDict):
    grid: TileGrid  # its counts are those of one phase
    output_axes: Annotated[Sequence[Window], 3]  # a dilation there is the distance between a tile's outputs
    phases: PerAxis  # of tiles that interleave
    channels: int
    filters: int
    tiles: int
    strips: int
    strip_tiles: int  # at most
    group_strips: int  # in a Q group, at most
    group_tiles: int


class Staging(TypedDict):
    """planning/staging.py gives the order of the values."""

    axes: Annotated[Sequence[Window], 3]
    images: int  # per brick
    brick: PerAxis  # its outputs
    extents: PerAxis  # staged positions: the brick and its halo
    copies: PerAxis  # each starting at another position,
    copy_steps: PerAxis  # this far from the one before
    pitch: int  # from row to row
    volume: int  # of one copy
    channel_stride: int


class Sweep(TypedDict):
    """One pass over a brick. A separable kernel has one for each axis, each reading the one before."""

    first_round: int
    rounds: int
    first_load: int
    first_weight: int
    across_planes: bool  # the rows of its register tile follow each other along z, not y
    halos: PerAxis  # that later sweeps need beyond the brick's outputs


class DirectPlan(TypedDict):
    staging: Staging
    batch: int
    groups: int
    channels: int  # of each group
    filters: int
    terms: int  # the weights of each filter
    counts: Annotated[Sequence[int], 4]  # bricks along the batch, z, y and x
    bundle: int  # the groups of one task; several only for stencils
    parts: int  # where bricks are few, so many threads share the filters of one
    slack: int  # how far past a buffer's end the kernels may reach
    input_loads: int  # the first so many loads may read the input in place
    packs: bool  # panels copy each term's values into one stream first
    sweep_count: int  # zero for panels
    sweeps: Annotated[Sequence[Sweep], 3]
    stencil: int  # the kind that can stand in for the sweep, or -1,
    stencil_weight: int  # and where its weights start among a filter's
    streams: bool  # the output is too large to stay in the caches
    renormalizes: bool
    centre: int  # the offset of an output's own input, for renormalizing
    kernel_sum: float
    fills: bool  # holes get a value too
    outside: PerAxis  # whether the padding is holes


class FourierLevels(TypedDict):
    length: int  # the real values of a tile
    count: int
    radices: Annotated[Sequence[int], 12]  # MAX_LEVELS


class FftPlan(TypedDict):
    """A tile is a brick, staged as for the direct sum. Its windows reach over whole tiles."""

    staging: Staging
    levels: FourierLevels
    origin: PerAxis  # of the outputs to store
    counts: PerAxis  # of tiles in one image
    batch: int
    groups: int
    channels: int  # of each group
    filters: int
    planes: int  # a channel has one for each phase of the strides
    probes: int  # the taps of each filter, in whole rounds
    sweep_rounds: int
    sweep_weights: int  # of each filter
    tolerance: float  # the support that an output needs, over the size of what is rounded
    transform_cost: float  # of a tile, and
    scatter_cost: float  # of one value, where the direct sum of a tile's vector costs 1
    renormalizes: bool
    centre: int
    fills: bool
    outside: PerAxis


class BoxPlan(TypedDict):
    staging: Staging  # of one row of a brick; its windows have no zero taps
    rows: int  # of a brick
    counts: Annotated[Sequence[int], 4]  # bricks along the batch, z, y and x
    renormalizes: bool
    centre: PerAxis
    fills: bool
    outside: PerAxis
