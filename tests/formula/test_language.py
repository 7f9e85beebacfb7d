"""What a formula's text may say, and how all else is refused."""

import numpy as np
import pytest
from support.jobs import cli, noise, snapshot, write

from hpcwino import Formula
from hpcwino.formula.reader import MAX_KERNELS_IN_A_ROW, MAX_VALUES
from hpcwino.formula.text import MAX_DEPTH, MAX_LENGTH

X = np.array([[-2.5, -1, -0.0, 0.5, 1.5], [2, 3, np.nan, np.inf, -np.inf]])


with np.errstate(all="ignore"):
    CASES = [
        ("x", X),
        ("-x ** 2 + +x", -(X**2) + X),
        ("1 / x", 1 / X),
        ("x ** 0.5", np.sqrt(X)),
        ("x ** -3", X**-3),
        ("x ** 0", X**0),
        ("2 ** x", 2**X),
        ("x ** x", X**X),
        ("(1 + 2) * 2 ** -1 * x + sqrt(4) - (1 < 2)", 1.5 * X + 1),
        ("x + 1 / 0", X + np.inf),
        ("x * 10 ** 400", X * np.inf),
        ("x != x", np.isnan(X)),
        ("0 <= x < 2", (X >= 0) & (X < 2)),
        ("~(x == 2) & ~isnan(x) | False", (X != 2) & ~np.isnan(X)),
        ("where(x > 0, nan, 1)", np.where(X > 0, np.nan, 1)),
        ("where(x, 1, 0) + where(0, 5, x)", (X != 0) + X),
        ("clip(x, None, 1) + clip(x, min=0)", np.clip(X, None, 1) + np.clip(X, 0, None)),
        ("minimum(x, nan)", X * np.nan),
        ("round(x) + 10 * floor(x) + 100 * ceil(x)", np.round(X) + 10 * np.floor(X) + 100 * np.ceil(X)),
        ("\n    a, b = x + 1, 2  # a comment\n    x = a * b\n    x - pi\n", (X + 1) * 2 - np.pi),
        ("x - max(x, axis=('x',))", X - np.nanmax(X, 1, keepdims=True)),
    ]


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_arithmetic_is_numpys(text, expected):
    np.testing.assert_allclose(Formula(text)(X), expected * 1.0, rtol=1e-14, strict=True)


def test_a_name_may_be_that_of_a_function():
    x = noise(4, 5)
    found = Formula("(x - mean) / std + mean(x)", mean=0.5, std=np.float32(2))(x)
    np.testing.assert_allclose(found, (x - 0.5) / 2 + x.mean(), atol=1e-6)


