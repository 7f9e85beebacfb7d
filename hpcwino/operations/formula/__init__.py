"""Formula: arithmetic before, between and after kernels and models, in one pass over the data."""

import copy
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hpcwino.algorithms.plan import OUTPUT
from hpcwino.engine.cores import default_threads
from hpcwino.engine.machine import Machine, this_machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.formula.reader import read
from hpcwino.formula.text import Text
from hpcwino.formula.values import SOURCE, Called, Filtered, Input, Stepped, Summary, Value
from hpcwino.operations import arguments
from hpcwino.operations.base import checked_dtype
from hpcwino.operations.formula.kernels import kernel_of, space_axes_of
from hpcwino.operations.formula.recipes import recipe_of, restored_names
from hpcwino.operations.formula.things import Things, described, load_names, loaded
from hpcwino.operations.kernel import MISSING
from hpcwino.operations.protocol import ANY_CHANNELS, Recipe, Statistic
from hpcwino.planning.axes import SPACE_LETTERS, count_space_axes
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.precision import compute_dtype
from hpcwino.planning.recent import Recent

if TYPE_CHECKING:
    from hpcwino.operations.formula.arrays import ArrayCall
    from hpcwino.operations.formula.binding import Binding
    from hpcwino.operations.formula.plan import FormulaPlan

__all__ = ["Formula", "load_names"]


