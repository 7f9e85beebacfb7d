"""Walks a model's nodes at one input size, and gives its layers."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hpcwino.graph.front_end import GEOMETRY, FrontEnd, Lowered
from hpcwino.graph.layers import Graph, Tensor
from hpcwino.onnx import spatial_nodes, value_nodes
from hpcwino.onnx.batch import refuse_use_of_the_batch
from hpcwino.onnx.builder import BakedSizeError, Builder, SizeMismatchError
from hpcwino.onnx.constants import BLIND_TO_VALUES, FOLDS, fold, outline, with_weights_folded
from hpcwino.onnx.model import Model, Node
from hpcwino.planning.boxes import Shape, round_up
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import AxisMap

LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "Log"], value_nodes.activation),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], value_nodes.arithmetic),
    **dict.fromkeys(["InstanceNormalization", "GroupNormalization"], value_nodes.normalise),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"], value_nodes.global_pool),
    **dict.fromkeys(["Identity", "Dropout", "Cast"], value_nodes.unchanged),
    **dict.fromkeys(["MaxPool", "AveragePool"], spatial_nodes.pool),
    "BatchNormalization": value_nodes.batch_norm,
    "Clip": value_nodes.clip,
    "Concat": spatial_nodes.concat,
    "Conv": spatial_nodes.convolution,
    "ConvTranspose": spatial_nodes.transposed,
    "DepthToSpace": spatial_nodes.depth_to_space,
    "Pad": spatial_nodes.pad,
    "PRelu": value_nodes.prelu,
    "Reshape": value_nodes.reshape,
    "Resize": spatial_nodes.resize,
    "Slice": spatial_nodes.crop,
    "Softmax": value_nodes.softmax,
}
JOINS_IMAGES = ("Add", "Sub", "Mul", "Div", "Concat")
MAX_PADDING = 512  # per axis; nine poolings by two
TRIAL_SIZE = 4096  # for dynamic axes, where a graph is needed before any data is known
PROBE_PADDING = 16  # a graph that runs at other sizes needs none at whole periods beyond its own
MODEL_COPIES = 2  # the file and its weights


class FixedSize(NamedTuple):
    """Why a space axis can have only one size."""

    size: int
    reason: str
    advice: str  # the reason, and how else to export the model


class Lowering(FrontEnd):
    """Refuses, when it is made, a model that no size would make work."""

    def __init__(self, model: Model, pre: tuple[Step, ...], post: tuple[Step, ...], geometry: int = GEOMETRY) -> None:
        _refuse_unknown_operators(model)
        self.model, self._pre, self._post, self.geometry = with_weights_folded(model), pre, post, geometry
        self.held_bytes = MODEL_COPIES * len(model.content)
        self.fixed_sizes: dict[int, FixedSize] = {}
        self._trial_walk: Builder | None = None
        self._shrinkage: dict[int, int] = {}
        self._regular: Graph | None = None  # at a size that all strides divide
        self._trial, self._trial_walk = self._first_walk()
        self.obstacles = self._trial.obstacles
        graph = self._trial.graph
        if geometry > 1:
            refuse_use_of_the_batch(self.model, self._trial_walk.values)
            self.fixed_sizes = {axis: fixed for axis in range(len(graph.grid)) if (fixed := self._fixed_size(axis))}
            with contextlib.suppress(ValueError):
                space = tuple(map(round_up, graph.input.space, graph.periods))
                self._regular = graph if space == graph.input.space else self._search(space, 0)[0].graph
        for axis, (size, (_, step)) in enumerate(zip(graph.input.space, graph.output.maps, strict=True)):
            if model.exported_space[axis] and step <= 1 and axis not in self.fixed_sizes:
                kept = self._trial.output_space[axis] - self._excess(graph.output, size, axis, is_padded=False)
                self._shrinkage[axis] = round(size / step) - kept

    @functools.cached_property
    def halo(self) -> Shape:
        try:
            return self.lower(tuple(size + TRIAL_SIZE for size in self._trial.graph.input.space)).graph.halo
        except ValueError:  # the model runs at its exported size alone
            return self._trial.graph.halo

    def size_against(self, space: Shape) -> FixedSize | None:
        return next((fixed for axis, fixed in self.fixed_sizes.items() if fixed.size != space[axis]), None)

    def nearest_space(self, space: Shape) -> Shape:
        return tuple(
            self.fixed_sizes[axis].size if axis in self.fixed_sizes else size for axis, size in enumerate(space)
        )

    def lower(self, space: Shape) -> Lowered:
        """At this size if the graph allows it, else at the next one that it does."""
        if fixed := self.size_against(space):
            raise ValueError(
                f"the model runs only at the size {self.nearest_space(space)}, not at {space}: its {fixed.advice}. "
                "Or run it on patches of its own size: give --block and --halo (in Python, block= and halo=), so "
                "that block + 2 × halo is that size."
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
            builder = Builder(self.model, self._trial_walk, self.geometry > 1)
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
        model, values = self.model, builder.values
        image = first = Tensor(model.channels, space, (AxisMap(0, 1),) * len(space))
        if self._pre:
            image = builder.add_steps("pre", image, *self._pre)
        image = spatial_nodes.add_border(builder, "padding", image, [(0, extra) for extra in padding], "reflect")
        values.update({**model.constants, model.input: image, "": None})
        for node in model.nodes:
            values[node.output] = _evaluate(builder, node, values)
        if not isinstance(last := values.get(model.output), Tensor):
            raise ValueError(f"the model's output {model.output!r} is not an image that depends on its input.")
        if last.is_global:
            raise ValueError("the model's output has no space left: it is not fully convolutional.")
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
        last = builder.add_steps("post", last, *self._post)
        sides = zip(last.space, excess, padding, steps, strict=True)
        kept = tuple(size - added - int(extra / step + 1e-9) for size, added, extra, step in sides)
        return Lowered(Graph(first, last, builder.layers).pruned(), kept, padding, builder.obstacles)


def _no_size_works(space: Shape, complaint: SizeMismatchError) -> ValueError:
    return ValueError(
        f"the model cannot run on images of size {space}, even with padding: {complaint}. "
        "Export it with dynamic sizes, or at a size that its pooling divides."
    )


def _evaluate(builder: Builder, node: Node, values: dict[str, Any]) -> Any:
    if missing := [name for name in node.inputs if name not in values]:
        raise node.refusal(f"reads {missing[0]!r}, which is not the first output of an earlier node.")
    inputs = [values[name] for name in node.inputs]
    looked_at = inputs[:-1] if node.operator in BLIND_TO_VALUES else inputs
    images = [place for place, value in enumerate(looked_at) if value is not None and not isinstance(value, np.ndarray)]
    if not images:
        return fold(node, [outline(value, builder.model, batch=1) for value in inputs])
    if node.operator not in LOWERINGS:
        raise node.refusal("is not supported on images.")
    if any(images) and node.operator not in JOINS_IMAGES:
        raise node.refusal("has weights or sizes that depend on the image's values.")
    try:
        return LOWERINGS[node.operator](builder, node, *inputs)
    except (AttributeError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
        raise node.refusal(f"has inputs or attributes that ONNX does not allow: {error!r}.") from error


def _refuse_unknown_operators(model: Model) -> None:
    unknown = {
        node.operator: node
        for node in reversed(model.nodes)
        if node.operator not in LOWERINGS and node.operator not in FOLDS
    }
    if unknown:
        names = ", ".join(f"{name} (node {node.name!r})" for name, node in sorted(unknown.items()))
        raise ValueError(
            f"the model has operators that are not supported: {names}. "
            f"The supported ones are {', '.join(sorted(LOWERINGS))}."
        )