def marked(message):
    *_, line, marks = message.splitlines()
    return line[marks.index("^") : len(marks)]


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("x - gausian(x, 4)", "gausian", "Did you mean 'gaussian'?"),
        ("x / flta", "flta", "Did you mean 'flat'?"),
        ("é = x; é + Flat", "Flat", "Did you mean 'flat'?"),
        ("a = x\nb = zeta(a)\nb", "zeta", "unknown function"),
        ("gaussian(x, 2, strides=2)", "strides=2", "Did you mean 'stride'?"),
        ("gaussian(x)", "gaussian(x)", "lacks its argument sigma"),
        ("gaussian(x, 2, sigma=3)", "sigma=3", "twice"),
        ("1 + gaussian(x, -1)", "gaussian(x, -1)", "standard deviation"),
        ("gaussian(x, '1:order=2')", "gaussian(x, '1:order=2')", "must be a number"),
        ("gaussian(x, x)", "x", "constant"),
        ("gaussian(2, 2)", "2", "needs an array"),
        ("box(x, 3, boundary='mirror')", "box(x, 3, boundary='mirror')", "symmetric"),
        ("box(x, (3, 3)) + box(x, (3, 3, 3))", "box(x, (3, 3, 3))", "space axes"),
        ("sobel(x, 'n')", "sobel(x, 'n')", "y, x"),
        ("convolve(x, x + 1)", "x + 1", "named array"),
        ("convolve(x, [[1, 2], [3]])", "convolve(x, [[1, 2], [3]])", "shape"),
        ("sqrt(x, 2)", "2", "one too many"),
        ("sqrt", "sqrt", "is a function"),
        ("flat(x)", "flat", "not a function"),
        ("max(x, 0)", "0", "use maximum(a, b)"),
        ("x - mean(x + 1)", "mean(x + 1)", 'only with axis="c"'),
        ("x - percentile(x, 101)", "101", "0 to 100"),
        ("channel(x, 0.5)", "0.5", "whole"),
        ("x > 0 & x < 1", "0", "own brackets"),
        ("x > 0 and x < 1", "x > 0 and x < 1", "& and |"),
        ("x if x else 0", "x if x else 0", "where("),
        ("x % 2", "x % 2", "operators"),
        ("x[0]", "x[0]", "channel(a, i)"),
        ("np.log(x)", "np.log", "no prefix"),
        ("__import__('os').system('touch made')", "__import__('os').system", "cannot have this"),
        ("open('made', 'w')", "open", "unknown function"),
        ("(lambda: x)()", "lambda: x", "cannot have this"),
        ("[a for a in x]", "[a for a in x]", "cannot have this"),
        ("stack(*x)", "*x", "cannot have this"),
        ("x + 1j", "1j", "cannot have this"),
        ("x + 'a'", "'a'", "numbers or arrays"),
        ("import os; x", "import os", "only name a value"),
        ("x += 1; x", "x += 1", "only name a value"),
        ("a, b = x; a", "a, b = x", "2 names for 1"),
        ("a = x", "a = x", "must be the result"),
        ("1 + 2", "1 + 2", "needs an array"),
        ("x, x", "x", "stack() or a dict"),
        ("{'a/b': x}", "'a/b'", "without a slash"),
        ("{'a': x, 'a': -x}", "'a'", "two results"),
        ("{}", "{}", "empty"),
        ("x + (1", "(", "never closed"),
        ("x ? 1", "?", "not well formed"),
    ],
)
def test_refusal_marks_the_place(text, place, words, in_tmp_path):
    with pytest.raises(ValueError, match=r"\^") as refusal:
        Formula(text, flat=np.ones((4, 5)))
    assert words in str(refusal.value)
    assert marked(str(refusal.value)) == place
    assert not snapshot()


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("argmax(x)", "argmax(x)", "channel axis"),
        ("x - mean(x, axis='z')", "mean(x, axis='z')", "no z"),
        ("mean(x, axis='n')", "mean(x, axis='n')", "no axis n"),
        ("x + gaussian(mean(x, axis='y'), 1)", "gaussian(mean(x, axis='y'), 1)", "no y"),
        ("1 + (x - box(x, 2, stride=2))", "x - box(x, 2, stride=2)", "grid of 3 × 4 with one of 6 × 8"),
        ("{'a': box(x, 2, stride=2), 'b': -x}", "-x", "one grid"),
        ("stack(x, x) * stack(x, x, x)", "stack(x, x) * stack(x, x, x)", "2 channels with 3"),
        ("channel(stack(x, x), 2)", "channel(stack(x, x), 2)", "0 to 1"),
        ("box(x, 9, padding='valid')", "box(x, 9, padding='valid')", "spans 9"),
        ("convolve(stack(x, x), [[[1]], [[2]]])", "convolve(stack(x, x), [[[1]], [[2]]])", "one channel"),
    ],
)
def test_axes_and_sizes_that_do_not_fit_are_marked_too(text, place, words):
    with pytest.raises(ValueError, match=r"\^") as refusal:
        Formula(text, axes="nyx")(noise(2, 6, 8))
    assert words in str(refusal.value)
    assert marked(str(refusal.value)) == place


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"x": 1}, "x is the source"),
        ({"a": abs}, "hpcwino.Function"),
        ({"a": np.ones(3, complex)}, "a: .* real numbers"),
        ({"a": np.ones(7)}, r"a has the shape \(7,\)"),
        ({"a": np.ones((2, 4, 5))}, r"a has the shape \(2, 4, 5\)"),
        ({"a": 1, "boundry": "wrap"}, "did you mean boundary"),
        ({"a": 1, "stride": 2}, "give it to a kernel"),
        ({"a": 1, "patch": 8}, "calls none"),
        ({"a": 1, "axes": "nyx"}, "names 3 axes"),
        ({"a": 1, "axes": "nq"}, "axes must consist"),
    ],
)
def test_bad_names_and_options(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Formula("x + a", **options)(noise(4, 5))


@pytest.mark.parametrize(
    "text",
    [
        "x" + " " * MAX_LENGTH,
        "-" * MAX_DEPTH + "x",
        "-" * 19_000 + "x",
        "x" + "+x" * 9000,
        "(" * 5000 + "x" + ")" * 5000,
        "a=x;" + "a=a*a;" * MAX_VALUES + "a",
        "a=x;" + "a=box(a,3);" * (MAX_KERNELS_IN_A_ROW + 1) + "a",
        "s=1;" + "s=(s,s,s,s,s,s,s,s,s,s,s,s,s,s,s,s,s,s,s,s);" * 40 + "x",
        "a=x;" + "a=stack(a,a);" * 60 + "a",
        "gaussian(x, 1e9)",
    ],
    ids=range(10),
)
def test_limits_are_named(text):
    with pytest.raises(ValueError, match="limit") as refusal:
        Formula(text)(noise(4, 5))
    assert len(str(refusal.value)) < 600


def test_formulas_just_within_the_limits_run():
    x = noise(4, 5).astype(np.float64)
    np.testing.assert_allclose(Formula("x" + "+x" * (MAX_DEPTH - 1))(x), MAX_DEPTH * x)
    np.testing.assert_allclose(Formula("abs(" * (MAX_DEPTH - 1) + "x" + ")" * (MAX_DEPTH - 1))(x), abs(x))
    np.testing.assert_allclose(Formula("a=x;" + "a=a+a-x;" * (MAX_VALUES // 2 - 1) + "a")(x), x)


def test_the_command_line_shows_the_mark_and_leaves_nothing(in_tmp_path):
    write("in.h5", noise(8, 9))
    before, outcome = snapshot(), cli("run", "in.h5", "out.h5", "--formula", "-lgo(x)")
    assert (outcome.status, marked(outcome.err), snapshot()) == (2, "lgo", before)
