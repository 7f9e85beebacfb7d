"""Which axes of a source are batch, channel and space."""

from itertools import zip_longest

from hpcwino.operations.protocol import ANY_CHANNELS
from hpcwino.planning.axes import SPACE_LETTERS, Axes, count_space_axes
from hpcwino.planning.boxes import Shape
from hpcwino.storage.protocols import Labels


def resolve_axes(
    label: str, shape: Shape, letters: str | None, space_axes: int | None, channels: int | None, labels: Labels
) -> Axes:
    """For an operation that takes `channels`."""
    if letters is not None:
        _check_letters(label, shape, letters, space_axes)
    elif channels == ANY_CHANNELS:
        letters = _default_letters(label, shape, space_axes or _labelled_space(shape, labels), None, labels)
        letters = "".join("c" if named == "c" else own for own, named in zip_longest(letters, labels.letters))
    else:
        letters = _default_letters(label, shape, space_axes or _labelled_space(shape, labels), channels, labels)
    axes = Axes(letters.replace("c", "n") if channels is None else letters)
    if channels in (None, ANY_CHANNELS):
        return axes
    if not axes.channel and channels != 1:
        raise ValueError(
            f"{label} has the shape {shape} and no channel axis (c), but the operation takes {channels} channels."
        )
    if (found := axes.operation_shape(shape)[1]) != channels:
        space = SPACE_LETTERS[-len(axes.space) :]
        hint = "If the axes are in another order, name them with --axes."
        if shape[-1] == channels:
            hint = f"If the channels come last, pass --axes {(space + 'c').rjust(len(shape), 'n')}."
        elif channels == 1:
            hint = f"To treat each alike, pass --axes {space.rjust(len(shape), 'n')}."
        raise ValueError(
            f"{label} has {found} channels (axis {axes.channel[0]}), but the operation takes {channels}. {hint}"
        )
    return axes


def _labelled_space(shape: Shape, labels: Labels) -> int:
    return 3 if set(SPACE_LETTERS) <= set(labels.letters) else min(2, len(shape))


def _default_letters(label: str, shape: Shape, space_axes: int, channels: int | None, labels: Labels) -> str:
    space = SPACE_LETTERS[-space_axes:]
    if len(shape) < space_axes:
        raise ValueError(f"{label} has the shape {shape}, but the operation needs {space_axes} space axes.")
    named = labels.letters
    # A line of taps may as well be meant for the time of (x, time).
    if set(space) <= set(named) and (labels.are_tags or space_axes > 1):
        return _labelled_letters(labels, space, channels)
    letters = _with_channel(space.rjust(len(shape), "n"), channels)
    if "c" in named[-space_axes:]:
        raise ValueError(f"{label} labels its axis {named.index('c')} as channels. Name its space axes with --axes.")
    if "c" in named and "c" in letters:
        letters = _with_channel(letters.replace("c", "n"), channels, named.index("c"))
    _check_guess(label, shape, letters, channels)
    return letters


def _labelled_letters(labels: Labels, space: str, channels: int | None) -> str:
    # Names say which axes are space, but taps keep the stored order, as they do in SciPy.
    in_order = iter(space)
    letters = "".join(
        (letter if labels.are_tags else next(in_order)) if letter in space else "n" for letter in labels.letters
    )
    if "c" not in labels.letters:
        return letters if labels.are_tags and channels == 1 else _with_channel(letters, channels)
    if channels == 1 and letters.count("n") == 1 and letters[0] == "n" and not labels.are_tags:
        return letters  # planes, as without labels
    return _with_channel(letters, channels, labels.letters.index("c"))


def _with_channel(letters: str, channels: int | None, at: int | None = None) -> str:
    """By default the channel is the last axis that is not space, unless it may as well be the only batch axis."""
    if channels is None or (at is None and letters.count("n") <= (channels == 1)):
        return letters
    at = letters.rindex("n") if at is None else at
    return f"{letters[:at]}c{letters[at + 1 :]}"


def _check_guess(label: str, shape: Shape, letters: str, channels: int | None) -> None:
    axes = Axes(letters)
    space = letters[-len(axes.space) :]
    if len(shape) >= 3 and shape[-1] in (3, 4):
        colour = (space + "c").rjust(len(shape), "n")
        either = f"--axes {colour} if it is, or " if len(colour) == len(shape) else ""
        raise ValueError(
            f"the last axis of {label} has length {shape[-1]}, so it may be colour. "
            f"Pass {either}--axes {letters} if it is space."
        )
    # Several channels that match are evidence enough.
    if channels in (None, 1) and max(axes.of_batch(shape), default=1) > 1:
        short = [axis for axis in axes.space if shape[axis] == 1 or (axis == len(shape) - 1 >= 2 and shape[axis] == 2)]
        if short:
            raise ValueError(
                f"axis {short[-1]} of {label}, whose shape is {shape}, has length {shape[short[-1]]}, so it may not be "
                f"space. Pass --axes {_longest_as_space(shape, space)}, or --axes {letters} if it is."
            )


def _longest_as_space(shape: Shape, space: str) -> str:
    """The last axes that are long enough."""
    chosen = sorted(range(len(shape)), key=lambda axis: (min(shape[axis], 3), axis))[-len(space) :]
    in_order = iter(space)
    return "".join(next(in_order) if axis in chosen else "n" for axis in range(len(shape)))


def _check_letters(label: str, shape: Shape, letters: str, space_axes: int | None) -> None:
    if set(letters) - set("nczyx") or any(letters.count(letter) > 1 for letter in "czyx"):
        raise ValueError(f"--axes {letters} must consist of n (batch; may repeat), c (channel) and z, y, x.")
    if len(letters) != len(shape):
        raise ValueError(f"--axes {letters} names {len(letters)} axes, but {label} has the shape {shape}.")
    if space_axes is None and not count_space_axes(letters):
        raise ValueError(f"--axes {letters} names no space axis: z, y or x.")
    if space_axes not in (None, count_space_axes(letters)):
        raise ValueError(
            f"--axes {letters} names {count_space_axes(letters)} space axes, but the operation has {space_axes}."
        )
