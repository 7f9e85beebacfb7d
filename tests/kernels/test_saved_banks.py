import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support.jobs import succeed, write

from hpcwino import Conv
from hpcwino.storage.hdf5.bank import read_bank, write_bank


@pytest.fixture
def saved(tmp_path, rng):
    x = rng.standard_normal((2, 32, 30, 36), np.float32)
    op = Conv(rng.standard_normal((24, 32, 3, 3)), boundary="edge", padding=[(0, 2), 1], post="relu")
    op.save(tmp_path / "bank.h5", like=x.shape)
    return op, x, tmp_path / "bank.h5"


def test_a_bank_keeps_weights_and_options(saved):
    op, x, path = saved
    loaded = Conv.load(path)
    np.testing.assert_array_equal(loaded(x), op(x))
    assert loaded.plan(x.shape).facts()["stored_filters"] is True
    assert (Conv.load(path, post="")(x) < 0).any()


def test_stored_filters_are_really_used(saved):
    op, x, path = saved
    bank = read_bank(path)
    write_bank(path.with_name("doubled.h5"), replace(bank, transformed=2 * bank.transformed))
    np.testing.assert_array_equal(Conv.load(path.with_name("doubled.h5"))(x), 2 * op(x))


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize(("edited", "factor"), [("filters", 2), ("transformed", 1)])
def test_the_original_filters_of_an_edited_bank_decide(saved, edited, factor, has_checksum):
    op, x, path = saved
    with h5py.File(path, "r+") as file:
        file[edited][...] *= 2
        if not has_checksum:
            file.attrs.pop("checksum", None)
    write(path.with_name("in.h5"), x)
    succeed("transform", path, path.with_name("again.h5"), "--like", path.with_name("in.h5"))
    for bank in (path, path.with_name("again.h5")):
        np.testing.assert_array_equal(Conv.load(bank)(x), factor * op(x))
    assert Conv.load(path.with_name("again.h5")).plan(x.shape).facts()["stored_filters"] is True


def test_edited_options_of_a_bank_count(saved):
    op, x, path = saved
    options = {**op.recipe().options, "flip": True}
    with h5py.File(path, "r+") as file:
        file.attrs["options"] = json.dumps(options)
    np.testing.assert_array_equal(Conv.load(path)(x), Conv(op.filters, **options)(x))
    with h5py.File(path, "r+") as file:
        file.attrs["options"] = "flip"
    with pytest.raises(ValueError, match=r"damaged.*options"):
        Conv.load(path)


@pytest.mark.parametrize(
    "options", [{"flip": True}, {"algorithm": "winograd:2"}, {"blocking": (8, 8, 8)}, {"stride": 2}]
)
def test_another_plan_transforms_the_originals_again(saved, options):
    op, x, path = saved
    loaded = Conv.load(path, **options)
    np.testing.assert_array_equal(loaded(x), Conv(op.filters, **{**op.recipe().options, **options})(x))
    assert loaded.plan(x.shape).facts()["stored_filters"] is False


def test_a_damaged_bank_is_refused(saved):
    _, x, path = saved
    with h5py.File(path, "r+") as file:
        file["transformed"] = file.pop("transformed")[:100]
    with pytest.raises(ValueError, match="damaged"):
        Conv.load(path)(x)
