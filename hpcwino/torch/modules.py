"""Turns a model's convolutions into subclasses of theirs that call hpcwino first."""

import functools
from types import FunctionType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn.utils import parametrize

from hpcwino.torch.functional import conv_transpose, try_conv

M = TypeVar("M", bound=nn.Module)


class _Accelerated:
    hpcwino_always: bool = False

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """The class is made at run time, so a pickle names the one that it came from."""
        original = next(kind for kind in type(self).__mro__ if not issubclass(kind, _Accelerated))
        return _empty_module, (original,), self.__getstate__()


def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor | None = None
    if not is_scripting():
        options = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        result = try_conv(input, weight, bias, *options, self.hpcwino_always)
    if result is None:
        result = self._pytorch_forward(input, weight, bias)
    return result


def _transposed_forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
    if not is_scripting():  # noqa: SIM102  (TorchScript skips only a branch of this form)
        if self.padding_mode == "zeros":
            sizes = self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
            options = self.stride, self.padding, self._output_padding(input, output_size, *sizes), self.groups
            return conv_transpose(input, self.weight, self.bias, *options, self.dilation, always=self.hpcwino_always)
    result: Tensor = self._pytorch_forward(input, output_size)
    return result


METHODS: dict[type, tuple[str, Any]] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), ("_conv_forward", _conv_forward)),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), ("forward", _transposed_forward)),
}


def accelerate(model: M, *, always: bool = False) -> M:
    """Let the model's convolutions and their gradients run on hpcwino. It is changed in place, and returned.

    With `always`, hpcwino takes all that it can, and not only what it would speed up.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}.")
    for module in model.modules():
        if isinstance(module, tuple(METHODS)):
            layer: Any = module
            if parametrize.is_parametrized(layer):  # which has a class of its own, and later restores its base
                type(layer).__bases__ = (_accelerated(type(layer).__bases__[0]),)
            else:
                layer.__class__ = _accelerated(layer.__class__)
            if getattr(layer, "cls_to_become", None):  # a lazy one
                layer.cls_to_become = _accelerated(layer.cls_to_become)
            layer.hpcwino_always = always
    return model


@functools.cache
def _accelerated(kind: type) -> type:
    """Our method goes just above PyTorch's, so that a user's subclass keeps its own."""
    if issubclass(kind, _Accelerated):
        return kind
    names = {"__module__": kind.__module__}  # by which torch.fx knows the layers that it does not look into
    if kind not in METHODS:
        return type(kind.__name__, (kind, *(_accelerated(base) for base in METHODS if issubclass(kind, base))), names)
    name, method = METHODS[kind]
    methods = {name: method, "_pytorch_forward": _renamed(getattr(kind, name), "_pytorch_forward")}
    return type(kind.__name__, (_Accelerated, kind), names | methods)


def _renamed(function: FunctionType, name: str) -> FunctionType:
    """TorchScript compiles a method under its function's name."""
    copy = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__annotations__ = function.__annotations__
    return copy


def _empty_module(kind: type) -> object:
    return object.__new__(_accelerated(kind))
