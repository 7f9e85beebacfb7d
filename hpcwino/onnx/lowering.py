"""Walks a model's nodes at one input size, and gives its layers."""

import contextlib
import copy
import dataclasses
import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from hpcwino.graph.front_end import GEOMETRY, FrontEnd, Lowered
from hpcwino.graph.layers import Concat, Convolution, Graph, Tensor
from hpcwino.onnx.batch import refuse_use_of_the_batch
from hpcwino.onnx.builder import BakedSizeError, Builder, SizeMismatchError
from hpcwino.onnx.constants import with_weights_folded
from hpcwino.onnx.model import Model
from hpcwino.onnx.operators import lower_nodes, refuse_unknown_operators
from hpcwino.onnx.outputs import PLACES, Output, outputs_of, tensors_of
from hpcwino.onnx.spatial_nodes import add_border
from hpcwino.planning.boxes import Shape, round_up
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import AxisMap

MAX_PADDING = 512  # per axis; nine poolings by two
TRIAL_SIZE = 4096  # for dynamic axes, where a graph is needed before any data is known
PROBE_PADDING = 16  # a graph that runs at other sizes needs none at whole periods beyond its own
MODEL_COPIES = 2  # the file and its weights


class FixedSize(NamedTuple):
    """Why a space axis can have only one size."""

    size: int
    reason: str
    advice: str  # the reason, and how else to export the model


class Margin(NamedTuple):
    """Added to a space axis of the input, for what a network without padding consumes."""

    before: int = 0
    after: int = 0
    mode: str = "reflect"

    @property
    def width(self) -> int:
        return self.before + self.after


def lowering_of(model: Model, geometry: int = GEOMETRY) -> "Lowering":
    """The input's channels are where the graph holds together. ONNX does not say where."""
    refuse_unknown_operators(model)
    model, failures = with_weights_folded(model), list[ValueError]()
    if not model.channels:
        failures.append(ValueError("the model's number of input channels is dynamic. Export it with that axis fixed."))
    for place in PLACES:
        candidate = dataclasses.replace(model, channel_place=place)
        if not candidate.channels or len(candidate.exported_space) > 3:
            continue
        is_likely = place == "first" or (place == "last" and not 0 < model.channels <= candidate.channels)
        try:
            if is_likely or _reaches_a_convolution(candidate):
                return Lowering(candidate, geometry)
        except ValueError as error:
            if _reaches_a_convolution(candidate):
                raise
            failures.insert(0 if is_likely and not model.channels else len(failures), error)
    raise failures[0]


def _reaches_a_convolution(model: Model) -> bool:
    """Its filters then confirm the place of the channels."""
    builder = Builder(model, None, False, model.exported_batch or 1)
    space = tuple(size or TRIAL_SIZE for size in model.exported_space)
    with contextlib.suppress(ValueError):
        lower_nodes(builder, Tensor(model.channels, space, (AxisMap(0, 1),) * len(space)))
    return any(isinstance(layer, Convolution) for layer in builder.layers)


