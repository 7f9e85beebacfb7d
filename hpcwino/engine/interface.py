"""What each compiled engine offers. The functions are documented in pyx/; a test holds the two together."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from hpcwino.engine.structs import BoxPlan, DirectPlan, FftPlan, FourierLevels, GradientPlan, Placement, WinogradPlan

Array = NDArray[Any]
Steps = Sequence[tuple[int, float]]  # each one's StepCode and constant


class Program(Protocol):
    """The work of one region, ready to run on any arrays of its shape."""

    @property
    def tasks(self) -> int: ...

    @property
    def scratch_bytes(self) -> int:
        """For each thread."""

    def run(
        self, x: Array, out: Array, scratch: Array, threads: int, operands: Sequence[Array | None]
    ) -> tuple[int, int, int]:
        """Returns the tiles, those redone, and the values spoiled by a log."""


class GradientProgram(Protocol):
    """The gradient of one group's weights and bias."""

    @property
    def shared_bytes(self) -> int: ...

    @property
    def scratch_bytes(self) -> int:
        """For each thread, behind the shared ones."""

    def run(
        self, x: Array, gradient: Array, out: Array, bias: Array, scratch: Array, threads: int, guard: Sequence[Any]
    ) -> int: ...


class Engine(Protocol):
    lanes: int
    panel_vectors: int
    panel_filters: int
    transforms: list[str]
    stencils: list[tuple[int, int, tuple[int, ...], bool]]
    filter_scratch_bytes: int
    has_sector_pragmas: bool

    def WinogradProgram(self, plan: WinogradPlan, steps: Steps, cache_of_cpu: Array | None) -> Program: ...
    def DirectProgram(
        self, plan: DirectPlan, steps: Steps, offsets: Array, positions: Array | None, rounds: Array | None
    ) -> Program: ...
    def GradientProgram(self, plan: GradientPlan) -> GradientProgram: ...
    def FftProgram(self, plan: FftPlan, steps: Steps) -> Program: ...
    def BoxProgram(self, plan: BoxPlan, steps: Steps) -> Program: ...
    def transform_filters(
        self, levels: FourierLevels, twiddles: Array, values: Array, peaks: Array, threads: int
    ) -> None: ...
    def place_filters(
        self,
        placement: Placement,
        weights: Array,
        matrices: Sequence[Array | int],
        placed: Array,
        scratch: Array,
        threads: int,
    ) -> None: ...
    def measure_kernels(
        self, weights: Array, totals: Array, sizes: Array, tap_weights: Array, threads: int
    ) -> None: ...
    def count_weights(
        self, weights: Array, totals: Array, shares: Array, tap_shares: Array, counts: Array, threads: int
    ) -> None: ...
    def set_sector_mode(self, mode: str) -> None: ...
    def sector_tags(self) -> tuple[int, ...]: ...

    def try_log(self, kind: int, x: Array, y: Array) -> bool: ...
    def apply_steps(self, x: Array, steps: Sequence[tuple[int, Array]], out: Array, threads: int) -> int: ...
    def run_instructions(self, instructions: Array, arrays: Sequence[Array], out: Array, threads: int) -> int: ...
    def reduce_channels(self, x: Array, code: int | None, out: Array, threads: int) -> None: ...
    def softmax_channels(self, x: Array, out: Array, threads: int) -> None: ...
    def standardise_channels(
        self, x: Array, scale: Array, bias: Array, epsilon: float, out: Array, threads: int
    ) -> None: ...
    def channel_moments(self, x: Array, out: Array, threads: int) -> None: ...
    def interleave_phases(self, phases: Sequence[Array], factors: Sequence[int], out: Array, threads: int) -> None: ...
    def resample_by_tables(
        self, x: Array, tables: Sequence[tuple[Array, Array]], takes_maximum: bool, out: Array, threads: int
    ) -> None: ...
    def shuffle_bytes(self, values: Array, planes: Array, undoes: bool) -> None: ...
    def copy_transposed(self, target: Array, source: Array, threads: int) -> None: ...
    def spin_multiply_adds(self, rounds: int, threads: int) -> float: ...
