"""Which axes each value has. Values meet by their letters, so their order plays no part."""

from collections.abc import Callable, Mapping

from hpcwino.formula.values import SOURCE, Called, Expression, Filtered, Input, OverChannels, Stacked, Summary, Value


def letters_of(
    expression: Expression, inputs: Mapping[str, str], has_channels: Callable[[Value, set[str]], bool]
) -> dict[Value, set[str]]:
    """`has_channels` tells of a kernel's or an operation's result, from the letters of its source."""
    letters: dict[Value, set[str]] = {}
    space = set(inputs[SOURCE]) - set("nc")
    for value in expression.values:
        own = set().union(*(letters[each] for each in value.sources))
        match value:
            case Input():
                own = set(inputs[value.name])
            case Summary():
                has = inputs[value.of]
                if lacking := sorted(set(value.letters or "") - set(has)):
                    raise value.place.refusal(f"{value.of} has the axes {has}, and no {lacking[0]}. {_NAME_THEM}")
                own = set(has) - set(value.letters or has)
            case Filtered() | Called():
                if lacking := sorted(space - own):
                    raise value.place.refusal(f"this runs over all space axes, but its input has no {lacking[0]}.")
                own = own | {"c"} if has_channels(value, own) else own - {"c"}
            case Stacked():
                own.add("c")
            case OverChannels():
                if "c" not in own:
                    reason = f"this needs a channel axis, c, which its input lacks. x has the axes {inputs[SOURCE]}."
                    raise value.place.refusal(f"{reason} {_NAME_THEM}")
                own -= {"c"} if value.kind != "softmax" else set()
        letters[value] = own
    for result in expression.results.values():
        if lacking := sorted(set(inputs[SOURCE]) - letters[result] - {"c"}):
            raise result.place.refusal(
                f"a result has a value at each place of x, but this has no axis {lacking[0]}. "
                "A statistic can only be a part of one, as in x - mean(x)."
            )
    return letters


_NAME_THEM = "To name the axes otherwise, use --axes (axes= in Python)."
