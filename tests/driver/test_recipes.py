"""Eight jobs of the field, each as one command, against the libraries that their users would take."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import xarray as xr
import zarr
from astropy.convolution import convolve_fft
from scipy import ndimage, signal
from support import torch_models
from support.jobs import assert_same_bits, launch, noise, read, succeed, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def close(found, expected, tolerance=1e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


def run(command, load=lambda: [read("out.h5")]):
    """The results of one rank, after three have given the same bits and `verify` has passed them."""
    words = shlex.split(command)
    assert "nothing is written" in succeed("run", *words, "--dry-run", "--ranks", 3).out
    succeed("run", *words)
    alone = load()
    launch(3, "run", *words, "--overwrite")
    for one, other in zip(alone, load(), strict=True):
        assert_same_bits(one, other)
    succeed("verify", words[1])
    return alone


def test_tomography():
    chance = np.random.default_rng(0)
    levels = {"data": (16, 900), "dark": (5, 100), "flat": (7, 2000)}
    scan = {name: chance.poisson(level, (count, 40, 52)).astype("u2") for name, (count, level) in levels.items()}
    for name, frames in scan.items():
        write("scan.h5", frames, name)
    [found] = run(
        """'scan.h5:/data[10:]' out.h5 --with dark=scan.h5:/dark --with flat=scan.h5:/flat --formula
        'd = mean(dark, axis="n"); -log(maximum(gaussian((x - d) / (mean(flat, axis="n") - d), 1.5), 1e-6))'"""
    )
    dark, flat = scan["dark"].mean(0), scan["flat"].mean(0)
    close(found, -np.log(ndimage.gaussian_filter((scan["data"][10:] - dark) / (flat - dark), (0, 1.5, 1.5))))


def test_ocean():
    coords = {
        "time": xr.date_range("2020-01-01", periods=12, freq="MS"),
        "lat": np.arange(30.0),
        "lon": np.arange(48.0),
    }
    sst = xr.DataArray(noise(12, 30, 48) + 15, coords, name="sst").where(noise(30, 48, seed=1) < 1)
    for month in range(1, 13):
        packing = {"dtype": "i2", "scale_factor": 1e-3 * month, "add_offset": 10.0 + month, "_FillValue": -32768}
        sst[month - 1 : month].to_netcdf(f"sst_{month}.nc", encoding={"sst": packing})
    run(
        "'sst_*.nc:/sst' out.nc:/anomaly --boundary edge,wrap --missing renormalize --formula 'x - gaussian(x, 4)'",
        lambda: [read("out.nc", "anomaly")],
    )
    sst = xr.concat([xr.load_dataarray(f"sst_{month}.nc") for month in range(1, 13)], "time")
    sums, weights = (
        ndimage.gaussian_filter(a.values, 4, mode=("nearest", "wrap"), axes=(1, 2))
        for a in (sst.fillna(0), sst.notnull() * 1.0)
    )
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), sst - sums / weights, atol=1e-4)


def test_sky():
    cube, radii = noise(3, 110, 120) + 5, np.hypot(*np.ogrid[-50:51, -47:54])
    cube[noise(3, 110, 120, seed=1) > 2] = np.nan
    psfs = np.float32([(1 + (radii / width) ** 2) ** -2.5 for width in range(2, 10)])
    write("cube.h5", cube)
    write("psfs.h5", psfs := psfs / psfs.sum((1, 2), keepdims=True))
    [found] = run("cube.h5 out.h5 --axes nyx --with psfs=psfs.h5 --missing interpolate --formula 'convolve(x, psfs)'")
    assert found.shape == (3, 8, 110, 120)
    for plane, psf in zip([0, 1, 2] * 3, range(8), strict=False):
        expected = convolve_fft(
            np.pad(cube[plane], 50, "symmetric"), psfs[psf], fft_pad=False, psf_pad=False, boundary="wrap"
        )
        close(found[plane, psf], expected[50:-50, 50:-50])


def test_image_features():
    write("em.h5", volume := np.random.default_rng(0).integers(0, 256, (12, 40, 50), "u1"))
    [found] = run(
        """em.h5 out.h5 --axes zyx --formula 's = (1, 3, 3); stack(gaussian(x, s),
        sqrt(gaussian(x, s, order=(0, 1, 0))**2 + gaussian(x, s, order=(0, 0, 1))**2))'"""
    )
    smooth, *slopes = (ndimage.gaussian_filter(volume * 1.0, (1, 3, 3), order) for order in (0, (0, 1, 0), (0, 0, 1)))
    close(found, np.stack([smooth, np.hypot(*slopes)]), 1e-6)


