"""Finds LayerNorm over the channels, which models spell out in five passes, and makes it one layer."""

import math
from dataclasses import replace

import numpy as np

from hpcwino.graph.layers import ChannelReduce, Graph, Layer, Pointwise, Standardise, Tensor
from hpcwino.planning.steps import Step

Makers = dict[Tensor, Layer]


def with_layer_norms(graph: Graph) -> Graph:
    makers = {layer.result: layer for layer in graph.layers}
    return replace(graph, layers=[_as_layer_norm(layer, makers) or layer for layer in graph.layers]).pruned()


def _as_layer_norm(layer: Layer, makers: Makers) -> Standardise | None:
    match _only_step(layer):
        case Step("div" | "mul" as name, Tensor() as spread) if x := _before_centring(layer.source, makers):
            squares, steps = _mean_behind(spread, makers)
        case _:
            return None
    match name, steps:
        case ("div", [Step("add", float(epsilon)), Step("sqrt")]) | (
            "mul",
            [Step("add", float(epsilon)), Step("sqrt"), Step("div_into", float(1))],
        ) if squares in makers:
            maker = makers[squares]
        case _:
            return None
    step = _only_step(maker)
    is_square = step and (step.name == "square" or (step.name == "mul" and step.value is maker.source))
    if not is_square or _before_centring(maker.source, makers) is not x:
        return None
    return Standardise(layer.name, x, layer.result, np.ones(x.channels), np.zeros(x.channels), epsilon)


def _only_step(layer: Layer | None) -> Step | None:
    return layer.steps[0] if type(layer) is Pointwise and len(layer.steps) == 1 else None


def _before_centring(tensor: Tensor, makers: Makers) -> Tensor | None:
    """The x, if the tensor is x less its mean."""
    match _only_step(makers.get(tensor)):
        case Step("sub", Tensor() as mean) if _mean_behind(mean, makers) == (makers[tensor].source, []):
            return makers[tensor].source
    return None


def _mean_behind(tensor: Tensor, makers: Makers) -> tuple[Tensor | None, list[Step]]:
    """The tensor of whose mean over the channels this one is made, and by which steps."""
    steps: list[Step] = []
    while type(maker := makers.get(tensor)) is Pointwise:
        steps, tensor = [*maker.steps, *steps], maker.source
    match maker, steps:
        case ChannelReduce(kind="add", source=source), [Step("mul", float(share)), *rest] if math.isclose(
            share * source.channels, 1, rel_tol=1e-12
        ):
            return source, rest
    return None, []
