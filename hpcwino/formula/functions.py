"""The functions of the language, and their parameters."""

import ast

from hpcwino.formula.text import Text, nearest

_PLAIN = "abs sqrt exp log log2 log10 log1p tanh sigmoid relu round erf isnan"
# Each is one row of planning.steps.STEPS.
STEP_FUNCTIONS = {name: name for name in (*_PLAIN.split(), "minimum", "maximum", "where")}
STEP_FUNCTIONS |= {"floor": "round_down", "ceil": "round_up"}
MASK_STEPS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "and", "or", "not", "isnan")
STATISTICS = ("sum", "mean", "std", "min", "max", "percentile")
KERNEL_KEYWORDS = ("stride", "padding", "boundary", "flip", "missing", "post")

_KEYWORDS = " ".join(("*", *KERNEL_KEYWORDS))
# As in Python, those after the star go by keyword. Those with a question mark may be left out.
FUNCTIONS = {
    **dict.fromkeys([*STEP_FUNCTIONS, "laplace", "softmax", "argmax"], "a"),
    **dict.fromkeys(["minimum", "maximum"], "a b"),
    "where": "condition a b",
    "clip": "a min? max?",
    "gaussian": f"a sigma order? {_KEYWORDS}",
    "box": f"a width {_KEYWORDS}",
    "laplace": f"a {_KEYWORDS}",
    "sobel": f"a axis {_KEYWORDS}",
    "convolve": f"a k {_KEYWORDS}",
    "stack": "...",
    "channel": "a i",
    **dict.fromkeys(STATISTICS, "a axis?"),
    "percentile": "a q axis?",
}


def arguments_of(name: str, parameters: str, call: ast.Call, text: Text) -> dict[str, ast.expr]:
    """By the names of the parameters, in their order."""
    if parameters == "...":
        parameters = " ".join(f"a{number}" for number in range(max(1, len(call.args))))
    positional, _, by_keyword = (part.split() for part in parameters.partition("*"))
    known = [word.rstrip("?") for word in (*positional, *by_keyword)]
    usage = f"{name}({', '.join(word.replace('?', '=...') for word in positional)})"
    if len(call.args) > len(positional):
        raise text.place(call.args[len(positional)]).refusal(f"this argument is one too many for {usage}.")
    given = dict(zip(known, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg not in known:
            reason = f"{name} has no keyword {keyword.arg or '**'!r}. {nearest(keyword.arg or '', known)}"
            raise text.place(keyword).refusal(reason)
        if keyword.arg in given:
            raise text.place(keyword).refusal(f"{name} has got {keyword.arg} twice.")
        given[keyword.arg] = keyword.value
    if lacking := [word for word in positional if word not in given and word[-1] != "?"]:
        raise text.place(call).refusal(f"{usage} lacks its argument {lacking[0]}.")
    return {word: given[word] for word in known if word in given}
