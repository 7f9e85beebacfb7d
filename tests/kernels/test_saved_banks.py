import h5py
import numpy as np
import pytest

from hpcwino import Conv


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
    with h5py.File(path, "r+") as file:
        file["transformed"][...] *= 2
    np.testing.assert_array_equal(Conv.load(path)(x), 2 * op(x))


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
