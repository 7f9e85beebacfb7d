"""Which of a model's outputs are images on one grid, and what they are called."""

import re
from typing import NamedTuple

from hpcwino.algorithms.plan import OUTPUT
from hpcwino.graph.layers import Tensor
from hpcwino.onnx.builder import Builder, require_same_space
from hpcwino.onnx.layouts import Image
from hpcwino.onnx.model import OTHER_MODELS, ChannelPlace

PLACES: tuple[ChannelPlace, ...] = ("first", "last", "none")


class Output(NamedTuple):
    source: str  # its name in the model
    name: str  # as a dataset
    channels: int = 0  # 0 if it is left out: a vector, or an image on another grid
    place: ChannelPlace = "first"


def outputs_of(trial: Builder) -> list[Output]:
    """The grid is that of the first among the finest images."""
    sources = trial.model.outputs
    values = [trial.values.get(source) for source in sources]
    if not any(isinstance(value, Image) for value in values):
        raise ValueError(f"the model's output {sources[0]!r} is not an image that depends on its input.")
    images = {number: x for number, x in enumerate(values) if isinstance(x, Image) and not x.tensor.is_global}
    if not images:
        raise ValueError("the model's output has no space left: it is not fully convolutional.")
    finest = max((x.space for x in images.values()), key=sum)
    outputs: list[Output] = []
    for number, source in enumerate(sources):
        name = OUTPUT if len(sources) == 1 else re.sub(r"[^\w.-]+", "_", source).strip("_.") or OUTPUT
        while name in (each.name for each in outputs):
            name += "_"
        if (x := images.get(number)) is None or x.space != finest:
            outputs.append(Output(source, name))
        elif place := next(filter(x.has_channels, PLACES), None):
            outputs.append(Output(source, name, len(x.channels), place))
        else:
            raise ValueError(f"the model's output {source!r} is {x}, not a batch of images. {OTHER_MODELS}")
    return outputs


def tensors_of(builder: Builder, outputs: list[Output]) -> list[Tensor]:
    images = [builder.values[each.source] for each in outputs if each.channels]
    for image in images:
        require_same_space("the list of its outputs", images[0].space, image.space)
    return [builder.picked("output", image.tensor, image.channels) for image in images]