class Formula:
    """Such as Formula("x - gaussian(x, s)", s=4). The text is parsed, and never executed by Python.

    `axes` has a letter for each axis of x. `boundary` and `missing` are the defaults of its kernels, and `patch` and
    `overlap` go to its models. Each name is a number, an array, an operation, or the path of a source, a bank or a
    model.
    """

    def __init__(
        self,
        text: str,
        *,
        axes: str | None = None,
        threads: int | None = None,
        boundary: Any = None,
        missing: str | None = None,
        patch: Any = None,
        overlap: float | None = None,
        **names: Any,
    ) -> None:
        self._text, self._axes = text, _checked_axes(axes)
        self._thread_limit = ThreadLimit(arguments.thread_count(threads))
        self._defaults = _given(boundary=boundary, missing=missing and arguments.choice(missing, "missing", MISSING))
        parsed = Text(text)
        self._things = Things(parsed, load_names(text, names), _given(patch=patch, overlap=overlap))
        self.expression = read(parsed, self._things.names)
        self._things.keep(self.expression.used, self.expression.weights)
        self._bindings: Recent[Binding] = Recent(4)
        self._calls: Recent[ArrayCall] = Recent(4)
        self._letters: dict[str, str] | None = None
        self._allowed_axes = {count_space_axes(self._axes)} if self._axes else self._find_allowed_axes()
        letters = "".join(each for each in SPACE_LETTERS if each in self._axes) if self._axes else None
        for value in self._of_kind(Filtered):  # so that a mistake shows before any data is at hand
            with value.place.blamed():
                space = letters or SPACE_LETTERS[-(self.space_axes or self.likely_space_axes or 2) :]
                kernel_of(value, self._things.data, space, self._defaults)

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> "Formula":
        """On the same axes. Its data is not at hand, so it can be planned but not called."""
        options = recipe.options
        axes = options["letters"] and options["letters"][SOURCE]
        formula = cls(options["text"], axes=axes, **options["defaults"], **restored_names(recipe, cls.from_recipe))
        return formula.on_axes(options["letters"]) if axes else formula

    @property
    def text(self) -> str:
        return self._text

    @property
    def axes(self) -> str | None:
        return self._axes

    @property
    def threads(self) -> int | None:
        return self._thread_limit.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._thread_limit.threads = arguments.thread_count(threads)

    @functools.cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([SOURCE, *(value.name for value in self._of_kind(Input | Summary))]))

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.expression.results)

    @functools.cached_property
    def sources(self) -> Mapping[str, str | Array]:
        names = {*self.inputs, *(statistic.of for statistic in self.statistics.values())}
        return {name: thing for name, thing in self._things.data.items() if name in names}

    @functools.cached_property
    def statistics(self) -> Mapping[str, Statistic]:
        return {each.name: Statistic(each.of, each.kind, each.letters, each.percent) for each in self._of_kind(Summary)}

    @property
    def fills_group(self) -> bool:
        return self.expression.is_dict

    @property
    def space_axes(self) -> int | None:
        return min(self._allowed_axes) if len(self._allowed_axes) == 1 else None

    @property
    def likely_space_axes(self) -> int | None:
        """Unless the axes say otherwise, an array is one kernel, not a bank."""
        return max(self._allowed_axes) if len(self._allowed_axes) < 3 else None

    @functools.cached_property
    def channels(self) -> int:
        """Those of the first operation that takes the source's own."""
        like_source: set[Value] = set()
        for value in self.expression.values:
            if isinstance(value, Input) and value.name == SOURCE:
                like_source.add(value)
            elif isinstance(value, Stepped | Filtered | Called) and not like_source.isdisjoint(value.sources):
                if isinstance(value, Called) and (channels := self._things.operations[value.name].channels):
                    return channels
                like_source.add(value)
        return ANY_CHANNELS

    @property
    def keeps_units(self) -> bool:
        means = {value for value, stage in self.binding.stages.items() if stage.operation.keeps_units}
        return all(value in means or isinstance(value, Input) for value in self.expression.values) and not self.sources

    @property
    def binding(self) -> "Binding":
        """Without `on_axes`, it is on the axes that the plans have."""
        space = SPACE_LETTERS[-(self.space_axes or self.likely_space_axes or 2) :]
        return self._bound_to(self._letters or dict.fromkeys([SOURCE, *self.sources], self._axes or f"nc{space}"))

    def on_axes(self, letters: Mapping[str, str], thread_limit: ThreadLimit | None = None) -> Self:
        formula = self._copy()
        formula._letters, formula._thread_limit = dict(letters), thread_limit or formula._thread_limit
        formula._bound_to(letters)
        return formula

    def has_channel_axis(self, output: str) -> bool:
        return output in self.binding.with_channels

    def in_blocks(self, block: Any = None, halo: Any = None, **patches: Any) -> Self:
        formula = self._copy()
        formula._things = copy.copy(self._things)
        formula._things.operations = self._things.in_blocks(block, halo, **_given(**patches))
        return formula

    def plan_for(self, shapes: Mapping[str, Shape], dtype: DTypeLike, machine: Machine | None = None) -> "FormulaPlan":
        ordered = {name: tuple(shapes[name]) for name in self.inputs}
        dtype = checked_dtype(ordered[SOURCE], dtype, len(ordered[SOURCE]) - 2)
        return self.binding.plan(ordered, dtype, machine or this_machine())

    def plan(self, shape: Shape, dtype: DTypeLike = np.float32, machine: Machine | None = None) -> "FormulaPlan":
        """The plan for a source of this shape and type. One for another `machine` can be shown, but not run."""
        shapes = {SOURCE: tuple(shape), **{name: described(each).shape for name, each in self.sources.items()}}
        return self._call_for(shapes, compute_dtype(dtype), machine or this_machine()).plan

    def recipe(self) -> Recipe:
        options = {"text": self._text, "letters": self._letters, "defaults": self._defaults}
        return recipe_of(options, self._things, self.expression.weights)

    def __call__(self, x: ArrayLike, out: Any = None) -> Any:
        """An array or, if the formula ends in a dict, a dict of them; `out` is alike. Releases the GIL."""
        source = arguments.data_array(x)
        dtype = compute_dtype(source.dtype)
        data = {SOURCE: source, **{name: loaded(thing, dtype) for name, thing in self.sources.items()}}
        call = self._call_for({name: array.shape for name, array in data.items()}, dtype, this_machine())
        outs = {} if out is None else out if self.fills_group else {OUTPUT: out}
        if out is not None and (not isinstance(outs, Mapping) or set(outs) != set(self.outputs)):
            raise TypeError(f"out must be a dict with an array for each of {', '.join(self.outputs)}.")
        results = call(data, outs, self.threads or default_threads())
        return results if self.fills_group else results[OUTPUT]

    def __repr__(self) -> str:
        return f"Formula({self._text!r})"

    def _call_for(self, shapes: dict[str, Shape], dtype: np.dtype[Any], machine: Machine) -> "ArrayCall":
        def prepare() -> "ArrayCall":
            from hpcwino.operations.formula.arrays import ArrayCall

            source = self._letters_for(shapes[SOURCE])
            letters = {name: source.rjust(len(shape), "n")[-len(shape) :] for name, shape in shapes.items()}
            return ArrayCall(self._bound_to(letters), self.inputs, self.statistics, shapes, dtype, machine)

        return self._calls.get((*shapes.values(), dtype, machine), prepare)

    def _letters_for(self, shape: Shape) -> str:
        if self._axes:
            if len(self._axes) != len(shape):
                raise ValueError(f"axes={self._axes!r} names {len(self._axes)} axes, but x has the shape {shape}.")
            return self._axes
        count = max(min(self.likely_space_axes or 2, len(shape)), min(self._allowed_axes))
        if len(shape) < count:
            raise ValueError(f"x has the shape {shape}, but the formula needs {count} space axes.")
        has_channels = len(shape) > count and (self.channels > 1 or self.channels == shape[-count - 1] == 1)
        return ("c" * has_channels + SPACE_LETTERS[-count:]).rjust(len(shape), "n")

    def _bound_to(self, letters: Mapping[str, str]) -> "Binding":
        # Imported late, so that programs without a formula start sooner.
        from hpcwino.operations.formula.binding import Binding

        return self._bindings.get(
            tuple(letters.items()),
            lambda: Binding(self.expression, self._things, letters, self._defaults, self._thread_limit),
        )

    def _find_allowed_axes(self) -> set[int]:
        allowed = {1, 2, 3}
        for value in self._of_kind(Filtered | Called):
            with value.place.blamed():
                if isinstance(value, Filtered):
                    own = space_axes_of(value, self._things.data, self._defaults)
                else:
                    own = {count} if (count := self._things.operations[value.name].space_axes) else allowed
                if own and not own & allowed:
                    raise ValueError(f"this has {max(own)} space axes, but an earlier part has {max(allowed)}.")
            allowed &= own or allowed  # a kernel that allows none says why when it is made
        return allowed

    def _copy(self) -> Self:
        formula = copy.copy(self)
        formula._thread_limit, formula._bindings, formula._calls = copy.copy(self._thread_limit), Recent(4), Recent(4)
        return formula

    def _of_kind(self, kind: Any) -> list[Any]:
        return [value for value in self.expression.values if isinstance(value, kind)]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _checked_axes(axes: str | None) -> str | None:
    if axes is None:
        return None
    letters = axes.lower() if isinstance(axes, str) else "?"
    if set(letters) - set("nczyx") or max(map(letters.count, "czyx")) > 1 or not count_space_axes(letters):
        raise ValueError(f"axes must consist of n (batch; may repeat), c (channel) and some of z, y, x, not {axes!r}.")
    return letters
