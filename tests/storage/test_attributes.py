"""An attribute of a result is right, or absent."""

import json

import h5py
import numpy as np
import pytest
from support.jobs import noise, succeed, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PLOT = "/entry/plot/counts"


def filters(count, *taps, stride=1, padding="valid"):
    np.save("w.npy", noise(count, 1, *taps))
    return "--filters", "w.npy", "--stride", stride, "--padding", padding


def attributes_after(*words, source="in.h5", name="/data"):
    """Of each object in the result, by its path."""
    succeed("run", source, f"out.h5:{name}", "--overwrite", *words)
    with h5py.File("out.h5") as file:
        paths = ["/"]
        file.visit(lambda path: paths.append(f"/{path}"))
        return {path: {key: np.asarray(value).tolist() for key, value in file[path].attrs.items()} for path in paths}


def axistags(keys, resolutions):
    flags = {"c": 1, "t": 8}
    tags = [
        {"key": key, "typeFlags": flags.get(key, 2), "resolution": size, "description": ""}
        for key, size in zip(keys, resolutions, strict=True)
    ]
    return json.dumps({"axes": tags})


def test_on_another_grid_only_what_is_known_to_hold_stays():
    unknown = {"offset": [0, 40, 40], "resolution": [4, 4, 4], "DX": 3000.0, "GeoTransform": [0, 1, 0, 0, 0, -1]}
    with h5py.File("in.h5", "w") as file:
        for node in (file.create_dataset("a/x", data=noise(6, 9, 10)), file["a"], file):
            node.attrs.update({**unknown, "description": "cells"})
    for words, kept in (
        (("--kernel", "box:3"), unknown),
        (("--kernel", "box:3", "--padding", "valid"), {}),
        (filters(2, 3, 3, stride=2, padding="same"), {}),
        (filters(2, 3, 3, padding="same"), {"GeoTransform": unknown["GeoTransform"]}),
    ):
        found = attributes_after(*words, name="/b/y")
        assert found["/b/y"] == found["/b"] == found["/"] == {**kept, "description": "cells"}


def test_spacings_and_axistags_follow_a_stride_and_a_new_axis():
    write("in.h5", noise(8, 9, 10), attrs={"element_size_um": [2, 0.5, 0.5], "axistags": axistags("zyx", [2, 1, 1])})
    found = attributes_after(*filters(2, 3, 3, 3, stride="1,2,3"), "--axes", "zyx")["/data"]
    assert found == {"element_size_um": [2, 1, 1.5], "axistags": axistags("czyx", [0, 2, 2, 3])}
    # The last three axes are no longer z, y and x.
    found = attributes_after(*filters(2, 3, 3), "--axes", "nyx")["/data"]
    assert found == {"axistags": axistags("zcyx", [2, 0, 1, 1])}


@pytest.mark.parametrize(
    ("shape", "stride", "rate"), [((99,), 4, 250), ((1, 99), 4, 250), ((7, 99), 1, 1000), ((7, 99), 4, None)]
)
def test_a_sampling_rate_is_updated_where_its_axis_is_certain(shape, stride, rate):
    write("in.h5", noise(*shape), attrs={"sampling_rate": 1000})
    assert attributes_after(*filters(2, 5, stride=stride))["/data"].get("sampling_rate") == rate


def test_attributes_that_only_look_familiar_are_dropped():
    write("in.h5", noise(9, 9), attrs={"element_size_um": "small", "sampling_rate": "1 kHz", "GeoTransform": [1]})
    assert attributes_after(*filters(2, 3, 3, stride=2))["/data"] == {}


def test_attributes_that_new_values_make_false():
    stale = {"max": 9, "data_min": 0, "flag_values": [0, 1], "md5": "0f", "tracking_id": "a", "bit_depth": 12}
    of_units, lasting = {"units": "V", "gain": 2.5, "offset": 100}, {"geospatial_lat_min": 3, "exposure": 0.1}
    with h5py.File("in.h5", "w") as file:
        for node in (file.create_dataset("a/x", data=noise(9, 10)), file["a"], file):
            node.attrs.update(stale | of_units | lasting)
    for kernel, expected in (("box:3", lasting | of_units), ("laplace", lasting)):
        found = attributes_after("--kernel", kernel, name="/a/x")
        assert found["/a/x"] == found["/a"] == found["/"] == expected


