"""Virtual datasets and external raw files. Where every value is stored, HDF5's own reading is the reference."""

import math
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import finish, launch, noise, read, refusal, start, succeed, write
from support.sources import ENDLESS, IDENTITY, few_descriptors, hyperslabs, values_of, write_mapped, write_virtual

from hpcwino.planning.boxes import shape_of, slices
from hpcwino.storage.address import parse_address
from hpcwino.storage.changes import SourceChanged
from hpcwino.storage.formats import describe_source

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FRAME = (5, 7)


def frames(count):
    return 1 + noise(count, *FRAME) ** 2


def write_series(values):
    for index, frame in enumerate(values):
        write(f"part{index}.h5", frame)
    shape = (len(values), *FRAME)
    space = hyperslabs(shape, ((0, 0, 0), (ENDLESS, 1, 1), (1, 1, 1), (1, *FRAME)))
    write_mapped("in.h5", shape, [(space, "part%b.h5", h5py.h5s.create_simple(FRAME))])


def write_nested(values):
    for index, frame in enumerate(values):
        write(f"part{index}.h5", frame)
    half = len(values) // 2
    for name, first in (("a.h5", 0), ("b.h5", half)):
        write_virtual(name, (half, *FRAME), [(at, (f"part{first + at}.h5", FRAME)) for at in range(half)])
    halves = [(np.s_[:half], ("a.h5", (half, *FRAME))), (np.s_[half:], ("b.h5", (half, *FRAME)))]
    write_virtual("in.h5", values.shape, halves)


def write_growing(values):
    """Each file has every so many frames, and may get more."""
    count, mappings = len(values) // 2, []
    for index in range(count):
        write(f"part{index}.h5", values[index::count], maxshape=(None, *FRAME))
        target = hyperslabs((1, *FRAME), ((index, 0, 0), (ENDLESS, 1, 1), (count, 1, 1), (1, *FRAME)))
        source = hyperslabs((1, *FRAME), ((0, 0, 0), (1, 1, 1), (1, 1, 1), (ENDLESS, *FRAME)))
        mappings.append((target, f"part{index}.h5", source))
    write_mapped("in.h5", (1, *FRAME), mappings)


@pytest.mark.parametrize("make", [write_series, write_nested, write_growing])
def test_more_files_than_descriptors(make):
    make(values := frames(160))
    with few_descriptors():
        succeed("run", "in.h5", *IDENTITY)
        succeed("verify", "out.h5")
    np.testing.assert_array_equal(read("out.h5"), values)


