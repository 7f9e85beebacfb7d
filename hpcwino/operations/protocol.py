"""All that the driver knows of an operation.

Here every array is (batch, channel, *space). A region is a box of the output's space; it always
spans all channels, and any number of batch entries.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from hpcwino.algorithms.plan import Counts, Work
from hpcwino.engine.machine import Machine
from hpcwino.operations.lines import OuterProduct
from hpcwino.planning.boxes import Array, Region, Shape
from hpcwino.planning.windows import AxisMap


@dataclass(frozen=True)
class Recipe:
    """Everything that defines an operation, as plain values: for provenance, fingerprints and ranks."""

    kind: str  # "conv", "kernel" or "network"
    options: dict[str, Any]  # the constructor's keywords except `threads`, as JSON values
    arrays: dict[str, Array]
    # What `arrays` stand for, if they are a compact form. A job is the same however its weights are stored.
    expanded: dict[str, Array | OuterProduct] | None = None


class Plan(Protocol):
    """An operation fixed for one whole input's shape and precision. `str` of it is for people.

    Making one is cheap, whatever the shape: filters are transformed by the first `apply`.
    """

    @property
    def output_shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64: the type of both arrays of `apply`."""

    @property
    def alignment(self) -> Shape:
        """Per space axis, regions start and end at multiples of this, or end where the output does."""

    @property
    def axis_maps(self) -> tuple[AxisMap, ...]: ...

    @property
    def grid_changes_bits(self) -> bool:
        """If so, the grid of regions must not depend on the number of ranks or threads."""

    @property
    def fixed_extents(self) -> Shape | None:
        """The size of a region, where the user has chosen it."""

    def needs(self, region: Region) -> tuple[tuple[range, ...], ...]:
        """Per space axis, the input ranges to read and join in this order: one, or two where it wraps."""

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        """The most memory held for a region of this size, weights included, beyond `x` and `out`."""

    def work(self, batch: int, extents: Shape) -> Work: ...

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        """Fill `out` with the region, from `x`, which holds what `needs` names. Releases the GIL.

        Both are native and aligned, and contiguous along their last axis.
        """

    def facts(self) -> dict[str, Any]:
        """The plan as JSON values. "isa", "algorithm" and "tile" decide the result's bits."""


class Operation(Protocol):
    threads: int | None  # None: as many as `planning.machine.default_threads`

    @property
    def space_axes(self) -> int: ...

    @property
    def channels(self) -> int | None:
        """The input channels that it takes; None if it treats all leading axes alike, as Kernel does."""

    @property
    def keeps_units(self) -> bool:
        """Whether the output is a weighted mean of the input, so that units and value ranges hold."""

    def plan(self, shape: Shape, dtype: DTypeLike = np.float32, machine: Machine | None = None) -> Plan: ...

    def recipe(self) -> Recipe: ...
