"""Models that blocks would change."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.onnx_models import ModelWriter, assert_close, by_hand, noise, onnx_runtime, poisoned_call
from support.torch_models import in_pytorch

from hpcwino import Network
from hpcwino.graph.patches import PatchPlan
from hpcwino.planning.boxes import cut
from hpcwino.planning.recent import Recent

OBSTACLES = {
    "InstanceNorm": lambda model: model.InstanceNormalization("x", np.ones(2), np.zeros(2)),
    "pools over the whole image": lambda model: model.Mul("x", model.ReduceMean("x", [-1, -2])),
    "align_corners": lambda model: model.Resize(
        "x", None, [1.0, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners"
    ),
}


def model_with(obstacle):
    OBSTACLES[obstacle](model := ModelWriter(2, [None, None]))
    return model


@pytest.mark.parametrize("sizes", [{}, {"block": 8}, {"halo": 4}])
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_blocks_are_refused_without_both_sizes(obstacle, sizes):
    model = model_with(obstacle)
    with pytest.raises(ValueError, match=f"node '{model.nodes[0].name}'.*{obstacle}.*--block and --halo"):
        Network(model.content()).in_blocks(**sizes)


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_array_goes_through_whole_or_in_the_given_patches(obstacle):
    content, x = model_with(obstacle).content(), noise((2, 2, 30, 43))
    assert_close(Network(content)(x), onnx_runtime(content, x))
    scale = 2 if obstacle == "align_corners" else 1
    expected = by_hand(lambda patch: onnx_runtime(content, patch), x, 12, 3, scale)
    assert_close(poisoned_call(Network(content, block=12 * scale, halo=3), x), expected)


def test_group_norm_unet_runs_on_its_training_patches(exported):
    path, model, shape = exported("groupnorm")
    with pytest.raises(ValueError, match="GroupNorm"):
        Network(path).in_blocks()
    x = noise(shape)
    assert_close(Network(path, block=8, halo=2)(x), by_hand(lambda patch: in_pytorch(model, patch), x, 8, 2))


def test_patch_grows_where_pooling_would_drop_its_last_value():
    model = model_with("InstanceNorm")
    model.Resize(model.MaxPool(model.nodes[0].name, kernel_shape=[2, 2], strides=[2, 2]), None, [1.0, 1, 2, 2])
    x = noise((1, 2, 2, 10))
    first, second = (onnx_runtime(model.content(), patch) for patch in (x[..., :6], x[..., 4:]))
    expected = np.concatenate([first[..., :5], second[..., 1:]], 3)
    assert_close(Network(model.content(), block=5, halo=0)(x), expected)


def test_halo_that_leaves_seams_needs_a_block_and_is_said_not_to_be_exact(exported):
    path, model, shape = exported("dncnn")
    with pytest.raises(ValueError, match=r"seams: this model needs \[5, 5\]"):
        Network(path, halo=4)
    assert_close(Network(path, block=16, halo=5)(x := noise(shape)), in_pytorch(model, x))
    network = Network(path, block=16, halo=2)
    assert_close(network(x), by_hand(lambda patch: in_pytorch(model, patch), x, 16, 2))
    assert "not exact" in str(network.plan(shape))


@pytest.mark.parametrize("side", [64, 65, 98, 482])
def test_border_patches_move_inward_to_keep_the_full_size(side):
    content, x = model_with("InstanceNorm").content(), noise((1, 2, side, 50))
    network = Network(content, block=48, halo=8)
    plan = network.plan(x.shape)
    for region in cut((range(side), range(50)), (48, 48)):
        assert [len(part) for (part,) in plan.needs(region)] == [64, 50]
    assert_close(network(x), by_hand(lambda patch: onnx_runtime(content, patch), x, 48, 8))


def test_patch_survives_a_reader_that_drops_its_graph(monkeypatch):
    content, x = model_with("InstanceNorm").content(), noise((1, 2, 30, 43))
    expected, make = Network(content, block=12, halo=3)(x), PatchPlan._graph_for

    def make_and_drop(plan, region):
        made = make(plan, region)
        for other in range(10):
            plan._graphs.get(other, object)
        return made

    monkeypatch.setattr(PatchPlan, "_graph_for", make_and_drop)
    np.testing.assert_array_equal(Network(content, block=12, halo=3)(x), expected)


def test_threads_that_make_one_value_at_once_share_it():
    recent, both_inside = Recent(2), threading.Barrier(2)

    def make():
        both_inside.wait(30)
        return object()

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(recent.get, ["key"] * 2, [make] * 2)
    assert one is other is recent.get("key", object)