def random_selection(rng, shape, counts):
    """So many places along each axis: in steps, in blocks, or scattered."""
    along = []
    for length, count in zip(shape, counts, strict=True):
        block = rng.choice([size for size in range(1, count + 1) if count % size == 0])
        blocks = count // block
        stride = rng.integers(block, (length - block) // (blocks - 1) + 1) if blocks > 1 else block
        along.append((rng.integers(length - (blocks - 1) * stride - block + 1), blocks, stride, block))
    if rng.random() < 0.7:
        return hyperslabs(shape, tuple(zip(*along, strict=True)))
    axis = rng.integers(len(shape))
    scattered = rng.choice(shape[axis], counts[axis], replace=False)
    slabs = ([*along[:axis], (at, 1, 1, 1), *along[axis + 1 :]] for at in scattered)
    return hyperslabs(shape, *(tuple(zip(*slab, strict=True)) for slab in slabs))


def write_random(rng, name, shape, depth):
    if depth == 0:
        chunks = tuple(rng.integers(1, np.add(shape, 1))) if rng.random() < 0.5 else None
        values = rng.integers(1, 1000, shape).astype(rng.choice(["f4", ">i2", "f8"]))
        write(name, values, chunks=chunks, compression=chunks and "gzip")
        return
    mappings = []
    for index in range(rng.integers(1, 4)):
        counts = [int(rng.integers(1, length + 1)) for length in shape]
        size = math.prod(counts)
        forms = [counts, counts, [1, *counts], counts[::-1], [size], [size // counts[-1], counts[-1]]]
        theirs = forms[rng.integers(len(forms))]
        source_shape = tuple(int(count + rng.integers(2) * rng.integers(count + 2)) for count in theirs)
        write_random(rng, f"{index}{name}", source_shape, rng.integers(depth))
        target, source = random_selection(rng, shape, counts), random_selection(rng, source_shape, theirs)
        mappings.append((target, f"{index}{name}", source))
    write_mapped(name, shape, mappings, fill=np.nan)


def by_definition(path):
    """Later mappings replace earlier ones, value by value in storage order."""
    with h5py.File(path) as file:
        if not file["x"].is_virtual:
            return file["x"][...]
        values = np.full(file["x"].shape, np.nan)
        for target, name, _, source in file["x"].virtual_sources():
            theirs = by_definition(name)
            values[selected(target, values.shape)] = theirs[selected(source, theirs.shape)]
        return values


def selected(space, shape):
    mask = np.zeros(shape, bool)
    for first, last in space.get_select_hyper_blocklist():
        mask[tuple(map(slice, first, last + 1))] = True
    return mask


@pytest.mark.parametrize("seed", range(40))
def test_any_box_of_any_mappings(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 10, rng.integers(1, 4)).tolist())
    write_random(rng, "in.h5", shape, depth=2)
    expected, source = by_definition("in.h5"), describe_source(parse_address("in.h5"))
    values, masked = values_of("in.h5")
    np.testing.assert_array_equal(values, expected)
    assert masked == np.isnan(expected).sum()
    with source.open() as reader:
        for order in "CFCF":
            box = tuple(range(*sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in shape)
            reader.read(box, out := np.full(shape_of(box), -1, "f4", order))
            np.testing.assert_array_equal(out, expected[slices(box)])


def test_selections_that_are_no_grid():
    write("a.h5", noise(3, 8))
    corner = hyperslabs((6, 6), ((0, 0), (2, 6)), ((2, 0), (4, 3)))
    write_mapped("in.h5", (6, 6), [(corner, "a.h5", hyperslabs((3, 8)))], fill=np.nan)
    np.testing.assert_array_equal(values_of("in.h5")[0], read("in.h5", "x"))


def test_a_line_of_scalars():
    for index in range(3):
        write(f"{index}.h5", index + 0.5)
    write_virtual("in.h5", (3,), [(index, (f"{index}.h5", ())) for index in range(3)])
    succeed("run", "in.h5", *IDENTITY, "--axes", "x")
    np.testing.assert_array_equal(read("out.h5"), [0.5, 1.5, 2.5])
    np.testing.assert_array_equal(values_of("in.h5")[0], [0.5, 1.5, 2.5])


def test_a_scan_folded_from_frames_on_ranks():
    write("a.h5", frames(12), chunks=(2, *FRAME), compression="gzip")
    write_virtual("in.h5", (3, 4, *FRAME), [(..., ("a.h5", (12, *FRAME)))])
    launch(2, "run", "in.h5", *IDENTITY)
    np.testing.assert_array_equal(read("out.h5"), read("in.h5", "x"))


@pytest.mark.parametrize("part", [..., np.s_[:6]])
@pytest.mark.parametrize("shape", [(4, *FRAME), (6, 4, 7), (6, 30), (0, *FRAME)])
def test_a_source_shorter_than_its_mapping_is_refused(shape, part):
    write("a.h5", np.ones(shape))
    source = h5py.VirtualSource("a.h5", "x", (6 if part is ... else 8, *FRAME))
    write_virtual("in.h5", (6, *FRAME), [(..., source if part is ... else source[part])], fillvalue=np.nan)
    assert str(shape) in refusal("run", "in.h5", *IDENTITY, "--nodata", "none")
    write("in.h5", frames(1), "y")
    assert str(shape) in refusal("run", "in.h5:/y", *IDENTITY, "--copy", "/x")


def test_verify_refuses_a_source_that_has_shrunk():
    write("a.h5", frames(6), maxshape=(None, *FRAME))
    write_virtual("in.h5", (6, *FRAME), [(..., ("a.h5", (6, *FRAME)))])
    succeed("run", "in.h5", *IDENTITY)
    with h5py.File("a.h5", "r+") as file:
        file["x"].resize(4, 0)
    assert "a.h5" in refusal("verify", "out.h5")


def test_a_series_with_a_number_missing_is_refused():
    write_series(frames(5))
    os.remove("part2.h5")
    assert "lacks its source part2.h5" in refusal("run", "in.h5", *IDENTITY)


def test_a_copy_that_hdf5_would_fill_in_is_refused():
    write_nested(frames(100))
    write("in.h5", frames(1), "y")
    with few_descriptors():
        assert "ulimit -n" in refusal("run", "in.h5:/y", *IDENTITY, "--copy", "/x")


def test_a_dataset_that_is_its_own_source_is_refused():
    write_virtual("in.h5", FRAME, [(..., (".", FRAME))])
    assert "its own source" in refusal("run", "in.h5", *IDENTITY)


def test_too_many_parts_are_refused():
    write("a.h5", None, shape=(10**9,), dtype="f4", fillvalue=0)
    write_virtual("in.h5", (10**8, 10), [(..., ("a.h5", (10**9,)))])
    assert "the limit" in refusal("run", "in.h5", *IDENTITY)


def test_each_source_is_unpacked_by_its_own_attributes():
    stored = np.full((1, *FRAME), 100, "i2")
    stored[0, 0, :2] = -1, -2
    first = {"scale_factor": 0.01, "add_offset": 280, "_FillValue": -1}
    write("a.h5", stored, attrs=first)
    write("b.h5", stored, attrs={"scale_factor": 0.01, "add_offset": 270, "_FillValue": -2})
    write("c.h5", stored)
    for name, attrs, sources in [("in", first, "ab"), ("bare", {}, "ab"), ("top", first, "cc"), ("mixed", first, "ac")]:
        mappings = [(np.s_[at : at + 1], (f"{source}.h5", stored.shape)) for at, source in enumerate(sources)]
        write_virtual(f"{name}.h5", (2, *FRAME), mappings, "i2", attrs)
    for name in ("in.h5", "bare.h5"):
        np.testing.assert_allclose(values_of(name)[0][:, 0, :3], [[np.nan, 279.98, 281], [269.99, np.nan, 271]])
    np.testing.assert_allclose(values_of("top.h5")[0][:, 0, :3], [[np.nan, 279.98, 281]] * 2)
    assert "but not c.h5:x" in refusal("run", "mixed.h5", *IDENTITY)


def test_a_source_that_changes_before_it_is_closed_is_noticed():
    write_series(frames(40))
    source = describe_source(parse_address("in.h5"))
    with source.open() as reader:
        reader.read((range(1), *map(range, FRAME)), np.empty((1, *FRAME)))
        shutil.copy2("part0.h5", "copy.h5")
        shutil.copy2("copy.h5", "part0.h5")
        with pytest.raises(SourceChanged, match="part0"):
            reader.read(tuple(map(range, source.shape)), np.empty(source.shape))


def read_by_hdf5(path, **variables):
    """In a process of its own, since HDF5 reads its variables when it starts."""
    script = f"import h5py; print(h5py.File({path!r})['x'][0, 0])"
    outcome = finish(start(0, program=("-c", script), **variables))
    return float(outcome.out) if outcome.status == 0 else 0


@pytest.mark.parametrize("prefix", ["${ORIGIN}/a", "${ORIGIN}/a:${ORIGIN}/b", "nowhere:beam/b:beam/a"])
def test_virtual_sources_are_found_where_hdf5_finds_them(prefix):
    for number, folder in enumerate(["beam/a", "beam/b"], 1):
        os.makedirs(folder)
        write(f"{folder}/part.h5", np.full(FRAME, number))
    write_virtual("beam/in.h5", FRAME, [(..., ("part.h5", FRAME))])
    expected = read_by_hdf5("beam/in.h5", HDF5_VDS_PREFIX=prefix)
    outcome = launch(0, "run", "beam/in.h5", *IDENTITY, status=0 if expected else 2, HDF5_VDS_PREFIX=prefix)
    assert (read("out.h5") == expected).all() if expected else "${ORIGIN} works only" in outcome.err


def write_raw(path):
    values = frames(1)[0]
    Path(path).with_name("one.raw").write_bytes(bytes(10) + values.tobytes()[:100])
    Path(path).with_name("two.raw").write_bytes(values.tobytes()[100:])
    with h5py.File(path, "w") as file:
        file.create_dataset("x", FRAME, "f4", external=[("one.raw", 10, 100), ("two.raw", 0, h5py.h5f.UNLIMITED)])
    return values


@pytest.mark.parametrize("prefix", ["${ORIGIN}", "beam"])
def test_raw_files_are_found_where_hdf5_finds_them(prefix):
    os.mkdir("beam")
    values = write_raw("beam/in.h5")
    assert "HDF5_EXTFILE_PREFIX" in refusal("run", "beam/in.h5", *IDENTITY)
    launch(0, "run", "beam/in.h5", *IDENTITY, HDF5_EXTFILE_PREFIX=prefix)
    np.testing.assert_array_equal(read("out.h5"), values)


@pytest.mark.parametrize("name", ["one.raw", "two.raw"])
def test_a_truncated_raw_file_is_refused(name):
    write_raw("in.h5")
    write_virtual("virtual.h5", FRAME, [(..., ("in.h5", FRAME))])
    os.truncate(name, os.path.getsize(name) - 1)
    for source in ("in.h5", "virtual.h5"):
        assert f"{name} is truncated" in refusal("run", source, *IDENTITY)


@pytest.mark.parametrize("unlockable", ["", "part"])
def test_sources_open_where_flock_fails(unlockable):
    """As on Cray's DVS: for all files, or only for those that others point to."""
    Path("flock.c").write_text(
        """#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        int flock(int descriptor, int operation) {
            char link[64], path[4096] = "";
            sprintf(link, "/proc/self/fd/%d", descriptor);
            if (readlink(link, path, sizeof path - 1) < 0 || !strstr(strrchr(path, '/'), NAME)) return 0;
            errno = 524;
            return -1;
        }"""
    )
    subprocess.run(["cc", "-shared", "-fPIC", f'-DNAME="{unlockable}"', "flock.c", "-o", "flock.so"], check=True)
    write_series(values := frames(3))
    write("parts.h5", values)
    with h5py.File("in.h5", "r+") as file:
        file["linked"] = h5py.ExternalLink("parts.h5", "/x")
    for name in ("x", "linked"):
        launch(2, "run", f"in.h5:/{name}", f"{name}.h5", *IDENTITY[1:], LD_PRELOAD=os.path.abspath("flock.so"))
        np.testing.assert_array_equal(read(f"{name}.h5"), values)
