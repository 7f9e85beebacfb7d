"""Which axes are space, where --axes does not say."""

import json

import h5py
import numpy as np
import pytest
from scipy import ndimage
from support.jobs import noise, read, refusal, succeed, write

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")
GAUSSIAN, LINE, CUBE = hpcwino.Kernel("gaussian:1"), hpcwino.Kernel(np.ones(3)), hpcwino.Kernel(np.ones((3, 3, 3)))
GREY, COLOUR = hpcwino.Conv(noise(2, 1, 3, 3)), hpcwino.Conv(noise(2, 3, 3, 3))


def write_labelled(shape, kind, names):
    write("in.h5", noise(*shape))
    with h5py.File("in.h5", "r+") as file:
        if kind == "tags":
            file["x"].attrs["axistags"] = json.dumps({"axes": [{"key": key, "typeFlags": 2} for key in names]})
        for axis, name in enumerate(names.split() if kind in ("labels", "scales") else ()):
            if kind == "labels":
                file["x"].dims[axis].label = name
            else:
                file.create_dataset(f"grid/{name}", data=np.arange(shape[axis])).make_scale(name)
                file["x"].dims[axis].attach_scale(file[f"grid/{name}"])


def test_a_volume_from_ilastik_is_smoothed_along_y_and_x():
    write_labelled((1, 1, 20, 30, 1), "tags", "tzyxc")
    succeed("run", "in.h5", "out.h5", "--kernel", "gaussian:2")
    expected = ndimage.gaussian_filter(read("in.h5", "x"), (0, 0, 2, 2, 0))
    np.testing.assert_allclose(read("out.h5"), expected, atol=1e-5)
    succeed("verify", "out.h5")


@pytest.mark.parametrize(
    ("shape", "kind", "names", "operation", "expected"),
    [
        ((1, 6, 7, 8, 1), "tags", "tzyxc", CUBE, "nzyxn"),
        ((6, 7, 3), "tags", "xyc", COLOUR, "xyc"),
        ((5, 6, 7, 1), "tags", "zyxc", GREY, "nyxc"),
        ((2, 5, 6, 7), "tags", "tzyx", GREY, "nnyx"),
        ((5, 6, 7), "tags", "yx", GAUSSIAN, "nyx"),
        ((6, 7, 12), "scales", "lat lon month", GAUSSIAN, "yxn"),
        ((5, 6, 7), "scales", "time lon lat", GAUSSIAN, "nyx"),
        ((5, 6, 4), "scales", "time lat lon", GAUSSIAN, "nyx"),
        ((5, 6, 7), "scales", "time lat lon", CUBE, "zyx"),
        ((6, 7), "labels", "x time", LINE, "nx"),
        ((5, 6, 7, 3), "labels", "frame y x channel", COLOUR, "nyxc"),
        ((3, 3, 6, 7), "labels", "channel time row column", COLOUR, "cnyx"),
        ((5, 6, 7), "labels", "channel y x", GREY, "nyx"),
        ((1, 1, 6, 7), None, "", GAUSSIAN, "nnyx"),
        ((1, 7), None, "", GAUSSIAN, "yx"),
        ((5, 3, 1, 7), None, "", COLOUR, "ncyx"),
    ],
)
def test_the_axes_that_are_chosen(shape, kind, names, operation, expected):
    write_labelled(shape, kind, names)
    assert hpcwino.run("in.h5:/x", "out.h5", operation, dry_run=True)["source"]["axes"] == expected


@pytest.mark.parametrize(
    ("shape", "advice"),
    [((1, 1, 20, 30, 1), "nnyxn"), ((20, 30, 1), "yxn"), ((20, 1, 30), "ynx"), ((5, 20, 30, 2), "nyxn")],
)
def test_a_doubtful_guess_is_not_made(shape, advice):
    write("in.h5", noise(*shape))
    assert f"Pass --axes {advice}," in refusal("run", "in.h5", "out.h5", "--kernel", "gaussian:2")
    succeed("run", "in.h5", "out.h5", "--kernel", "gaussian:2", "--axes", advice)


def test_labelled_channels_are_not_taken_for_space():
    write_labelled((5, 6, 7, 8), "tags", "tyxc")
    with pytest.raises(ValueError, match="axis 3 as channels"):
        hpcwino.run("in.h5", "out.h5", CUBE)