@pytest.fixture
def scan():
    with h5py.File("in.h5", "w") as file:
        file["/entry/detector/data"] = noise(5, 9, 10)
        file["/entry/detector/data"].attrs["target"] = "/entry/detector/data"
        file["/entry/detector"].attrs["NX_class"] = "NXdetector"
        file[PLOT] = h5py.SoftLink("/entry/detector/data")
        plot = file["/entry/plot"]
        plot["angle"], plot["time"], plot["y"] = np.arange(5.0), np.arange(5) * 60, np.arange(9.0) * 2
        plot["edges"], plot["dark"] = np.arange(11.0), noise(5, 9, 10)
        plot["y"].attrs["units"] = "mm"
        plot.attrs.update(NX_class="NXdata", signal="counts", auxiliary_signals=["dark"], axes=["angle", "y", "edges"])
        plot.attrs.update(angle_indices=0, time_indices=0, y_indices=1, lost_indices=2)
        file["/entry"].attrs.update(NX_class="NXentry", default="plot")
        file.attrs.update(default="entry", file_name="in.h5")


@pytest.mark.parametrize("name", [PLOT, "/scan/smooth/mean"])
def test_nexus_leads_from_the_root_to_the_result(scan, name):
    _, entry, plot, signal = name.split("/")
    found = attributes_after("--kernel", "box:3", source=f"in.h5:{PLOT}", name=name)
    assert (found["/"], found[name]) == ({"default": entry}, {})
    assert found[f"/{entry}"] == {"NX_class": "NXentry", "default": plot}
    indices = {"angle_indices": 0, "time_indices": 0, "y_indices": 1, "edges_indices": 2}
    axes = ["angle", "y", "edges"]
    assert found[f"/{entry}/{plot}"] == {"NX_class": "NXdata", "signal": signal, "axes": axes, **indices}


def test_nexus_axes_follow_the_grid(scan):
    found = attributes_after(*filters(2, 3, 3, stride=2), source=f"in.h5:{PLOT}", name=PLOT)
    assert found["/entry/plot"]["axes"] == ["angle", ".", "y", "edges"]
    assert (found["/entry/plot"]["y_indices"], found["/entry/plot/y"]) == (2, {"units": "mm"})
    with h5py.File("out.h5") as file:
        assert list(file["/entry/plot/y"]) == [2, 6, 10, 14]
        assert list(file["/entry/plot/edges"]) == [0.5, 2.5, 4.5, 6.5, 8.5]


def test_nexus_points_nowhere_if_the_result_is_no_plot(scan):
    found = attributes_after("--kernel", "box:3", "--copy", "/entry/plot/y", source=f"in.h5:{PLOT}")
    assert (found["/"], found["/entry"]) == ({}, {"NX_class": "NXentry"})
    assert found["/entry/plot"] == {"NX_class": "NXdata"}
    found = attributes_after("--kernel", "box:3", "--copy", "/entry/plot/y", source="in.h5:/entry/detector/data")
    assert "signal" not in found["/entry/plot"]


def test_nexus_axes_that_are_named_on_the_field(scan):
    with h5py.File("in.h5", "r+") as file:
        file["/entry/plot"].attrs.clear()
        file["/entry/plot"].attrs["NX_class"] = "NXdata"
        file["/entry/plot/dark"].attrs.update(signal=1, axes=np.bytes_("angle:y:lost"))
    found = attributes_after("--kernel", "box:3", source="in.h5:/entry/plot/dark", name=PLOT)
    assert (found["/entry/plot"]["axes"], found[PLOT]) == (["angle", "y", "."], {"signal": 1})


@pytest.mark.parametrize("shape", [(10, 80), (40, 40), (80, 10), (50,)])
def test_long_titles_of_a_view_stay_clear(shape, monkeypatch):
    figures = pytest.importorskip("matplotlib.figure")
    drawn, save = [], figures.Figure.savefig
    monkeypatch.setattr(
        figures.Figure, "savefig", lambda *given, **more: drawn.append(given[0]) or save(*given, **more)
    )
    source, target = f"{'W' * 70}.h5", f"{'M' * 200}.h5:/{'m' * 99}"
    write(source, noise(*shape) * 1e-9)
    succeed("run", source, target, "--kernel", "box:3", "--axes", "yx"[-len(shape) :])
    succeed("view", target, "-o", "view.png")
    (figure,) = drawn
    figure.draw_without_rendering()
    for panel in figure.axes[:2]:
        title = panel.title.get_window_extent()
        assert all(figure.bbox.contains(*corner) for corner in title.corners())
        assert not any(title.overlaps(other.get_tightbbox()) for other in figure.axes if other is not panel)
