"""All that the driver knows of an operation.

Here every array is (batch, channel, *space). A region is a box of the output's space; it always
spans all channels, and any number of batch entries. Inputs and outputs go by their names.

The first input is the source. Any other has, along each space axis, the source's length or 1, which stands for
all; its batch is that of the outputs, or 1. All outputs have the source's batch, and share one space.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from hpcwino.algorithms.plan import INPUT, OUTPUT, Counts, Spans, Work
from hpcwino.engine.machine import Machine
from hpcwino.operations.lines import OuterProduct
from hpcwino.planning.boxes import Array, Region, Shape
from hpcwino.planning.windows import AxisMap

ANY_CHANNELS = 0
UNKNOWN_CODE = "unknown"


class Statistic(NamedTuple):
    """Of the values of a whole input that are not NaN. It keeps all axes, the reduced ones with length 1."""

    of: str  # the source's name, or one of `Operation.sources`
    kind: str  # "sum", "mean", "std", "min", "max" or "percentile"
    letters: str | None = None  # of the axes to reduce; None for all
    percent: float | None = None


@dataclass(frozen=True)
class Recipe:
    """Everything that defines an operation, as plain values: for provenance, fingerprints and ranks."""

    kind: str  # such as "conv" or "formula"
    options: dict[str, Any]  # the constructor's keywords except `threads`, as JSON values
    arrays: dict[str, Array]
    # What `arrays` stand for, if they are a compact form. A job is the same however its weights are stored.
    expanded: dict[str, Array | OuterProduct] | None = None
    code: str | None = None  # a digest of the user's code that it runs, or UNKNOWN_CODE


class Plan(Protocol):
    """An operation fixed for the shapes of its whole inputs, and a precision. `str` of it is for people.

    Making one is cheap, whatever the shape: filters are transformed by the first `compute`.
    """

    @property
    def output_shapes(self) -> Mapping[str, Shape]: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64: the type of all arrays of `compute`."""

    @property
    def alignment(self) -> Shape:
        """Per space axis, regions start and end at multiples of this, or end where the output does."""

    @property
    def axis_maps(self) -> tuple[AxisMap, ...]: ...

    @property
    def halo(self) -> Shape:
        """Per space axis, how far a region's inputs reach beyond it on either side, in input values."""

    @property
    def grid_changes_bits(self) -> bool:
        """If so, the grid of regions must not depend on the number of ranks or threads."""

    @property
    def fixed_extents(self) -> Shape | None:
        """The size of a region, where the user has chosen it."""

    def for_blocks(self, extents: Shape) -> "Plan":
        """The plan that suits regions of this size best. It is this one, unless the grid changes bits."""

    def halo_share(self, extents: Shape) -> float | None:
        """The part of the arithmetic that a grid of such regions repeats. None if the sum of their `work` tells it."""

    def reads(self, region: Region) -> Mapping[str, Spans]:
        """What a region needs of each input."""

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        """The most memory held for a region of this size, weights included, beyond its inputs and outputs."""

    def work(self, batch: int, extents: Shape) -> Work: ...

    def compute(self, inputs: Mapping[str, Array], region: Region, outputs: Mapping[str, Array]) -> Counts:
        """Fill the outputs with the region, from inputs that hold what `reads` names. Releases the GIL.

        All are native and aligned, and contiguous along their last axis.
        """

    def facts(self) -> dict[str, Any]:
        """The plan as JSON values. "isa", "algorithm" and "tile" decide the result's bits."""

    def notes(self) -> Mapping[str, str]:
        """Lines for a run's summary beyond `str`, by their labels."""


class Operation(Protocol):
    threads: int | None  # None: as many as `engine.cores.default_threads`

    @property
    def inputs(self) -> tuple[str, ...]:
        """What its plans get: the source, and those of `sources` and `statistics` that they read."""

    @property
    def outputs(self) -> tuple[str, ...]: ...

    @property
    def sources(self) -> Mapping[str, str | Array]:
        """Its data besides the source, as addresses or arrays. Each takes the source's letters from the right."""

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        """Inputs that a first pass makes."""

    @property
    def fills_group(self) -> bool:
        """Whether the target is a group, with a dataset for each output."""

    @property
    def axes(self) -> str | None:
        """The source's letters, if it was given them."""

    @property
    def space_axes(self) -> int | None:
        """None if it takes any number."""

    @property
    def likely_space_axes(self) -> int | None:
        """If it takes any number: that which it suggests where the user names no axes."""

    @property
    def channels(self) -> int | None:
        """Of the source, perhaps ANY_CHANNELS. None if it treats all leading axes alike, as Kernel does."""

    @property
    def keeps_units(self) -> bool:
        """Whether the outputs are weighted means of the source, so that units and value ranges hold."""

    def on_axes(self, letters: Mapping[str, str]) -> "Operation":
        """This operation for a source and `sources` whose stored axes have these letters. It comes before any plan."""

    def has_channel_axis(self, output: str) -> bool: ...

    def in_blocks(
        self, block: Shape | None, halo: Shape | None, *, patch: Any = None, overlap: float | None = None
    ) -> "Operation":
        """This operation for a run in blocks, with the user's sizes. Refuses if it cannot run so."""

    def plan_for(self, shapes: Mapping[str, Shape], dtype: DTypeLike, machine: Machine | None = None) -> Plan:
        """`shapes` has all `inputs`."""

    def recipe(self) -> Recipe: ...


class OneToOne:
    """The members of an Operation that has one input and one output. Others override what differs."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return (INPUT,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (OUTPUT,)

    @property
    def sources(self) -> Mapping[str, str | Array]:
        return {}

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return {}

    @property
    def fills_group(self) -> bool:
        return len(self.outputs) > 1

    @property
    def axes(self) -> str | None:
        return None

    @property
    def likely_space_axes(self) -> int | None:
        return None

    def on_axes(self, letters: Mapping[str, str]) -> Self:
        return self

    def has_channel_axis(self, output: str) -> bool:
        return getattr(self, "channels", None) is not None
