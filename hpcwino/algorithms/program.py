"""What the plans of the direct sum and of Winograd's method share: each region is one program of the engine."""

import abc
import math
from collections.abc import Sequence

from hpcwino.algorithms.plan import ConvPlan, Counts, Problem
from hpcwino.engine.cores import usable_cores
from hpcwino.engine.interface import Program
from hpcwino.engine.scratch import scratch
from hpcwino.engine.threads import threads_for
from hpcwino.planning.boxes import Array, Region, Shape, piece_extents
from hpcwino.planning.costs import direct_cycles
from hpcwino.planning.recent import Recent

PIECE_CYCLES = 3e8  # on each core: about a tenth of a second
MEMORY_CYCLES = 2  # per byte read or written: fresh pages can be that slow


class ProgramPlan(ConvPlan):
    """Python notices Ctrl-C only between programs, so pieces are short."""

    def __init__(self, problem: Problem, cycles: float) -> None:
        super().__init__(problem)
        values = max(1, math.prod(self.output_shape))
        self._cycles_per_value = cycles / values
        moved = 1 + self.layer.channels / self.layer.filters * math.prod(axis.stride for axis in self._axes)
        self._uncut_values = PIECE_CYCLES / (
            self._slowest_cycles(cycles) / values + moved * MEMORY_CYCLES * self.dtype.itemsize
        )
        self._programs: Recent[Program] = Recent(64)  # a formula revisits its pieces in each block

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        values = batch * self.output_shape[1] * math.prod(extents)
        size = sum(self.memory(batch, extents, self._threads(values)))
        if self._wraps and values > self._uncut_values:
            images, *piece = self._piece_extents((batch, *extents))
            if tuple(piece) != tuple(extents):  # a piece at the edge gets both ends of an axis in a copy
                inputs = images * self.layer.groups * self.layer.channels * math.prod(self._most_needed(piece))
                size += 2 * inputs * self.dtype.itemsize
        return size

    def memory(self, batch: int, extents: Shape, threads: int) -> tuple[int, int]:
        """The bytes of scratch, which operations share, and of weights."""
        program = self._program(batch, self._in_3d(tuple(map(range, extents))), threads)
        return int(min(threads, program.tasks) * program.scratch_bytes), self._weight_bytes()

    def traffic(self) -> float:
        """The modelled bytes that the whole layer reads from memory, and twice those that it writes."""
        layer = self.layer
        inputs = layer.batch * layer.groups * layer.channels * math.prod(axis.size for axis in self._axes)
        return (inputs + 2.0 * math.prod(self.output_shape)) * layer.itemsize + self.weights.values.nbytes

    @property
    def _all_threads(self) -> int:
        return self._threads(math.prod(self.output_shape))

    def _description(self) -> dict[str, str]:
        machine, traffic, work = self.machine, max(1, self.traffic()), self.work(self.layer.batch, self._outputs)
        computing = work.executed_flops * self.layer.itemsize / 4 / machine.peak
        bound = "arithmetic" if computing > traffic / machine.bandwidth else "memory"
        return {
            "traffic": f"{traffic / 1e6:,.1f} MB, or {work.direct_flops / traffic:,.1f} FLOP a byte; "
            f"{f'a full {machine.name}' if machine.name else 'a full node'} is bound by {bound} (modelled)",
            **super()._description(),
        }

    def _slowest_cycles(self, cycles: float) -> float:
        """What pieces are sized by. One that the guard sends to the direct sum may take thrice the usual time."""
        return max(cycles, direct_cycles(self.layer, self.machine) / 3)

    def _piece_extents(self, extents: Shape) -> Shape:
        cores = min(threads_for(self._thread_limit.threads, PIECE_CYCLES), usable_cores())
        return piece_extents(extents, cores * self._uncut_values / self.output_shape[1], self.halos, self._cuts())

    def _cuts(self) -> Shape:
        """What the sides of a piece are multiples of."""
        return (*self.alignment[:-1], math.lcm(self.alignment[-1], self.machine.line // self.dtype.itemsize))

    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts:
        threads = self._threads(out.size)
        program = self._programs.get(
            (x.shape, out.shape, region, threads),
            lambda: self._checked_program(x.shape, region, out.shape, threads),
        )
        if out.strides[-1] != out.itemsize and out.shape[-1] > 1:
            raise ValueError("the output must be contiguous along its last axis.")
        operands = self._operands()  # first, since making them takes scratch too
        threads = min(threads, program.tasks)
        return Counts(*program.run(x, out, scratch(threads * program.scratch_bytes), threads, operands))

    def _passing_positions(self, batch: int, region: Region) -> int:
        """The outputs per channel that pass through the cache with this region: for a piece, the whole call's."""
        positions = batch * math.prod(map(len, region))
        is_piece = 3 * positions * self.output_shape[1] > self._uncut_values
        return max(positions, self.layer.batch * math.prod(self._outputs) * is_piece)

    def _threads(self, values: int) -> int:
        return threads_for(self._thread_limit.threads, values * self._cycles_per_value)

    def _in_3d(self, region: Region) -> Region:
        return (range(1),) * (3 - len(region)) + region

    def _direct_flops(self, batch: int, extents: Shape) -> float:
        return 2.0 * batch * self.output_shape[1] * math.prod(extents) * self.layer.channels * self.layer.taps

    def _checked_program(self, given: Shape, region: Region, target: Shape, threads: int) -> Program:
        self._check_fit(given, region, target)
        return self._program(target[0], self._in_3d(region), threads)

    @abc.abstractmethod
    def _program(self, batch: int, region: Region, threads: int) -> Program:
        """The engine's program for a region in 3-D."""

    @abc.abstractmethod
    def _operands(self) -> Sequence[Array | None]:
        """The bound weights, in the forms that the program runs on."""

    @abc.abstractmethod
    def _weight_bytes(self) -> int: ...
