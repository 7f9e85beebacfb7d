"""Random formulas with their values by NumPy and SciPy, and plans run block by block."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from hpcwino.planning.boxes import cut, view_of, whole
from hpcwino.results.formula_reference import FormulaReference

MODES = {"constant": "constant", "edge": "nearest", "reflect": "mirror", "symmetric": "reflect", "wrap": "wrap"}
UNARY = {
    "-{}": np.negative,
    "abs({})": np.abs,
    "sqrt(abs({}))": lambda a: np.sqrt(np.abs(a)),
    "exp(-abs({}))": lambda a: np.exp(-np.abs(a)),
    "log(abs({}) + 0.5)": lambda a: np.log(np.abs(a) + 0.5),
    "log2(1 + {} ** 2)": lambda a: np.log2(1 + a**2),
    "log10(2 + relu({}))": lambda a: np.log10(2 + np.maximum(a, 0)),
    "log1p(abs({}))": lambda a: np.log1p(np.abs(a)),
    "tanh({})": np.tanh,
    "erf({})": special.erf,
    "sigmoid({})": special.expit,
    "round({} * 1.37)": lambda a: np.round(a * 1.37),
    "clip({}, -0.5, 1)": lambda a: np.clip(a, -0.5, 1),
    "tanh({}) ** 3": lambda a: np.tanh(a) ** 3,
    "(abs({}) + 0.1) ** -0.7": lambda a: (np.abs(a) + 0.1) ** -0.7,
    "2 ** minimum({}, 2)": lambda a: 2 ** np.minimum(a, 2),
    "where(isnan({0}), 0.25, {0})": lambda a: np.where(np.isnan(a), 0.25, a),
    "1 - {}": lambda a: 1 - a,
}
BINARY = {
    "{} + {}": np.add,
    "{} - {}": np.subtract,
    "{} * {}": np.multiply,
    "{} / (1 + abs({}))": lambda a, b: a / (1 + np.abs(b)),
    "minimum({}, {})": np.minimum,
    "maximum({}, {})": np.maximum,
    "where({0} > 0.123, {1}, {0})": lambda a, b: np.where(a > 0.123, b, a),
    "({} <= 0.321) & ~({} > 0.777)": lambda a, b: ((a <= 0.321) & ~(b > 0.777)) * 1.0,
    "(-0.31 < {} < 0.43) | ({} >= 0.913)": lambda a, b: ((a > -0.31) & (a < 0.43) | (b >= 0.913)) * 1.0,
}
OVER_CHANNELS = {
    'sum({}, axis="c")': np.nansum,
    'mean({}, axis="c")': np.nanmean,
    'std({}, axis="c")': np.nanstd,
    'min({}, axis="c")': np.nanmin,
    'max({}, "c")': np.nanmax,
    'percentile({}, 30, axis="c")': lambda a, axis: np.nanpercentile(a, 30, axis),
    "channel({}, -1)": lambda a, axis: a.take(-1, axis),
}


class Made(NamedTuple):
    text: str
    value: np.ndarray  # (batch, channel, *space), with an axis of one where it spreads
    has_channels: bool = False
    has_space: bool = True


class Case(NamedTuple):
    text: str
    axes: str
    x: np.ndarray
    names: dict
    expected: dict


def random_case(seed, dtype=np.float64):
    """Each statement takes earlier values at random, so that some are used twice and some never."""
    random = np.random.default_rng(seed)
    space = [(90,), (23, 37), (9, 11, 19)][seed % 3]
    letters, batch = "zyx"[-len(space) :], 1 + seed % 4
    shapes = (batch, *space), (batch, *space), space, space[-1:]
    x, v, flat, row = (random.normal(size=shape).astype(dtype) for shape in shapes)
    if seed % 5 == 0:
        x[0].flat[random.integers(x[0].size, size=2)] = np.nan
    k, bank = random.normal(size=[3] * len(space)), random.normal(size=(2, *[3, 2, 4][: len(space)])) / 3
    wide = x[:, None].astype(np.float64)
    pool = [
        Made("x", wide),
        Made("v", v[:, None].astype(np.float64)),
        Made("flat", flat[None, None].astype(np.float64)),
        Made("row", row.reshape(*[1] * (wide.ndim - 1), -1).astype(np.float64), has_space=len(space) == 1),
        Made('mean(v, axis="n")', v.mean(0, np.float64)[None, None]),
        Made(f'std(x, axis="{letters}")', np.nanstd(wide, tuple(range(1, wide.ndim)), keepdims=True), False, False),
    ]

    def pick(options):
        return options[random.integers(len(options))]

    def recent():
        return pick(pool[-3:] if random.random() < 0.6 else pool)

    def filtered(a):
        modes = [pick(list(MODES)) for _ in space]
        each, one = f"boundary={tuple(modes)}", f"boundary={modes[0]!r}"
        scipy_modes, axes = [MODES[mode] for mode in modes], tuple(range(2, wide.ndim))
        sigmas, orders = (tuple(pick(choices) for _ in space) for choices in ([0.8, 1.5], [0, 0, 1]))
        kind = random.integers(5 - a.has_channels)
        if kind == 0:
            others = (*orders[:-1], 2)
            both = [ndimage.gaussian_filter(a.value, sigmas, o, mode=scipy_modes, axes=axes) for o in (orders, others)]
            text = " - ".join(f"gaussian({a.text}, {sigmas}, order={o}, {each})" for o in (orders, others))
            return a._replace(text=text, value=both[0] - both[1])
        if kind == 1:
            cube = np.full((1, 1, *[4] * len(space)), 0.25 ** len(space))
            return a._replace(
                text=f"box({a.text}, 4, {one})", value=ndimage.correlate(a.value, cube, mode=scipy_modes[0])
            )
        if kind == 2:
            value = ndimage.gaussian_filter(a.value, sigmas, mode="reflect", axes=axes)
            return a._replace(text=f"gaussian({a.text}, {sigmas})", value=value)
        values = [ndimage.convolve(a.value, w[None, None], mode=scipy_modes[0]) for w in ([k] if kind == 3 else bank)]
        text = f"convolve({a.text}, {'k' if kind == 3 else 'bank'}, {one})"
        return Made(text, np.concatenate(values, 1), a.has_channels or kind == 4)

    def made():
        a, b, kind = recent(), recent(), random.integers(8)
        if kind < 2 and a.has_space:
            return filtered(a)
        if kind == 2 and a.has_channels:
            text, function = pick(list(OVER_CHANNELS.items()))
            return Made(text.format(a.text), function(a.value, axis=1)[:, None], False, a.has_space)
        if kind == 3 and a.has_channels:
            return a._replace(text=f"softmax({a.text})", value=special.softmax(a.value, 1))
        if kind in (2, 3):
            shape = np.broadcast_shapes(a.value[:, :1].shape, b.value[:, :1].shape)
            parts = [np.broadcast_to(p.value, (shape[0], p.value.shape[1], *shape[2:])) for p in (a, b)]
            return Made(f"stack({a.text}, {b.text})", np.concatenate(parts, 1), True, a.has_space or b.has_space)
        if kind < 7 and len({a.value.shape[1], b.value.shape[1]} - {1}) < 2:
            text, function = pick(list(BINARY.items()))
            return Made(text.format(a.text, b.text), function(a.value, b.value), *map(max, a[2:], b[2:]))
        text, function = pick(list(UNARY.items()))
        return a._replace(text=text.format(a.text), value=function(a.value))

    statements = []
    with warnings.catch_warnings(action="ignore"):
        for number in range(random.integers(3, 16)):
            new = made()
            statements.append(f"a{number} = {new.text}")
            pool.append(new._replace(text=f"a{number}"))
    results = {"last": pool[-1], "other": pick(pool)}
    statements.append("{" + ", ".join(f"{name!r}: {each.text} + v" for name, each in results.items()) + "}")
    expected = {
        name: (each.value + pool[1].value)[:, slice(None) if each.has_channels else 0] for name, each in results.items()
    }
    return Case(
        "\n".join(statements), f"n{letters}", x, {"v": v, "flat": flat, "row": row, "k": k, "bank": bank}, expected
    )


def in_blocks(plan, inputs, extents):
    """As the driver runs it: each region gets copies of just what it asks for."""
    outputs = {name: np.full(shape, 77, plan.dtype) for name, shape in plan.output_shapes.items()}
    for region in cut(whole(next(iter(outputs.values())).shape[2:]), extents):
        held = {
            name: np.ascontiguousarray(inputs[name][..., *np.ix_(*map(np.concatenate, spans))])
            for name, spans in plan.reads(region).items()
        }
        plan.compute(held, region, {name: view_of(out, None, region) for name, out in outputs.items()})
    return outputs


def intervals_of(formula, inputs, output):
    """What `verify` allows, for a formula on its axes and inputs as (batch, channel, *space)."""

    def fetch(indices, name="x"):
        return inputs[name][..., *np.ix_(*indices)].astype(np.float64)

    shapes = {name: x.shape for name, x in inputs.items()}
    reference = FormulaReference(
        formula.recipe(), shapes["x"][2:], inputs["x"].dtype, {"output": output, "input_shapes": shapes}
    )
    assert reference.seconds(shapes["x"][2:]) > 0
    return reference.expect(fetch, whole(formula.plan_for(shapes, inputs["x"].dtype).output_shapes[output][2:]))