def test_turbulence():
    u, v = noise(2, 36, 40, 42)
    write("dns.h5", u, "u")
    write("dns.h5", v, "v")
    found = run(
        """dns.h5:/u out.h5:/les --axes zyx --with v=dns.h5:/v --boundary wrap --formula
        'u = gaussian(x, 4, stride=4); {"u": u,
        "stress": gaussian(x * v, 4, stride=4) - u * gaussian(v, 4, stride=4)}'""",
        lambda: [read("out.h5", "les/u"), read("out.h5", "les/stress")],
    )
    u, v, uv = (ndimage.gaussian_filter(np.float64(a), 4, mode="wrap")[::4, ::4, ::4] for a in (u, v, u * v))
    close(found[0], u)
    close(found[1], uv - u * v)


def test_signals():
    times = np.arange(-1000, 1001)
    wavelets = np.array([np.exp(6j * times / width - (times / width) ** 2 / 2) for width in (30, 90, 250)], "c8")
    write("das.h5", traces := noise(5, 6000))
    write("w.h5", wavelets.real, "re")
    write("w.h5", wavelets.imag, "im")
    [found] = run(
        """das.h5 out.h5 --axes nx --with re=w.h5:/re --with im=w.h5:/im
        --formula '10 * log10(convolve(x, re)**2 + convolve(x, im)**2)'"""
    )
    padded = np.pad(np.float64(traces), [(0, 0), (1000, 1000)], "symmetric")
    expected = signal.fftconvolve(padded[:, None], np.complex128(wavelets)[None], "full", axes=2)[..., 2000:-2000]
    close(10 ** (found / 20), np.abs(expected))


def sliding_window(model, volume, patch):
    """As MONAI's, with an overlap of a quarter and Gaussian weights."""
    line = np.exp(-((np.arange(patch) - (patch - 1) / 2) ** 2) / (2 * (patch / 8) ** 2))
    weights, sums = np.maximum(np.einsum("i,j,k", line, line, line), 1e-3), np.zeros((3, *volume.shape))
    step = int(0.75 * patch)
    starts = [[min(at, size - patch) for at in range(0, size - patch + step, step)] for size in volume.shape]
    for corner in np.stack(np.meshgrid(*starts), -1).reshape(-1, 3):
        place = tuple(slice(at, at + patch) for at in corner)
        sums[:, *place] += weights * model(torch.from_numpy(volume[place])[None, None])[0].detach().numpy()
    return sums


def test_segmentation():
    Path("slices").mkdir()
    volume = np.uint16(1000 + 100 * noise(20, 28, 36))
    for number, plane in enumerate(volume):
        tifffile.imwrite(f"slices/{number}.tif", plane)
    model = torch_models.trained(torch_models.UNet(3, (4, 8), norm=torch.nn.InstanceNorm3d, classes=3))
    torch_models.export(model, (1, 1, 16, 16, 16), Path("unet.onnx"), dynamo=False)
    [found] = run(
        """'slices/*.tif' labels.zarr --with net=unet.onnx --patch 16 --out-dtype uint8
        --formula 'argmax(net((x - mean(x)) / std(x)))'""",
        lambda: [zarr.open_array("labels.zarr/data")[...]],
    )
    scores = sliding_window(model, np.float32((volume - volume.mean()) / volume.std()), 16)
    assert found.dtype == np.uint8 and found.shape == volume.shape and len(np.unique(found)) > 1
    chosen = np.take_along_axis(scores, found[None], 0)[0]
    assert (scores.max(0) - chosen <= 1e-4 * np.abs(scores).max(0)).all()


def test_cosmic_rays():
    frames = np.where(noise(3, 40, 56, seed=1) > 2, np.nan, noise(3, 40, 56))
    write("ccd.h5", frames)
    torch_models.export(model := torch_models.dncnn(8, 3), (1, 1, 16, 16), Path("cr.onnx"), dynamo=False)
    [found] = run(
        """ccd.h5 mask.h5 --with net=cr.onnx --out-dtype uint8 --compress gzip
        --formula 'net(where(isnan(x), 0, x)) > 0.5'""",
        lambda: [read("mask.h5")],
    )
    scores = model(torch.from_numpy(np.nan_to_num(frames))[:, None]).detach().numpy()
    assert found.dtype == np.uint8 and 0 < found.mean() < 1
    np.testing.assert_array_equal(found[np.abs(scores - 0.5) > 1e-4], (scores > 0.5)[np.abs(scores - 0.5) > 1e-4])
