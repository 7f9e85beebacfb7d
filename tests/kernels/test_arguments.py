"""Masked values are missing, and no change to an operation is ignored."""

import copy
import pickle

import numpy as np
import pytest
from support.jobs import noise

import hpcwino
from hpcwino import Conv, Kernel

FILTERS = noise(4, 2, 3, 3)
CALLS = {
    "conv": Conv(FILTERS),
    "kernel": Kernel("box:3"),
    "log": hpcwino.log,
    "log1p": hpcwino.log1p,
    "tiles": lambda x: hpcwino.accumulate(x, noise(3, 9, 11)),
    "filters": lambda x: hpcwino.accumulate(noise(3, 9, 11), x),
}


def masked(dtype):
    """A masked array, and the same with NaN."""
    values = np.arange(1, 199).reshape(2, 9, 11).astype(dtype)
    is_masked = values % 50 == 0
    floats = values.astype("f8" if values.itemsize == 8 and values.dtype.kind == "f" else "f4")
    return np.ma.array(values, mask=is_masked), np.where(is_masked, np.nan, floats)


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "i8", "u1"])
@pytest.mark.parametrize("call", CALLS)
def test_masked_values_are_nan(call, dtype):
    x, plain = masked(dtype)
    before = x.data.copy()
    for given in (x, list(x), tuple(list(image) for image in x)):
        np.testing.assert_array_equal(CALLS[call](given), CALLS[call](plain), strict=True)
    np.testing.assert_array_equal(x.data, before)


def test_a_masked_value_stays_out_of_the_mean():
    x = np.ma.masked_equal(np.pad([[-999.0]], 3, constant_values=280), -999)
    expected = np.where(x.mask, np.nan, 280)
    np.testing.assert_allclose(Kernel("box:3", missing="renormalize")(x), expected, rtol=1e-14)
    np.testing.assert_array_equal(hpcwino.log([1.0, np.ma.masked]), [0, np.nan])


def test_a_netcdf_variable_keeps_its_mask(tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    x, plain = masked("f4")
    with netcdf.Dataset(tmp_path / "in.nc", "w") as file:
        names = [file.createDimension(name, size).name for name, size in zip("cyx", x.shape, strict=True)]
        variable = file.createVariable("v", "f4", names)
        variable[...] = x
        np.testing.assert_array_equal(Conv(FILTERS)(variable), Conv(FILTERS)(plain))
        np.testing.assert_array_equal(hpcwino.log([variable, variable]), hpcwino.log([plain, plain]))


@pytest.mark.parametrize("make", [Kernel, lambda w: Conv([[w]]), lambda w: Conv(FILTERS, w)])
def test_masked_weights_are_refused(make):
    make(np.ma.masked_equal([1.0, 2, 3, 4], 5))
    with pytest.raises(ValueError, match="masked"):
        make(np.ma.masked_equal([1.0, 2, 3, 4], 2))


@pytest.mark.parametrize("name", ["filters", "bias", "stride", "post", "kernel", "missing"])
def test_an_operation_takes_no_new_argument(name):
    operation = Kernel("box:3") if name in ("kernel", "missing") else Conv(FILTERS)
    with pytest.raises(AttributeError, match="Make a new one"):
        setattr(operation, name, FILTERS)


@pytest.mark.parametrize("copied", [lambda op: op, copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_weights_cannot_be_edited_in_place(copied):
    conv, kernel = copied(Conv(FILTERS, noise(4))), copied(Kernel("box:3"))
    for weights in (conv.filters, conv.bias, kernel.kernel, *conv.recipe().arrays.values()):
        with pytest.raises(ValueError, match="read-only"):
            weights *= 2
        with pytest.raises(ValueError, match="WRITEABLE"):
            weights.flags.writeable = True


@pytest.mark.parametrize("threads", [-1, 0, 1.5, "2", True, 10**6])
def test_a_bad_thread_count_is_refused_at_any_time(threads):
    conv = Conv(FILTERS, threads=2)
    with pytest.raises((ValueError, TypeError), match="threads"):
        conv.threads = threads
    assert conv.threads == 2
