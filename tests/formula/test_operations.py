"""Kernels, banks, models and functions in a formula; its calls on arrays; and the work that it saves."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import ndimage, special
from support.formulas import in_blocks, intervals_of
from support.jobs import assert_same_bits, noise, write
from support.onnx_models import ModelWriter, onnx_runtime

from hpcwino import Conv, Formula, Function, Kernel, Network
from hpcwino.formula.reader import MAX_KERNELS_IN_A_ROW
from hpcwino.graph.applied import AppliedAction
from hpcwino.graph.execution import Executor
from hpcwino.operations.formula import pieces
from hpcwino.operations.formula import plan as formula_plan
from hpcwino.results.formula_reference import FormulaReference
from hpcwino.results.reference import WeightedSum


def assert_near(found, expected, tolerance=2e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def assert_verified(formula, x, axes="nyx", **others):
    """The reference holds the result, and not one that is a little off."""
    found = formula(x)
    inputs = {name: each if "c" in axes else each[:, None] for name, each in {"x": x, **others}.items()}
    for name, values in found.items() if isinstance(found, dict) else [("y", found)]:
        interval = intervals_of(formula.on_axes(dict.fromkeys(inputs, axes)), inputs, name)
        shaped = values.reshape(interval.exact.shape)
        assert interval.holds(shaped).all()
        assert interval.holds(np.nan_to_num(shaped) + 0.03 * np.nanmax(abs(shaped))).mean() < 0.05


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces.Pieces, "_position_bytes", 2**24 / 300)
    monkeypatch.setattr(pieces, "THICKNESS", [1])
    monkeypatch.setattr(pieces, "SHORTEST_ROW", 16)


@pytest.mark.parametrize(
    ("text", "kernel", "options"),
    [
        ("gaussian(x, (1, 2), (0, 1), stride=(2, 3))", "gaussian:1,2:order=0,1", {"stride": (2, 3)}),
        ("box(x, 4, padding='valid', post='abs')", "box:4", {"padding": "valid", "post": "abs"}),
        ("laplace(x, boundary=('edge', 'wrap'))", "laplace", {"boundary": "edge,wrap"}),
        ("sobel(x, 'y', flip=False)", "sobel:y", {"flip": False}),
        ("convolve(x, [[1, 2], [3, 4]], missing='interpolate')", [[1, 2], [3, 4]], {"missing": "interpolate"}),
    ],
)
def test_one_kernel_is_that_kernel_and_no_other_pass(text, kernel, options):
    x = noise(2, 30, 41)
    x[0, 5, 6] = np.nan
    assert_same_bits(Formula(text)(x), Kernel(kernel, **options)(x))
    assert "kernels and operations: 1" in (description := str(Formula(text).plan(x.shape)))
    assert "other passes: 0" in description
    assert_verified(Formula(text), x)


def test_the_formulas_defaults_yield_to_a_kernels_own():
    x = noise(2, 30, 41)
    x[0, 5:9, 0] = np.nan
    formula = Formula("box(x, 3) - box(-x, 5, boundary='missing')", boundary=["edge", "wrap"], missing="renormalize")
    one, other = (Kernel(f"box:{n}", boundary=b, missing="renormalize") for n, b in [(3, "edge,wrap"), (5, "missing")])
    assert_same_bits(formula(x), one(x) - other(-x))
    assert_verified(formula, x)


@pytest.mark.parametrize("extents", [(1, 2, 1), (2, 2, 3), (4, 3, 2), (4, 5, 6)])
@pytest.mark.parametrize("width", [1, 3])
def test_wrapped_strides_in_any_blocks(extents, width, small_pieces):
    x, v = noise(2, 1, 16, 19, 23), noise(2, 1, 16, 19, 23, seed=1)
    text = f"u = box(x, {width}, stride=4); {{'u': u, 'w': box(box(x * v, {width}, stride=4) - u, 3) * u}}"
    formula = Formula(text, axes="nczyx", boundary="wrap", v=v)

    def smooth(a, size):
        return ndimage.uniform_filter(a.astype(np.float64), size, mode="wrap", axes=(2, 3, 4))

    u, product = (smooth(each, width)[..., ::4, ::4, ::4] for each in (x, x * v))
    found = in_blocks(formula.plan(x.shape), {"x": x, "v": v}, extents)
    assert_near(found["u"], u)
    assert_near(found["w"], smooth(product - u, 3) * u)
    assert_verified(formula, x, "nczyx", v=v)


def test_a_block_at_a_wrapped_edge_reads_only_both_ends():
    plan = Formula("x - box(box(x, 5), 3)", boundary="wrap").plan((1000, 1000))
    rows, columns = plan.reads((range(100), range(500, 600)))["x"]
    assert (rows, columns, plan.halo) == ((range(997, 1000), range(103)), (range(497, 603),), (3, 3))


def test_large_kernels_in_blocks_and_pieces(small_pieces):
    x, re, im = noise(3, 1, 9000), noise(4, 700, seed=1) / 26, noise(4, 700, seed=2) / 26
    formula = Formula("convolve(2 * x, re)**2 + convolve(2 * x, im)**2", axes="ncx", boundary="wrap", re=re, im=im)
    parts = ([ndimage.convolve1d(2.0 * x[:, 0], k, mode="wrap") for k in bank] for bank in (re, im))
    found = formula(x)
    assert_near(found, sum(np.stack(part, 1) ** 2 for part in parts), 1e-4)
    assert_same_bits(in_blocks(formula.plan(x.shape), {"x": x}, (2500,))["y"], found)


@pytest.mark.parametrize(("boundary", "stride"), [("wrap", 1), ("wrap", 3), ("reflect", 2), ("constant", 1)])
def test_large_kernels_and_wide_boxes_in_a_row(boundary, stride, monkeypatch):
    """Their algorithms have grids that are anchored to the dataset."""
    x, k = noise(1, 330, 410), abs(noise(25, 27, seed=1)) / 500
    x[0, 100:103, 0] = np.nan
    text = f"a = convolve(x * x, k, stride={stride}); convolve(box(a, 61) - a, k) + gaussian(a, 9)"
    formula, options = (
        Formula(text, boundary=boundary, missing="interpolate", k=k),
        {"boundary": boundary, "missing": "interpolate"},
    )
    a = Kernel(k, stride=stride, **options)(x * x)
    expected = Kernel(k, **options)(Kernel("box:61", **options)(a) - a) + Kernel("gaussian:9", **options)(a)
    assert_same_bits(formula(x), expected)
    monkeypatch.setattr(formula_plan.FormulaPlan, "_piece_extents", lambda *_: (1, 70 // stride, 410))
    assert_same_bits(
        in_blocks(formula.plan(x.shape), {"x": x[:, None]}, (120 // stride, 220 // stride))["y"][:, 0], expected
    )
    if stride == 3:
        assert_verified(formula, x)


def test_a_kernel_with_three_axes_is_a_bank_only_if_the_axes_say_so():
    x, k = noise(4, 9, 10), noise(2, 3, 3, seed=1)
    assert_near(Formula("convolve(x, k)", k=k)(x), ndimage.convolve(x, k))
    bank = np.stack([ndimage.convolve(x, each[None]) for each in k], 1)
    assert_near(Formula("convolve(x, k)", axes="nyx", k=k)(x), bank)


def operations_of(text, shape):
    return len(Formula(text).plan(shape).facts()["tile"])


def test_what_is_used_twice_is_computed_once():
    assert operations_of("gaussian(x * 2, 2) * exp(gaussian(2 * x, 2.0)) + gaussian(x * 2, (2, 2), 0)", (40, 40)) == 1
    texts = [f"gaussian(x, (1, 3, 3), order={order})" for order in [(0, 0, 0), (0, 1, 0), (0, 0, 1)]]
    together, *alone = (Formula(text).plan((40, 90, 90)) for text in [f"stack({', '.join(texts)})", *texts])
    flops = [plan.work(1, (40, 90, 90)).direct_flops / (2 * 40 * 90 * 90) for plan in (together, *alone)]
    # Of three passes of 9 taps along z, one is left; of three of 25 along y, two.
    assert flops[0] <= sum(flops[1:]) - 2 * 9 - 25 + 4


def test_any_web_of_steps_is_one_pass():
    text = "a = (x - 1) / 3; b = sqrt(a**2 + tanh(a)**2); where(b > a, -log(b), a * b)"
    assert Formula(text).plan((40, 40)).facts()["passes"] == 1


def test_what_all_images_share_is_computed_once(monkeypatch):
    x, flat, entries, call = noise(6, 20, 30), noise(20, 30, seed=1), [], AppliedAction.__call__
    monkeypatch.setattr(formula_plan.FormulaPlan, "_piece_extents", lambda *_: (1, 20, 30))
    monkeypatch.setattr(AppliedAction, "__call__", lambda *given: entries.append(len(given[2])) or call(*given))
    found = Formula("g = box(flat, 3); {'a': box(x * g, 3), 'b': x + stack(exp(g), flat)}", flat=flat)(x)
    smooth = ndimage.uniform_filter(flat, 3)
    assert_near(found["a"], ndimage.uniform_filter(x * smooth, (1, 3, 3)))
    assert_near(found["b"], x[:, None] + np.stack([np.exp(smooth), flat]))
    assert sum(entries) == 1 + 6


def test_the_values_between_stay_small_however_large_the_region():
    plan = Formula("x - gaussian(abs(x) * gaussian(x, 2), 2)", threads=2).plan((8, 30_000, 4000))
    assert plan.scratch_bytes(8, (30_000, 4000)) < 48 << 20


@pytest.mark.parametrize("boundary", ["reflect", "wrap", "constant"])
@pytest.mark.parametrize(
    "options", ["stride=2", "padding='valid'", "padding=((5, 0), (0, 4)), stride=(3, 1)", "padding=9"]
)
def test_pieces_away_from_the_edges_share_their_preparation(boundary, options, monkeypatch):
    x, row, made, make = noise(150, 160), noise(160, seed=1), [], Executor.__init__
    text = f"a = gaussian(x * row, 1, {options}); a - box(abs(a), 3) * laplace(a)"
    expected = Formula(text, boundary=boundary, row=row)(x)
    monkeypatch.setattr(formula_plan.FormulaPlan, "_piece_extents", lambda *_: (1, 7, 8))
    monkeypatch.setattr(Executor, "__init__", lambda *given: made.append(1) or make(*given))
    assert_same_bits(Formula(text, boundary=boundary, row=row)(x), expected)
    assert len(made) <= 36 or options == "padding=9"


def model(channels=1, outputs=1):
    writer = ModelWriter(channels, [None, None])
    hidden = writer.Relu(writer.Conv("x", noise(4, channels, 3, 3) / 3, pads=[1] * 4))
    last = [writer.Conv(hidden, noise(3 - n, 4, 3, 3, seed=n) / 6, pads=[1] * 4) for n in range(outputs)]
    return writer.content(*last)


def test_a_model_between_steps(in_tmp_path):
    x = 5 + noise(2, 20, 31)
    with open("net.onnx", "wb") as file:
        file.write(model())
    scores = onnx_runtime("net.onnx", ((x - x.mean()) / x.std())[:, None])
    formula = Formula("s = net((x - mean(x)) / std(x)); {'p': softmax(s), 'label': argmax(s)}", net="net.onnx")
    found = formula(x)
    assert_near(found["p"], special.softmax(scores, 1))
    np.testing.assert_array_equal(found["label"], scores.argmax(1))
    assert_verified(Formula("s = net(box(x, 3) - 5); {'p': softmax(s), 'label': argmax(s)}", net="net.onnx"), x)


def test_a_model_with_channels_and_several_outputs():
    x, content = noise(2, 3, 20, 31), model(3, 2)
    p, d = onnxruntime.InferenceSession(content).run(None, {"x": x})
    formula = Formula("p, d = net(x); stack(sigmoid(p), 2 * d)", net=Network(content))
    assert_near(formula(x), np.concatenate([special.expit(p), 2 * d], 1))
    assert_near(in_blocks(formula.plan(x.shape), {"x": x}, (8, 13))["y"], formula(x))
    assert_verified(formula, x, "ncyx")
    assert [each.shape for each in Formula("net(x)", net=content)(x).values()] == [p.shape, d.shape]
    with pytest.raises(ValueError, match="several outputs"):
        Formula("net(x) + 1", net=content)


def test_patches_go_to_the_model():
    x, content = noise(1, 1, 40, 50), model()
    expected = Network(content, patch=16, overlap=0.5)(2 * x) + 1
    formula = Formula("net(2 * x) + 1", net=content, patch=16, overlap=0.5)
    assert_same_bits(formula(x), expected)
    assert_same_bits(in_blocks(formula.plan(x.shape), {"x": x}, (16, 24))["y"], expected)
    assert_verified(formula, x, "ncyx")


def test_banks_of_filters_are_operations(in_tmp_path, small_pieces):
    x, filters, bias = noise(2, 16, 45, 50), noise(16, 16, 3, 3, seed=1) / 12, noise(16, seed=2)
    conv = Conv(filters, bias, algorithm="winograd:4", threads=1)
    conv.save("bank.h5")

    def layer(a):
        return torch.conv2d(*map(torch.tensor, (a, filters, bias)), padding=1).numpy()

    for thing in conv, "bank.h5":
        formula = Formula("x + f(relu(f(x)))", f=thing, threads=2)
        assert_same_bits(formula(x), x + conv(np.maximum(conv(x), 0)))
    assert_near(formula(x), x + layer(np.maximum(layer(x), 0)), 1e-4)
    assert_verified(formula, x, "ncyx")
    assert conv.threads == 1


def test_python_functions_and_other_formulas_are_operations():
    x = noise(2, 20, 31)
    median = Function(lambda a: ndimage.median_filter(a, 3), halo=(1, 1))
    formula = Formula("m(stack(x, -x)) + 1", m=median)
    both = np.stack([x, -x], 1)
    assert_same_bits(formula(x), ndimage.median_filter(both, (1, 1, 3, 3)) + 1)
    assert formula.recipe().code != Formula(formula.text, m=Function(np.abs, halo=(1, 1))).recipe().code
    nested = Formula("f(2 * x) * k(x)", f=Formula("x - box(x, w)", w=3), k=Kernel("laplace"))
    assert_near(nested(x), 2 * (x - ndimage.uniform_filter(x, (1, 3, 3))) * ndimage.laplace(x, axes=(1, 2)))
    assert_verified(nested, x)


def test_names_in_files_and_statistics_of_them(in_tmp_path):
    x, dark, k = noise(3, 8, 9), noise(5, 8, 9, seed=1), noise(3, 3, seed=2)
    write("dark.h5", dark)
    np.save("k.npy", [-k, k[::-1]])
    formula = Formula("convolve(x - percentile(dark, 50, axis='n'), k)", dark="dark.h5:/x[1:]", k="k.npy[1, ::-1]")
    assert_near(formula(x), ndimage.convolve(x - np.median(dark[1:], 0), k[None]))


def test_any_order_of_axes_and_any_type(small_pieces):
    x, gains = np.random.default_rng(0).integers(0, 999, (2, 20, 31, 3)).astype(">u2"), [1, 2, 3]
    formula = Formula("g = gaussian(x * gains, s); {'g': g, 'm': mean(g, 'c')}", axes="nyxc", gains=gains, s=(1, 2))
    found, expected = formula(x[:, ::-1]), ndimage.gaussian_filter(x[:, ::-1] * 1.0 * gains, (0, 1, 2, 0))
    assert found["g"].dtype == np.float32
    assert_near(found["g"], expected)
    assert_near(found["m"], expected.mean(3))
    assert_near(Formula("box(x, 3)", axes="xn")(x[0, 0]), ndimage.uniform_filter1d(x[0, 0] * 1.0, 3, 0))


def test_arrays_take_their_letters_from_the_right():
    x, per_row, per_plane = noise(2, 3, 4, 5), noise(4, 1, seed=1), noise(3, 1, 1, seed=2)
    assert_same_bits(Formula("x * a + b", a=per_row, b=per_plane)(x), x * per_row + per_plane)
    assert_same_bits(Formula("x + 1")(x[0, 0, 0]), x[0, 0, 0] + 1)
    assert Formula("stack(x, box(x, 3))")(x[:0]).shape == (0, 3, 2, 4, 5)
    masked = np.ma.masked_less(x, 0)
    assert_same_bits(Formula("where(isnan(x) & m, 7, 0)", m=x < -1)(masked), np.float32(7) * (x < -1))


def test_out_may_have_any_strides():
    x = noise(2, 6, 7)
    outs = {"a": np.zeros((2, 6, 7), np.float32), "b": np.zeros((7, 6, 2, 2), np.float32).T}
    found = Formula("{'a': -x, 'b': stack(x, 2 * x)}")(x, outs)
    assert all(found[name] is outs[name] for name in outs)
    np.testing.assert_array_equal(outs["a"], -x)
    np.testing.assert_array_equal(outs["b"], np.stack([x, 2 * x], 1))
    with pytest.raises(ValueError, match="overlaps"):
        Formula("box(x, 3)")(x, x)


def test_a_formula_can_be_pickled_and_shared_by_threads():
    x, k = noise(4, 60, 70), noise(3, 3, seed=1)
    formula = Formula("tanh(convolve(abs(x), k)) * box(x, 3)", k=k)
    expected = formula(x)
    k[...] = 0
    assert_same_bits(pickle.loads(pickle.dumps(formula))(x), expected)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(formula, [x] * 6):
            assert_same_bits(found, expected)


def test_threads_reach_every_layer(monkeypatch):
    seen, run = set(), Executor.run
    monkeypatch.setattr(Executor, "run", lambda *given: seen.add(given[4]) or run(*given))
    formula = Formula("1 + box(x, 3)", threads=2)
    formula(noise(5, 6))
    formula.threads = 1
    formula(noise(5, 6))
    assert seen == {1, 2}
    assert [stage.operation.threads for stage in formula.binding.stages.values()] == [1]


def test_the_longest_row_of_kernels_is_verified_without_doubling_its_work(monkeypatch):
    calls, expect = [], WeightedSum.expect
    monkeypatch.setattr(WeightedSum, "expect", lambda *given: calls.append(1) or expect(*given))
    formula, x = Formula("a = x;" + "a = (a + box(a, 3)) / 2;" * MAX_KERNELS_IN_A_ROW + "a"), noise(1, 1, 200)
    reference = FormulaReference(
        formula.on_axes({"x": "ncx"}).recipe(), (200,), x.dtype, {"input_shapes": {"x": x.shape}}
    )
    interval = reference.expect(lambda indices, _: x[..., *indices].astype(np.float64), (range(90, 110),))
    assert interval.holds(formula(x[0, 0])[90:110]).all()
    assert len(calls) < 2 * MAX_KERNELS_IN_A_ROW**2


@pytest.mark.parametrize(("text", "count"), [("1 - 2 * log(x)", 21), ("where(x > 0, log(x), 0)", 0)])
def test_a_log_counts_only_what_it_spoils_in_the_result(text, count):
    x = np.arange(-20, 17, dtype=np.float32).reshape(1, 1, -1)
    counts = Formula(text).plan((37,)).compute({"x": x}, (range(37),), {"y": (y := np.empty_like(x))})
    assert counts.spoiled_by_log == count == np.count_nonzero(~np.isfinite(y))


def test_only_weighted_means_keep_units():
    texts = ["box(gaussian(x, 1), 3)", "x", "x - box(x, 3)", "laplace(x)"]
    assert [Formula(text).keeps_units for text in texts] == [True, True, False, False]
