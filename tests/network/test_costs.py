"""What a network takes, counted: in one call of the engine, in `verify`, and on another machine."""

import collections
import sys
import tracemalloc

import numpy as np
import pytest
from support import published_kinds
from support.jobs import succeed, write
from support.onnx_models import ModelWriter, assert_close, noise, onnx_runtime, poisoned_call, reference_of
from support.torch_models import export, in_pytorch, trained

from hpcwino import Network
from hpcwino.engine.machine import MACHINES
from hpcwino.graph import execution
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import Concat


class CountingEngine:
    def __init__(self, engine, sizes):
        self._engine, self._sizes = engine, sizes

    def __getattr__(self, name):
        def call(*arguments):
            array = arguments[0 if name == "channel_moments" else -2]
            self._sizes.append((name, array.size))
            return getattr(self._engine, name)(*arguments)

        return call


def test_no_pass_keeps_an_interrupt_waiting_and_pieces_change_no_bit(monkeypatch):
    model = ModelWriter(8, [None, None])
    y = model.InstanceNormalization(model.MaxPool("x", kernel_shape=[3, 3], pads=[1] * 4), *noise((2, 8)))
    y = model.Mul(model.Add(model.Sigmoid(y), "x"), model.GlobalAveragePool("x"))
    y = model.DepthToSpace(model.Concat(model.Softmax(y, axis=1), "x", axis=1), blocksize=2)
    model.Pad(y, [0, 0, 40, 1, 0, 0, 2, 3], 0.5)
    x, sizes, load = noise((1, 8, 21, 37)), [], execution.load_engine
    whole = Network(model.content())(x)
    assert_close(whole, onnx_runtime(model.content(), x))
    monkeypatch.setattr(execution, "STEPS_AT_ONCE", 1000)
    monkeypatch.setattr(execution, "load_engine", lambda *which: CountingEngine(load(*which), sizes))
    np.testing.assert_array_equal(poisoned_call(Network(model.content(), threads=1), x), whole)
    assert {"resample_by_tables", "channel_moments", "run_instructions", "softmax_channels"} < set(dict(sizes))
    assert max(size for _, size in sizes) <= 1000


def test_masked_values_are_nan_and_bad_threads_an_error():
    model = ModelWriter(1, [None])
    model.Conv("x", np.ones((1, 1, 3)), pads=[1, 1])
    network, x = Network(model.content()), np.ma.masked_equal([[1, 1, 1, -999, 1, 1, 1]], -999)
    np.testing.assert_array_equal(network(x), [[2, 3, np.nan, np.nan, np.nan, 3, 2]])
    with pytest.raises(ValueError, match="threads"):
        network.threads = -1


def test_plan_for_the_a64fx_has_its_tiles_and_its_cache_lines():
    a64fx, filters, shape = MACHINES["a64fx"], noise((32, 32, 3, 3)), (1, 32, 24, 24)
    model = ModelWriter(32, [None, None])
    model.Softmax(model.Conv(model.Conv("x", filters, pads=[1] * 4), filters, pads=[1] * 4), axis=1)
    network = Network(model.content())
    plan = network.plan(shape, machine=a64fx)
    assert plan.facts()["isa"] == "sve512" and all(plan.facts()["tile"])
    assert plan.work(1, shape[2:]).q_groups == sum(
        each.work(1, shape[2:]).q_groups for each in plan._conv_plans.typical
    )
    assert [each.machine for each in plan._conv_plans.typical] == [a64fx] * 2
    assert network.plan((1, 32, 1, 1), machine=a64fx).activation_bytes((1, 1)) == 32 * a64fx.line


def lines_run(action):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace if frame.f_code.co_filename.endswith("reference.py") else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return count


def test_reference_of_a_long_filter_takes_a_few_steps_for_each_tap():
    model = ModelWriter(1, [None])
    model.Conv("x", noise((2, 1, 2001)), pads=[1000, 1000])
    network, x = Network(model.content()), noise((1, 1, 3000))
    assert lines_run(lambda: assert_close(reference_of(network, x), onnx_runtime(model.content(), x))) < 100 * 2001


def test_reference_of_a_long_pooling_holds_no_table_of_all_taps():
    model = ModelWriter(1, [None])
    model.AveragePool("x", kernel_shape=[2001], pads=[1000, 1000])
    network, x = Network(model.content()), noise((1, 1, 8000))
    tracemalloc.start()
    try:
        assert_close(reference_of(network, x), onnx_runtime(model.content(), x))
        assert tracemalloc.get_traced_memory()[1] < 8 * 2001 * x.size
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("in_tmp_path")
def test_verify_counts_the_taps_of_a_narrow_network(tmp_path, monkeypatch):
    """Each of them is a pass over the values, however few multiplications it has."""
    model = ModelWriter(1, [None])
    model.Conv("x", noise((1, 1, 2001)), pads=[1000, 1000])
    (tmp_path / "long.onnx").write_bytes(model.content())
    write("in.h5", noise(500_000))
    succeed("run", "in.h5", "out.h5", "--model", "long.onnx")
    monkeypatch.setattr("hpcwino.results.verify.BUDGET_SECONDS", 0.5)
    assert "samples" in succeed("verify", "out.h5").out


def passes(network, shape):
    graph = fuse(network.lowering.lower(shape).graph)
    return graph, collections.Counter(type(layer).__name__ for layer in graph.layers)


@pytest.mark.parametrize("make", [published_kinds.NafBlock, published_kinds.ConvNextBlock])
@pytest.mark.parametrize("opset", [13, 17])
def test_layer_norm_is_one_pass_in_any_spelling(make, opset, tmp_path, canaries):
    path = export(model := trained(make(6)), (1, 6, 8, 8), tmp_path / "net.onnx", dynamo=False, opset_version=opset)
    _, kinds = passes(network := Network(path), (8, 8))
    assert kinds["Standardise"] and not kinds["ChannelReduce"]
    x = noise((2, 6, 9, 150)) + 30
    assert_close(network(x), in_pytorch(model, x))
    assert_close(network(x.astype(np.float64)), reference_of(network, x), 1e-12)


def test_dense_block_grows_in_place(tmp_path):
    path = export(published_kinds.RealEsrgan(4, 2, 1).eval(), (1, 3, 8, 8), tmp_path / "net.onnx", dynamo=False)
    graph, _ = passes(Network(path), (8, 8))
    layout = ArenaLayout(graph, graph.boxes(graph.output.whole))
    joined = {layer.result for layer in graph.layers if isinstance(layer, Concat)}
    growing = [layer for layer in graph.layers if layer.result in joined and layer.source in joined]
    assert len(growing) == 9 and all(layout.is_inside(each.source, each.result, 0) for each in growing)


@pytest.mark.parametrize("seed", range(12))
def test_narrow_transposed_convolution_is_one_convolution(seed):
    rng, model = np.random.default_rng(seed), ModelWriter(3, [None, None])
    taps, strides, pads = rng.integers(1, 6, 2), rng.integers(1, 4, 2), rng.integers(0, 3, 4)
    y = model.InstanceNormalization("x", *noise((2, 3)))
    model.ConvTranspose(
        y, noise((3, 2, *taps)), noise(2), strides=strides, pads=pads, output_padding=rng.integers(strides)
    )
    network = Network(model.content())
    assert passes(network, (9, 10))[1]["Convolution"] == 1
    assert_close(poisoned_call(network, x := noise((2, 3, 9, 10))), onnx_runtime(model.content(), x))
