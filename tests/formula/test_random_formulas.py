"""Seeded random formulas: against NumPy and SciPy, in any blocks, and within the intervals of `verify`."""

import numpy as np
import pytest
from support.formulas import in_blocks, intervals_of, random_case

from hpcwino import Formula
from hpcwino.operations import statistics
from hpcwino.operations.formula.plan import FormulaPlan

QUICK = 60
SEEDS = [*range(QUICK), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK, 400))]


def as_the_driver_has_it(case):
    """The formula on its axes, and its inputs as (batch, channel, *space)."""
    formula = Formula(case.text, **case.names)
    stored = {"x": case.x, **formula.sources}
    letters = {name: case.axes[-array.ndim :] for name, array in stored.items()}
    for name, each in formula.statistics.items():
        stored[name] = statistics.of_array(each, stored[each.of], letters[each.of], case.x.dtype)
    inputs = {name: stored[name][(None,) * (case.x.ndim - stored[name].ndim)][:, None] for name in formula.inputs}
    return formula.on_axes(letters), inputs


@pytest.mark.parametrize("seed", SEEDS)
def test_random_formula_matches_numpy(seed):
    case = random_case(seed)
    found = Formula(case.text, axes=case.axes, **case.names)(case.x)
    assert list(found) == list(case.expected)
    for name, expected in case.expected.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-7, err_msg=case.text, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_pieces_and_threads_change_no_bit(seed, monkeypatch):
    case = random_case(seed, np.float32)
    expected = Formula(case.text, axes=case.axes, threads=1, **case.names)(case.x)
    formula, inputs = as_the_driver_has_it(case)
    formula.threads = 2
    plan, random = (
        formula.plan_for({name: x.shape for name, x in inputs.items()}, np.float32),
        np.random.default_rng(seed),
    )
    extents, piece = ([int(random.integers(size // n, size)) + 1 for size in case.x.shape[1:]] for n in (4, 3))
    monkeypatch.setattr(FormulaPlan, "_piece_extents", lambda *_: (1 + seed % 3, *piece))
    for name, found in in_blocks(plan, inputs, extents).items():
        np.testing.assert_array_equal(found.reshape(expected[name].shape), expected[name], case.text)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reference_holds_the_result(seed):
    case = random_case(seed, np.float32 if seed % 7 else np.float64)
    found = Formula(case.text, axes=case.axes, **case.names)(case.x)["last"]
    interval = intervals_of(*as_the_driver_has_it(case), "last")
    assert interval.holds(found.reshape(interval.exact.shape)).all(), case.text


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reference_raises_no_false_alarm_on_hard_data(seed):
    """Counts with ties and zeros, spikes, holes and infinities, through the steps that have poles and jumps."""
    case, random = random_case(seed, np.float32 if seed % 7 else np.float64), np.random.default_rng(seed)
    for array in case.x, case.names["v"]:
        array[...] = random.poisson(random.choice([0.05, 2]), array.shape) * random.choice([1, -1, 1e-20, 1e19])
        array.flat[random.integers(array.size, size=3)] = random.choice([np.nan, np.inf, -np.inf, 3e38, 1e-42], 3)
    *statements, _ = case.text.splitlines()
    ending = random.choice(
        [
            "log(a)",
            "sqrt(a) / x",
            "a ** x",
            "x ** a",
            "exp(a) ** -5",
            "floor(a) == x",
            "argmax(stack(a, x, v))",
            "softmax(stack(a, x, v))",
            "percentile(stack(a, x, v), 60, 'c')",
            "std(stack(a, x, v), 'c')",
            "gaussian(log(a), 1, stride=2, missing='interpolate', boundary='missing')",
            "box(a > 0, 3, missing='renormalize', post='log')",
        ]
    )
    case = case._replace(text="\n".join([*statements, f"a = a{len(statements) - 1} + 0 * v", ending]))
    found = Formula(case.text, axes=case.axes, **case.names)(case.x)
    interval = intervals_of(*as_the_driver_has_it(case), "y")
    is_wrong = ~interval.holds(found := found.reshape(interval.exact.shape))
    assert not is_wrong.any(), (case.text, found[is_wrong][:3], *(each[is_wrong][:3] for each in interval))


def test_the_reference_notices_small_errors():
    caught = []
    for seed in range(20):
        case = random_case(seed, np.float32)
        interval = intervals_of(*as_the_driver_has_it(case), "last")
        wrong = np.nan_to_num(case.expected["last"]).reshape(interval.exact.shape) + 0.05
        caught.append(1 - interval.holds(wrong).mean())
    assert np.median(caught) > 0.99
    assert np.mean(caught) > 0.9
