"""NetCDF files as netCDF4 writes them, and the programs that read them."""

import os
import shutil
import subprocess

import netCDF4
import numpy as np
import pytest


def tool(*words):
    """The output of a program that must succeed. Only CI insists that it is installed."""
    if not shutil.which(words[0]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{words[0]} is not installed")
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def add(group, name, dimensions, values, fill=None, **attributes):
    """A variable, with as many records as there are values."""
    values = np.asanyarray(values)
    variable = group.createVariable(name, values.dtype, dimensions.split(), fill_value=fill)
    variable.setncatts(attributes)
    variable[tuple(map(slice, values.shape)) or ...] = values
    return variable


def add_axis(group, name, values, *, unlimited=False, **attributes):
    group.createDimension(name, None if unlimited else len(values))
    return add(group, name, name, values, **attributes)


def write_ocean(path, first_day=0, format="NETCDF4"):
    """Five days of temperatures with cell bounds, around a piece of land. Returns them."""
    sst = np.ma.array(280 + np.random.default_rng(first_day).normal(size=(5, 12, 16)), dtype="f4")
    sst[:, 3:6, 4:9] = np.ma.masked
    days, edges = first_day + np.arange(5.0), np.linspace(-75, 75, 13) + np.arange(13) % 2 * 4
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts({"title": "sea", "Conventions": "CF-1.8", "geospatial_lon_resolution": 22.5})
        file.createDimension("side", 2)
        add_axis(file, "time", days, unlimited=True, units="days since 2000-01-01", bounds="time_bounds")
        add_axis(file, "lat", (edges[:-1] + edges[1:]) / 2, units="degrees_north", bounds="lat_bounds")
        add_axis(file, "lon", np.arange(16) * 22.5, units="degrees_east", bounds="lon_bounds")
        add(file, "time_bounds", "time side", days[:, None] + [-0.5, 0.5])
        add(file, "lat_bounds", "lat side", np.stack([edges[:-1], edges[1:]], 1))
        add(file, "lon_bounds", "lon side", (np.arange(16)[:, None] + [-0.5, 0.5]) * 22.5)
        add(file, "sst", "time lat lon", sst, fill=-999, units="K", long_name="temperature")
    return sst


def attributes_of(node):
    return {name: node.getncattr(name) for name in node.ncattrs()}
