"""Walks a model's nodes at one input size, and gives its layers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hpcwino.operations.network import spatial_nodes, value_nodes
from hpcwino.operations.network.builder import Builder, SizeMismatchError
from hpcwino.operations.network.constants import BLIND_TO_VALUES, FOLDS
from hpcwino.operations.network.layers import Graph, Tensor
from hpcwino.operations.network.model import Model, Node
from hpcwino.operations.post import Step
from hpcwino.operations.protocol import AxisMap, Shape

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


class Lowered(NamedTuple):
    graph: Graph
    output_space: Shape  # the start of the graph's output; the rest stems from the padding
    padding: Shape  # added after the input, to reach a size that the pooling allows
    obstacles: list[str]

    @property
    def before_post(self) -> Graph:
        *layers, post = self.graph.layers
        return Graph(self.graph.input, post.source, layers)


class Lowering:
    """Refuses, when it is made, a model that no size would make work."""

    def __init__(self, model: Model, pre: tuple[Step, ...], post: tuple[Step, ...]) -> None:
        _refuse_unknown_operators(model)
        self.model, self._pre, self._post = model, pre, post
        self._exported: dict[tuple[Node, int], tuple[int, Any]] = {}
        self._shrinkage: dict[int, int] = {}
        space = tuple(size or TRIAL_SIZE for size in model.exported_space)
        self._trial = self.lower(space)
        self.obstacles = self._trial.obstacles
        for axis, axis_map in enumerate(self._trial.graph.output.maps):
            if model.exported_space[axis] and axis_map.step <= 1:
                self._shrinkage[axis] = round(space[axis] / axis_map.step) - self._trial.output_space[axis]

    @functools.cached_property
    def halo(self) -> Shape:
        """How far beyond a block on the pooling grid its inputs reach."""
        try:
            graph = self.lower(tuple(size + TRIAL_SIZE for size in self._trial.graph.input.space)).graph
        except ValueError:  # the model runs at its exported size alone
            graph = self._trial.graph
        cell = tuple(
            range(size // 2 // step * step, min(size // 2 // step * step + step, size))
            for size, step in zip(graph.output.space, graph.grid, strict=True)
        )
        halos = []
        for inputs, outputs, (first, step) in zip(graph.boxes(cell)[graph.input], cell, graph.output.maps, strict=True):
            edge = first + (1 - step) / 2
            halos.append(
                max(
                    0,
                    round(edge + outputs.start * step - inputs.start),
                    round(inputs.stop - edge - outputs.stop * step),
                )
            )
        return tuple(halos)

    def lower(self, space: Shape) -> Lowered:
        """At this size if the graph allows it, else at the next one that it does."""
        padding = [0] * len(space)
        first_complaint = None
        while max(padding) <= MAX_PADDING:
            try:
                lowered = self._walk(space, tuple(padding))
            except SizeMismatchError as complaint:
                first_complaint = first_complaint or complaint
                for axis in complaint.axes:
                    padding[axis] += 1
                continue
            if min(lowered.output_space) < 1:
                raise ValueError(f"an image of size {space} is too small for the model: {first_complaint}.")
            return lowered
        raise ValueError(
            f"the model cannot run on images of size {space}, even with padding: {first_complaint}. "
            "Export it with dynamic sizes, or at a size that its pooling divides."
        )

    def _walk(self, space: Shape, padding: Shape) -> Lowered:
        model = self.model
        builder = Builder(model, self._exported)
        image = first = Tensor(model.channels, space, (AxisMap(0, 1),) * len(space))
        if self._pre:
            image = builder.add_steps("pre", image, *self._pre)
        image = spatial_nodes.add_border(builder, "padding", image, [(0, extra) for extra in padding], "reflect")
        values: dict[str, Any] = {**model.constants, model.input: image, "": None}
        for node in model.nodes:
            values[node.output] = _evaluate(builder, node, values)
        if not isinstance(last := values.get(model.output), Tensor):
            raise ValueError(f"the model's output {model.output!r} is not an image that depends on its input.")
        if last.is_global:
            raise ValueError("the model's output has no space left: it is not fully convolutional.")
        steps = [axis_map.step for axis_map in last.maps]
        # Pooling drops the odd values at the end, and a model of fixed size has no way to bring them back.
        if short := [
            axis
            for axis, lost in self._shrinkage.items()
            if last.space[axis] < round(image.space[axis] / steps[axis]) - lost
        ]:
            raise SizeMismatchError(f"its output would have the size {last.space}", short)
        last = builder.add_steps("post", last, *self._post)
        kept = tuple(
            size - int(extra / step + 1e-9) for size, extra, step in zip(last.space, padding, steps, strict=True)
        )
        return Lowered(Graph(first, last, builder.layers).pruned(), kept, padding, builder.obstacles)


def _evaluate(builder: Builder, node: Node, values: dict[str, Any]) -> Any:
    if missing := [name for name in node.inputs if name not in values]:
        raise node.refusal(f"reads {missing[0]!r}, which is not the first output of an earlier node.")
    inputs = [values[name] for name in node.inputs]
    looked_at = inputs[:-1] if node.operator in BLIND_TO_VALUES else inputs
    images = [place for place, value in enumerate(looked_at) if value is not None and not isinstance(value, np.ndarray)]
    if node.operator not in (LOWERINGS if images else FOLDS):
        raise node.refusal(f"is not supported on {'images' if images else 'constants'}.")
    if any(images) and node.operator not in JOINS_IMAGES:
        raise node.refusal("has weights or sizes that depend on the image's values.")
    try:
        if images:
            return LOWERINGS[node.operator](builder, node, *inputs)
        return np.asarray(FOLDS[node.operator](node, *inputs))
    except (AttributeError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
        raise node.refusal(f"has inputs or attributes that ONNX does not allow: {error!r}.") from error


def _refuse_unknown_operators(model: Model) -> None:
    unknown = {
        node.operator: node
        for node in reversed(model.nodes)
        if node.operator not in LOWERINGS and node.operator not in FOLDS
    }
    if unknown:
        names = ", ".join(f"{operator} (node {node.name!r})" for operator, node in sorted(unknown.items()))
        raise ValueError(
            f"the model has operators that are not supported: {names}. "
            f"The supported ones are {', '.join(sorted(LOWERINGS))}."
        )
