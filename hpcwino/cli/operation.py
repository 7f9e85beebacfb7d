"""The options that describe an operation, shared by `run` and `transform`."""

import argparse
import contextlib
import inspect
import os
from pathlib import Path
from typing import Any

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.options import parse_options
from hpcwino.operations.conv import Conv
from hpcwino.operations.kernel import Kernel
from hpcwino.operations.named import Name, is_kernel_name
from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Operation
from hpcwino.planning.axes import count_space_axes
from hpcwino.planning.boxes import Array
from hpcwino.storage.address import parse_address
from hpcwino.storage.hdf5.bank import Bank, is_bank, read_bank
from hpcwino.storage.sources import parse_selection
from hpcwino.storage.weights import read_array

# For each option that names what to apply, the options that go with it.
APPLICABLE = {
    "filters": (
        "bias",
        "post",
        "padding",
        "boundary",
        "stride",
        "dilation",
        "groups",
        "flip",
        "algorithm",
        "blocking",
    ),
    "kernel": ("post", "padding", "boundary", "stride", "flip", "missing"),
    "model": ("pre", "post", "block", "halo", "patch", "overlap", "boundary"),
    "formula": ("with", "boundary", "missing", "block", "halo", "patch", "overlap"),
}


def _numbers(text: str) -> int | list[int]:
    try:
        numbers = [int(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a whole number, or one per axis, not {text!r}") from None
    return numbers[0] if len(numbers) == 1 else numbers


def _words(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


def _padding(text: str) -> Any:
    if text.isalpha():
        return text
    try:
        axes = [[int(side) for side in word.split(":")] for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected same, valid, a number, or a number or BEFORE:AFTER per axis, not {text!r}"
        ) from None
    if len(axes) == 1 and len(axes[0]) == 1:
        return axes[0][0]
    return [sides * 2 if len(sides) == 1 else sides for sides in axes]


def _blocking(text: str) -> Any:
    return text if text.isalpha() else _numbers(text)


def add_choice(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to apply").add_mutually_exclusive_group(required=True).add_argument
    add("--filters", metavar="WEIGHTS", help="a filter bank, or a dataset or .npy file of shape (N, M/groups, *taps)")
    add("--kernel", help="a dataset, a .npy file, gaussian:S, box:W, laplace or sobel:x")
    add("--model", metavar="FILE", help="a trained, fully convolutional network, as an ONNX file")
    add("--formula", metavar="TEXT", help="arithmetic, kernels and statistics of x, such as 'x - gaussian(x, 4)'")


def add_beyond_filters(how: argparse._ArgumentGroup) -> None:
    add = how.add_argument
    add(
        "--with",
        action="append",
        metavar="NAME=THING",
        help="for a formula: a source, a filter bank, an ONNX file or a number; may be repeated",
    )
    add("--missing", help="for kernels: propagate (default) NaN, renormalize around it, or interpolate it too")
    add("--pre", metavar="STEPS", help="for a model: steps like those of --post, applied to its input")
    add("--patch", type=_numbers, metavar="Y,X", help="for a model: run it on overlapping patches of this size")
    add("--overlap", type=float, metavar="SHARE", help="with --patch: of neighbouring patches (default: 0.25)")
    add("--block", metavar="Y,X", help="for a model: output values per block (default: by --memory)")
    add(
        "--halo",
        metavar="Y,X",
        help="with --block: input values around each patch, for a model that needs patches",
    )


def add_how(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    how = parser.add_argument_group("how")
    add = how.add_argument
    add("--bias", help="a dataset or .npy file with one value per filter")
    add("--post", metavar="STEPS", help="steps applied in order, such as relu,log1p or floor:1e-6,log,mul:-1")
    add("--padding", type=_padding, help="same (default), valid, a number, or per axis: 1,2 or 0:1,2:2")
    add("--boundary", type=_words, help="constant, edge, reflect, symmetric, wrap or missing; one, or one per axis")
    add("--stride", type=_numbers, help="one number, or one per axis")
    add("--dilation", type=_numbers, help="one number, or one per axis")
    add("--groups", type=int, help="the number of separate groups of channels")
    add("--flip", action=argparse.BooleanOptionalAction, help="true convolution (default for a kernel only)")
    add("--algorithm", help="auto (default), direct or winograd:M")
    add("--blocking", type=_blocking, help="auto (default), square, or TILES,FILTERS,CHANNELS per group")
    add("--dtype", help="float32 or float64, to compute in (default: float64 only for float64 data)")
    return how


def weight_files(arguments: argparse.Namespace) -> list[Path]:
    texts = [getattr(arguments, name, None) for name in ("filters", "kernel", "model", "bias")]
    texts += named_things(getattr(arguments, "with", None) or []).values()
    return [parse_selection(text).address.file for text in texts if text and isinstance(text, str)]


def named_things(entries: list[str]) -> dict[str, str | float]:
    things: dict[str, str | float] = {}
    for entry in entries:
        name, _, thing = entry.partition("=")
        if not (name := name.strip()).isidentifier() or not thing:
            raise ValueError(f"--with needs NAME=THING, such as dark=scan.h5:/dark, not {entry!r}.")
        if name in things:
            raise ValueError(f"--with gives {name} twice.")
        things[name] = thing
        for kind in (float, int) if not os.path.exists(thing) else ():
            with contextlib.suppress(ValueError):
                things[name] = kind(thing)
    return things


def build_operation(arguments: argparse.Namespace, ranks: Ranks) -> Operation:
    """Rank 0 reads the weights, and every rank builds the same operation from them."""
    kind = next(kind for kind in APPLICABLE if getattr(arguments, kind, None) is not None)
    text, options = getattr(arguments, kind), given_options(arguments, kind)
    if kind == "kernel":
        kernel = ranks.from_leader(lambda: _read_kernel(text, arguments.axes))
        return ranks.everywhere(lambda: Kernel(kernel, **options))
    if kind == "model":
        return _build_network(text, options, ranks)
    if kind == "formula":
        return _build_formula(text, arguments.axes, options, ranks)
    return build_conv(text, options, ranks)


def given_options(arguments: argparse.Namespace, kind: str) -> dict[str, Any]:
    names = dict.fromkeys(name for names in APPLICABLE.values() for name in names)
    given = {name: value for name in names if (value := getattr(arguments, name, None)) is not None}
    for name in given:
        if name not in APPLICABLE[kind]:
            others = " and ".join(f"--{other}" for other in APPLICABLE if name in APPLICABLE[other])
            raise ValueError(f"--{name} goes with {others}, not with --{kind}.")
    return given


def build_conv(text: str, options: dict[str, Any], ranks: Ranks) -> Conv:
    filters = ranks.from_leader(lambda: _read_filters(text))
    if "bias" in options:
        options = {**options, "bias": ranks.from_leader(lambda: _read_bias(options["bias"]))}
    if isinstance(filters, Bank):
        return ranks.everywhere(lambda: Conv.from_bank(filters, **options))
    return ranks.everywhere(lambda: Conv(filters, **options))


def _build_network(text: str, options: dict[str, Any], ranks: Ranks) -> Network:
    from hpcwino.onnx.model import read_content

    sizes = parse_options({name: options.pop(name, None) for name in ("block", "halo")})
    content = ranks.from_leader(lambda: read_content(text))
    return ranks.everywhere(lambda: Network(content, **options).in_blocks(sizes.block, sizes.halo))


def _build_formula(text: str, axes: str | None, options: dict[str, Any], ranks: Ranks) -> Operation:
    from hpcwino.operations.formula import Formula, load_names

    things = named_things(options.pop("with", []))
    if taken := [name for name in things if name in inspect.signature(Formula).parameters and name != "names"]:
        raise ValueError(f"--with cannot name a thing {taken[0]}, which is an option of formulas. Choose another name.")
    settings = {name: value for name, value in options.items() if name not in ("block", "halo")}
    names = ranks.from_leader(lambda: load_names(text, things))
    return ranks.everywhere(lambda: Formula(text, axes=axes and axes.lower(), **settings, **names))


def _read_filters(text: str) -> Bank | Array:
    (file, name), slices = selection = parse_selection(text)
    return read_bank(file) if name is None and slices is None and is_bank(file) else read_array(selection)


def _read_bias(text: str) -> Array:
    bias = _read_filters(text)
    if not isinstance(bias, Bank):
        return bias
    if bias.bias is None:
        raise ValueError(f"the filter bank {text} has no bias.")
    return bias.bias


def _read_kernel(text: str, axes: str | None) -> Array | Name:
    address = parse_address(text)
    looks_like_file = address.name is not None or "." in text.partition(":")[0] or os.path.exists(text)
    if is_kernel_name(text) or not looks_like_file:
        return Name(text, min(count_space_axes((axes or "").lower()), 3) or 2)
    return read_array(parse_selection(text))
