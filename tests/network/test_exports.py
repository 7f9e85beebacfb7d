"""Whole networks, as both of PyTorch's exporters write them."""

import numpy as np
import pytest
from support.onnx_models import assert_close, noise, onnx_runtime, poisoned_call, reference_of
from support.torch_models import UNet, export, in_pytorch

from hpcwino import Network

EXACT = ["dncnn", "espcn", "unet2d", "unet2d linear", "unet3d", "unet3d linear", "cropping", "assorted"]
both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


@both_exporters
@pytest.mark.parametrize("name", EXACT)
def test_network_matches_onnx_runtime_whole_and_in_blocks(exported, name, dynamo):
    path, _, shape = exported(name, dynamo=dynamo, dynamic=True)
    x, network = noise(shape), Network(path)
    expected = onnx_runtime(path, x)
    assert_close(poisoned_call(network, x), expected)
    assert_close(reference_of(network, x), expected)
    assert_close(network.in_blocks([16, 13, 20][: x.ndim - 2])(x), expected)


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [
        *((name, False) for name in [*EXACT, "groupnorm"]),
        ("unet2d linear", True),
        ("cropping", True),
        ("groupnorm", True),
    ],
)
def test_model_of_a_fixed_size_runs_at_another(exported, name, dynamo):
    path, model, shape = exported(name, dynamo=dynamo)
    assert_close(Network(path)(x := noise(shape)), in_pytorch(model, x))


@both_exporters
@pytest.mark.parametrize("name", ["unet2d linear", "assorted"])
def test_model_that_allows_odd_sizes_is_not_padded(exported, name, dynamo):
    path, _, _ = exported(name, dynamo=dynamo, dynamic=True)
    x = noise((1, 1, 51, 37))
    for network in Network(path), Network(path, block=16):
        assert_close(network(x), onnx_runtime(path, x))


@pytest.mark.parametrize("space", [(51, 37), (1, 2), (8, 5)])
@pytest.mark.parametrize(("name", "dynamic"), [("unet2d", True), ("unet2d linear", False)])
def test_other_sizes_are_mirrored_at_the_end_and_cropped(exported, name, dynamic, space):
    path, model, _ = exported(name, dynamic=dynamic)
    x = noise((1, 1, *space))
    padded = np.pad(x, [(0, 0), (0, 0), *((0, -size % 4) for size in space)], "reflect")
    expected = in_pytorch(model, padded)[..., : space[0], : space[1]]
    for network in Network(path), Network(path, block=(17, 12)):
        assert_close(poisoned_call(network, x), expected)


def test_image_below_the_receptive_field_is_refused(exported):
    with pytest.raises(ValueError, match=r"size \(9, 40\) is too small"):
        Network(exported("cropping")[0])(noise((1, 1, 9, 40)))


@pytest.mark.parametrize("name", ["dncnn", "espcn", "unet2d"])
def test_halo_is_as_wide_as_an_input_can_act(exported, name):
    path, model, _ = exported(name)
    x = noise((1, 1, 8, 128))
    plan = Network(path).plan(x.shape)
    scale, reach = plan.output_shape[3] // 128, plan.halo[1]

    def block_with(halo):
        holed = np.full_like(x, np.nan)
        holed[..., 64 - halo : 68 + halo] = x[..., 64 - halo : 68 + halo]
        return in_pytorch(model, holed)[..., 64 * scale : 68 * scale]

    assert np.isfinite(block_with(reach)).all()
    assert np.isnan(block_with(reach - 1)).any()


def test_missing_side_file_is_named(exported, tmp_path):
    path = exported("dncnn", dynamo=True, dynamic=True)[0]
    assert path.with_suffix(".onnx.data").stat().st_size > 0
    (tmp_path / "net.onnx").write_bytes(path.read_bytes())
    with pytest.raises(OSError, match=r"side file.*net\.onnx\.data"):
        Network(tmp_path / "net.onnx")


def test_errors_of_a_deep_wide_network_stay_well_inside_what_verify_allows(tmp_path):
    x = noise((1, 1, 256, 256))
    path = export(UNet(2, (64, 128, 256, 512, 1024)), x.shape, str(tmp_path / "deep.onnx"), dynamo=False)
    expected = onnx_runtime(path, x)
    assert np.abs(Network(path)(x) - expected).max() <= 5e-5 * np.ptp(expected)
