"""Calling a Network: arrays as they come, and the work and memory that a call takes."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.onnx_models import assert_close, noise
from support.torch_models import in_pytorch

from hpcwino import Network
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import Concat
from hpcwino.onnx.lowering import lowering_of
from hpcwino.onnx.model import read_model
from hpcwino.planning.boxes import cut, whole


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fused_graph(path, space):
    return fuse(lowering_of(read_model(path)).lower(space).graph)


def test_pre_scales_raw_counts_before_the_padding(exported):
    path, model, shape = exported("dncnn")
    counts = np.random.default_rng(0).integers(0, 60000, shape).astype(">u2")
    expected = np.abs(in_pytorch(model, np.log1p(counts.astype(np.float32)) - 9)) * 3
    assert_close(Network(path, pre="log1p,add:-9", post="abs,mul:3")(counts), expected)


def test_any_strides_and_a_missing_batch_give_the_same_bits(exported):
    path, _, shape = exported("unet2d")
    network, x = Network(path), noise(shape)
    expected, untouched = network(x), x.copy()
    out = np.empty(expected.shape, np.float32, order="F")
    np.testing.assert_array_equal(network(np.asfortranarray(x), out=out), expected)
    np.testing.assert_array_equal(network(x[:, :, ::-1].copy()[:, :, ::-1]), expected)
    np.testing.assert_array_equal(network(x[0]), network(x[:1])[0])
    np.testing.assert_array_equal(x, untouched)
    assert network(x[:0]).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("name", ["unet2d linear", "unet3d", "groupnorm"])
def test_threads_and_copies_give_the_same_bits(exported, name):
    path, _, shape = exported(name)
    network, x = Network(path, post="mul:2", threads=1), noise((*shape[:-1], 200))
    expected, recipe = network(x), network.recipe()
    for other in (
        Network(recipe.arrays["model"].tobytes(), **recipe.options, threads=3),
        pickle.loads(pickle.dumps(network)),
    ):
        np.testing.assert_array_equal(other(x), expected)
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(network, [x, x]):
            np.testing.assert_array_equal(result, expected)


def test_normalisation_and_activations_leave_no_pass_of_their_own(exported):
    kinds = [type(layer).__name__ for layer in fused_graph(exported("unet2d")[0], (16, 16)).layers]
    others = [kind for kind in kinds if kind != "Convolution"]
    assert others == ["Resample", "Resample", "Interleave", "Concat", "Interleave", "Concat", "Softmax"]


def test_concat_copies_nothing_and_buffers_are_reused(exported):
    graph = fused_graph(exported("unet2d")[0], (64, 64))
    layout = ArenaLayout(graph, graph.boxes(graph.output.whole))
    for layer in graph.layers:
        if isinstance(layer, Concat):
            assert layout.is_inside(layer.source, layer.result, 0)
            assert layout.is_inside(layer.others[0], layer.result, layer.source.channels)
    graph = fused_graph(exported("dncnn")[0], (64, 64))
    assert ArenaLayout(graph, graph.boxes(graph.output.whole)).arena_values < 2.1 * 32 * 64 * 64


def test_second_call_allocates_no_activations(exported):
    network, x = Network(exported("unet2d")[0]), noise((1, 1, 256, 256))
    out = network(x)
    assert peak_bytes(lambda: network(x, out=out)) < x.nbytes


def test_large_array_goes_through_in_blocks(exported, monkeypatch):
    path, model, _ = exported("dncnn")
    monkeypatch.setattr("hpcwino.graph.plan.ACTIVATION_BYTES", 4 << 20)
    x = noise((1, 1, 400, 500))
    network, out = Network(path, threads=1), np.empty_like(x)
    assert peak_bytes(lambda: network(x, out=out)) < 16 << 20 < network.plan(x.shape).activation_bytes(x.shape[2:]) / 3
    assert_close(out, in_pytorch(model, x))


@pytest.mark.parametrize(("name", "side"), [("unet2d", 60), ("unet2d linear", 50), ("cropping", 31), ("assorted", 40)])
def test_no_block_needs_more_than_the_plan_says(exported, name, side):
    plan = Network(exported(name)[0], block=side).plan((1, 1, 203, 250))
    graph = fused_graph(exported(name)[0], (203, 250))
    regions = cut(whole(plan.output_shape[2:]), (side, side))
    largest = max(4 * ArenaLayout(graph, graph.boxes(region)).arena_values for region in regions)
    assert largest <= 1.125 * plan.activation_bytes((side, side))


def test_halo_share_counts_each_layers_own_box(exported):
    plan = Network(exported("dncnn")[0]).plan((1, 1, 40, 1000))
    terms, halos = np.array([32, 1024, 1024, 1024, 32]), np.array([4, 3, 2, 1, 0])
    done = terms @ ((40 + 2 * halos) * (1000 + 49 * 2 * halos))
    assert plan.halo_share((20, 20)) == pytest.approx(1 - terms.sum() * 40 * 1000 / done)
    assert plan.halo_share((40, 1000)) == 0
