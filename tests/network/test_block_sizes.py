"""The blocks that a run chooses under a memory limit, against those that a user could give."""

import itertools
import re

import h5py
import pytest
from support.onnx_models import ModelWriter, noise

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def strided_unet(widths=(16, 32, 64, 128)):
    """With the strides and residual units of MONAI's, which give it a halo of several cells."""
    model, skips = ModelWriter(1, [None] * 3), ["x"]

    def convolved(x, channels, filters, stride=1):
        return model.Conv(x, noise((filters, channels, 3, 3, 3)), pads=[1] * 6, strides=[stride] * 3)

    for channels, filters in itertools.pairwise((1, *widths)):
        skips.append(convolved(convolved(skips[-1], channels, filters, 2), filters, filters))
    y = skips.pop()
    for channels, filters in itertools.pairwise((*widths[::-1], 1)):
        y = model.ConvTranspose(y, noise((channels, filters, 2, 2, 2)), strides=[2] * 3)
        y = convolved(model.Add(y, skips.pop()), filters, filters)
    return hpcwino.Network(model.content())


def planned(network, shape, **options):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", shape, "u1")
    return hpcwino.run("in.h5", "out.h5", network, dry_run=True, **options)


def work(report):
    return 1 / (1 - report["work"]["halo_share"])


@pytest.mark.parametrize(
    ("shape", "blocks"), [((2000, 2000, 2000), [16, 64, (128, 128, 144)]), ((100, 300, 3000), [(100, 160, 160)])]
)
def test_chosen_block_is_nearly_as_good_as_any_that_fits(shape, blocks):
    network = strided_unet()
    for block in blocks:
        with pytest.raises(ValueError, match="or more") as refusal:
            planned(network, shape, block=block, memory="1M")
        limit = re.search(r"--memory (\w+) or more", str(refusal.value))[1]
        given = planned(network, shape, block=block, memory=limit)
        assert work(planned(network, shape, memory=limit)) <= 1.1 * work(given)


def test_more_threads_keep_the_grid_where_it_fits_and_else_get_a_smaller_one():
    network, shape = strided_unet((16, 32)), (1000, 1000, 1000)
    grids = [planned(network, shape, memory="400M", threads=count)["blocks"]["extents"] for count in (1, 12, 192)]
    assert grids[0] == grids[1] > grids[2]


def test_wasteful_blocks_grow_into_the_memory_that_the_rank_has(monkeypatch):
    works = []
    for memory in 2**31, 2**34:
        monkeypatch.setattr("hpcwino.driver.cluster.resources.default_memory", lambda ranks, size=memory: size)
        works.append(work(planned(strided_unet(), (2000, 2000, 2000))))
    assert works[1] < 0.85 * works[0]


def test_dry_run_names_a_grid_of_patches_that_is_far_cheaper(capsys):
    network, shape = strided_unet((8, 16, 32, 64, 128)), (2000, 2000, 2000)
    exact = planned(network, shape, block=96)
    assert "not be exact: --block 96,96,96 --halo 16,16,16" in capsys.readouterr().out
    assert work(planned(network, shape, block=96, halo=16)) < work(exact) / 2
    assert "cheaper" not in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"--halo 16,16,16, or --patch.*--memory \w+ or more"):
        planned(network, shape, memory="20M")