class Lowering(FrontEnd):
    """Refuses, when it is made, a model that no size would make work."""

    def __init__(self, model: Model, geometry: int) -> None:
        self.model, self.geometry = model, geometry
        self._pre: tuple[Step, ...] = ()
        self._post: tuple[Step, ...] = ()
        self._margins = (Margin(),) * len(model.exported_space)
        self.held_bytes = MODEL_COPIES * len(model.content)
        self.fixed_sizes: dict[int, FixedSize] = {}
        self._trial_walk: Builder | None = None
        self._shrinkage: dict[int, int] = {}
        self._regular: Graph | None = None  # at a size that all strides divide
        self._trial, self._trial_walk = self._first_walk()
        self.obstacles = self._trial.obstacles
        self.model_outputs: list[Output] = outputs_of(self._trial_walk)
        self.output_channels = {each.name: each.channels for each in self.model_outputs if each.channels}
        self.left_out = tuple(each.source for each in self.model_outputs if not each.channels)
        graph = self._trial.graph
        if geometry > 1:
            if model.exported_batch is None:
                refuse_use_of_the_batch(self._trial_walk)
            self.fixed_sizes = {axis: fixed for axis in range(len(graph.grid)) if (fixed := self._fixed_size(axis))}
            with contextlib.suppress(ValueError):
                space = tuple(map(round_up, graph.input.space, graph.periods))
                self._regular = graph if space == graph.input.space else self._search(space, 0)[0].graph
        for axis, (size, (_, step)) in enumerate(zip(graph.input.space, graph.output.maps, strict=True)):
            if model.exported_space[axis] and step <= 1 and axis not in self.fixed_sizes:
                kept = self._trial.output_space[axis] - self._excess(graph.output, size, axis, is_padded=False)
                self._shrinkage[axis] = round(size / step) - kept

    def with_steps(self, pre: tuple[Step, ...], post: tuple[Step, ...]) -> "Lowering":
        other = copy.copy(self)
        other._pre, other._post = pre, post
        return other

    @property
    def consumed(self) -> Shape:
        """Per axis, the input values that give no output, as in a network without padding."""
        graph = self._regular or self._trial.graph
        sides = zip(graph.input.space, graph.output.space, graph.output.maps, strict=True)
        return tuple(max(round(size - outputs * each.step), 0) for size, outputs, each in sides)

    def with_boundary(self, modes: tuple[str, ...]) -> "Lowering":
        """Pads the input by what the network consumes, so that the output has the input's size."""
        other, margins = copy.copy(self), []
        for lost, (first, step), mode in zip(self.consumed, self._trial.graph.output.maps, modes, strict=True):
            before = min(max(math.floor(first + (1 - step) / 2 + 1e-9), 0), lost)
            margins.append(Margin(before, lost - before, mode))
        if not any(each.width for each in margins):
            raise ValueError(
                "--boundary is for a model without padding, but this one keeps the image's size. Leave it out."
            )
        other._margins = tuple(margins)
        vars(other).pop("halo", None)
        return other

    @functools.cached_property
    def halo(self) -> Shape:
        try:
            return self.lower(tuple(size + TRIAL_SIZE for size in self._trial.graph.input.space)).graph.halo
        except ValueError:  # the model runs at its exported size alone
            return self._trial.graph.halo

    def size_against(self, space: Shape) -> FixedSize | None:
        nearest = self.nearest_space(space)
        return next((fixed for axis, fixed in self.fixed_sizes.items() if nearest[axis] != space[axis]), None)

    def nearest_space(self, space: Shape) -> Shape:
        return tuple(
            self.fixed_sizes[axis].size - margin.width if axis in self.fixed_sizes else size
            for axis, (size, margin) in enumerate(zip(space, self._margins, strict=True))
        )

    def working_space(self, space: Shape) -> Shape:
        """The first size from this one on at which the graph holds together without padding."""
        space = self.nearest_space(space)
        return tuple(map(operator.add, space, self._search(space, MAX_PADDING, may_be_empty=True)[0].padding))

    def lower(self, space: Shape) -> Lowered:
        """At this size if the graph allows it, else at the next one that it does."""
        if fixed := self.size_against(space):
            raise ValueError(
                f"the model runs only at the size {self.nearest_space(space)}, not at {space}: its {fixed.advice}. "
                "Or run it on patches of its own size: give that as --patch (in Python, patch=), or give --block and "
                "--halo so that block + 2 × halo is that size."
            )
        try:
            return self._search(space, MAX_PADDING)[0]
        except SizeMismatchError as complaint:
            raise _no_size_works(space, complaint) from None

    def _first_walk(self) -> tuple[Lowered, Builder]:
        exported = self.model.exported_space
        space = tuple(size or TRIAL_SIZE for size in exported)
        try:
            return self._search(space, MAX_PADDING)
        except SizeMismatchError as complaint:
            # Axes that are declared dynamic may still allow only one small size.
            with contextlib.suppress(SizeMismatchError):
                smallest, _ = self._search(tuple(size or 1 for size in exported), MAX_PADDING, may_be_empty=True)
                return self._search(tuple(map(operator.add, smallest.graph.input.space, smallest.padding)), 0)
            raise _no_size_works(space, complaint) from None

    def _fixed_size(self, axis: int) -> FixedSize | None:
        graph = self._trial.graph
        size, space = graph.input.space[axis], list(graph.input.space)
        if size == TRIAL_SIZE and not self.model.exported_space[axis]:
            return None
        space[axis] += round_up(TRIAL_SIZE, graph.periods[axis])
        try:
            self._search(tuple(space), PROBE_PADDING + self._trial.padding[axis])
        except SizeMismatchError as complaint:
            return FixedSize(size, str(complaint), str(BakedSizeError(str(complaint))))
        except BakedSizeError as error:
            return FixedSize(size, error.reason, str(error))
        return None

    def _search(self, space: Shape, most_padding: int, may_be_empty: bool = False) -> tuple[Lowered, Builder]:
        padding = [0] * len(space)
        complaints: list[SizeMismatchError] = []
        while max(padding) <= most_padding:
            builder = Builder(self.model, self._trial_walk, self.geometry > 1, self.model.exported_batch or 1)
            try:
                lowered = self._walk(builder, space, tuple(padding))
            except SizeMismatchError as complaint:
                complaints = complaints or [complaint]
                for axis in complaint.axes:
                    padding[axis] += 1
                continue
            if min(lowered.output_space) < 1 and not may_be_empty:
                raise ValueError(f"an image of size {space} is too small for the model: {complaints[0]}.")
            return lowered, builder
        raise complaints[0]

    def _excess(self, output: Tensor, size: int, axis: int, is_padded: bool) -> int:
        """The outputs that strides have added, by rounding a size up that they do not divide."""
        if self._regular is None or output.maps[axis] != self._regular.output.maps[axis]:
            return 0
        step = output.maps[axis].step
        lost = round(self._regular.input.space[axis] / step - self._regular.output.space[axis], 6)
        loses = round(size / step - output.space[axis], 6)
        # A network that changes the size anyway is left as it is wherever it runs, or wherever it keeps the size.
        if lost % 1 or not 0 < lost - loses < self._regular.grid[axis] or (lost and not (is_padded and loses)):
            return 0
        return math.ceil(lost - loses) if is_padded else int(lost - loses)

    def _walk(self, builder: Builder, space: Shape, padding: Shape) -> Lowered:
        image = first = Tensor(self.model.channels, space, (AxisMap(0, 1),) * len(space))
        if self._pre:
            image = builder.add_steps("pre", image, *self._pre)
        sides = zip(self._margins, padding, strict=True)
        borders = [each._replace(after=each.after + extra) if each.width else Margin(0, extra) for each, extra in sides]
        for mode in dict.fromkeys(border.mode for border in borders):
            widths = [border[:2] if border.mode == mode else (0, 0) for border in borders]
            image = add_border(builder, "padding", image, widths, mode)
        lower_nodes(builder, image)
        parts = tensors_of(builder, self.model_outputs if builder.trial else outputs_of(builder))
        last = parts[0]
        builder.check_resized()
        steps = [axis_map.step for axis_map in last.maps]
        # Pooling drops the odd values at the end, and a model of fixed size has no way to bring them back.
        if short := [
            axis
            for axis, lost in self._shrinkage.items()
            if last.space[axis] < round(image.space[axis] / steps[axis]) - lost
        ]:
            raise SizeMismatchError(f"its output would have the size {last.space}", short)
        excess = [self._excess(last, size, axis, any(padding)) for axis, size in enumerate(image.space)]
        # An image that must be padded anyway is padded to a size like those of training.
        if any(padding) and any(excess):
            raise SizeMismatchError(f"its output would have the size {last.space}", np.flatnonzero(excess).tolist())
        ends = zip(last.space, excess, padding, steps, strict=True)
        kept = [size - added - int(extra / step + 1e-9) for size, added, extra, step in ends]
        for axis in (axis for axis, margin in enumerate(self._margins) if margin.width):
            kept[axis] = math.ceil(space[axis] / steps[axis] - 1e-9)
            if last.space[axis] < kept[axis]:
                raise SizeMismatchError(f"its output would have the size {last.space}", [axis])
        if len(parts) > 1:
            joined = dataclasses.replace(last, channels=sum(part.channels for part in parts))
            last = builder.add(Concat("outputs", last, joined, parts[1:]))
        last = builder.add_steps("post", last, *self._post)
        graph = Graph(first, last, builder.layers).pruned()
        names = tuple(layer.name for layer in graph.layers)  # an output that is left out stands in no block's way
        obstacles = [obstacle for obstacle in builder.obstacles if obstacle.startswith(names)]
        return Lowered(graph, tuple(kept), padding, obstacles, tuple(parts))


def _no_size_works(space: Shape, complaint: SizeMismatchError) -> ValueError:
    return ValueError(
        f"the model cannot run on images of size {space}, even with padding: {complaint}. "
        "Export it with dynamic sizes, or at a size that its pooling divides."
    )
