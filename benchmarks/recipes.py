"""Six whole jobs, each as one command, against a good NumPy, SciPy and OpenCV script, and against a plain copy.

All run on two ranks of one thread, start with their input in the page cache, sync their output, and are timed after
their imports. A job must be three times as fast as its script, or within 1.2 of the copy.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
from scipy import fft
from timing import verdict

from hpcwino.cli import main as hpcwino

RANKS, COPY_BYTES = 2, 2**24
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def save(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def line(sigma, order=0):
    """SciPy's taps, for OpenCV's correlation."""
    x = np.arange(-int(4 * sigma + 0.5), int(4 * sigma + 0.5) + 1)
    taps = np.exp(-0.5 * (x / sigma) ** 2)
    return np.float32(taps / taps.sum() * (x / sigma**2) ** order)


def smooth(image, along_y, along_x, border=cv2.BORDER_REFLECT):
    return cv2.sepFilter2D(image, cv2.CV_32F, along_x, along_y, borderType=border)


class Sink:
    """A script's result. Both ranks write straight into its file."""

    def __init__(self, comm):
        self.comm, self.offsets = comm, None

    def create(self, **shapes):
        if self.comm.rank == 0:
            plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            with h5py.File("script.h5", "w") as file:
                made = {name: file.create_dataset(name, shape, "f4", dcpl=plist) for name, shape in shapes.items()}
                self.offsets = {name: dataset.id.get_offset() for name, dataset in made.items()}
        self.offsets, self.descriptor = self.comm.bcast(self.offsets), os.open("script.h5", os.O_WRONLY)

    def share(self, count):
        return range(count * self.comm.rank // RANKS, count * (self.comm.rank + 1) // RANKS)

    def put(self, place, values, name="data"):
        """`place` counts arrays of this size."""
        os.pwrite(
            self.descriptor, np.ascontiguousarray(values, np.float32), self.offsets[name] + 4 * place * values.size
        )

    def close(self):
        os.fdatasync(self.descriptor)
        os.close(self.descriptor)


class Tomography:
    command = """'scan.h5:/data[10:]' out.h5 --with dark=scan.h5:/dark --with flat=scan.h5:/flat --formula
        'd = mean(dark, axis="n"); -log(maximum(gaussian((x - d) / (mean(flat, axis="n") - d), 1.5), 1e-6))'"""

    def make(self, size):
        levels = {"data": (10 + 16 * size, 900), "dark": (10, 100), "flat": (10, 2000)}
        frames = {name: RANDOM.integers(low, low + 50, (n, 1024, 1024), "u2") for name, (n, low) in levels.items()}
        save("scan.h5", **frames)

    def script(self, sink):
        with h5py.File("scan.h5") as file:
            dark, data = file["dark"][...].mean(0, np.float32), file["data"]
            gain, taps = 1 / (file["flat"][...].mean(0, np.float32) - dark), line(1.5)
            sink.create(data=(len(data) - 10, *dark.shape))
            for index in sink.share(len(data) - 10):
                x = data[index + 10] - dark
                y = smooth(np.multiply(x, gain, out=x), taps, taps)
                sink.put(index, np.negative(np.log(np.maximum(y, 1e-6, out=y), out=y), out=y))


class Ocean:
    command = "'sst_*.nc:/sst' out.h5 --boundary edge,wrap --missing renormalize --formula 'x - gaussian(x, 4)'"

    def make(self, size):
        is_land = smooth(noise(720, 1440), line(12), line(12)) > 0.012
        for month in range(1, 13):
            save(f"sst_{month}.nc", sst=np.where(is_land, -32768, RANDOM.integers(0, 3000, (size, 720, 1440), "i2")))
            with h5py.File(f"sst_{month}.nc", "a") as file:
                file["sst"].attrs.update(scale_factor=0.01, add_offset=float(month), _FillValue=np.int16(-32768))

    def script(self, sink):
        def blurred(a):
            return smooth(cv2.copyMakeBorder(a, 0, 0, 16, 16, cv2.BORDER_WRAP), taps, taps, cv2.BORDER_REPLICATE)[
                :, 16:-16
            ]

        with h5py.File("sst_1.nc") as file:
            days, taps = len(file["sst"]), line(4)
        sink.create(data=(12 * days, 720, 1440))
        for month in sink.share(12):
            with h5py.File(f"sst_{month + 1}.nc") as file, np.errstate(invalid="ignore"):
                scale, offset = (np.float32(file["sst"].attrs[name]) for name in ("scale_factor", "add_offset"))
                for day, packed in enumerate(file["sst"]):
                    is_sea = np.float32(packed != -32768)
                    x = (packed * scale + offset) * is_sea
                    sink.put(month * days + day, (x - blurred(x) / blurred(is_sea)) * (is_sea / is_sea))


class Sky:
    command = "cube.h5 out.h5 --axes nyx --with psfs=psfs.h5 --missing interpolate --formula 'convolve(x, psfs)'"

    def make(self, size):
        cube, radii = noise(2 * size, 1024, 1024) + 10, np.hypot(*np.ogrid[-50:51, -50:51])
        psfs = np.float32([(1 + (radii / width) ** 2) ** -2.5 for width in range(2, 10)])
        save("cube.h5", x=np.where(RANDOM.random(cube.shape) < 0.01, np.nan, cube))
        save("psfs.h5", x=psfs / psfs.sum((1, 2), keepdims=True))

    def script(self, sink):
        with h5py.File("cube.h5") as cube, h5py.File("psfs.h5") as psfs:
            shape = [fft.next_fast_len(1124, real=True)] * 2
            spectra = fft.rfft2(psfs["x"][...], shape)
            sink.create(data=(len(cube["x"]), 8, 1024, 1024))
            for index in sink.share(len(cube["x"])):
                x = np.pad(cube["x"][index], 50, "symmetric")
                both = fft.rfft2(np.float32([np.nan_to_num(x), x == x]), shape)
                for number, spectrum in enumerate(spectra):
                    sums, weights = fft.irfft2(both * spectrum, shape, overwrite_x=True)[:, 100:1124, 100:1124]
                    sink.put(8 * index + number, sums / weights)


class Features:
    command = """em.h5 out.h5 --axes zyx --formula 's = (1, 3, 3); stack(gaussian(x, s),
        sqrt(gaussian(x, s, order=(0, 1, 0))**2 + gaussian(x, s, order=(0, 0, 1))**2))'"""

    def make(self, size):
        save("em.h5", x=RANDOM.integers(0, 256, (8 * size, 1024, 1024), "u1"))

    def script(self, sink):
        with h5py.File("em.h5") as file:
            depth, along_z, taps, slope = len(file["x"]), line(1), line(3), line(3, 1)
            sink.create(data=(2, *file["x"].shape))
            planes, held = np.pad(np.arange(depth), 4, "symmetric"), np.empty((9, 1024**2), np.float32)
            share = sink.share(depth)
            for step in range(share.start, share.stop + 8):
                held[step % 9] = file["x"][planes[step]].ravel()
                if (index := step - 8) in share:
                    plane = (np.roll(along_z, index % 9) @ held).reshape(1024, 1024)
                    sink.put(index, smooth(plane, taps, taps))
                    sink.put(depth + index, cv2.magnitude(smooth(plane, slope, taps), smooth(plane, taps, slope)))


class Turbulence:
    command = """dns.h5:/u out.h5:/ --axes zyx --with v=dns.h5:/v --boundary wrap --formula 'u = gaussian(x, 4,
        stride=4); {"u": u, "stress": gaussian(x * v, 4, stride=4) - u * gaussian(v, 4, stride=4)}'"""

    def make(self, size):
        save("dns.h5", u=noise(40 * size, 384, 384), v=noise(40 * size, 384, 384))

    def script(self, sink):
        def strided(length):
            """Dense matrices that give only every fourth output beat OpenCV's filters, which give all."""
            matrix = np.zeros((length // 4, length), np.float32)
            for row, place in zip(matrix, range(0, length, 4), strict=True):
                np.add.at(row, np.arange(place - 16, place + 17) % length, line(4))
            return matrix

        with h5py.File("dns.h5") as file:
            depth, across = len(file["u"]), strided(384)
            sink.create(u=(depth // 4, 96, 96), stress=(depth // 4, 96, 96))
            planes = ((file["u"][index], file["v"][index]) for index in sink.share(depth))
            own = np.array([[across @ a @ across.T for a in (u, v, u * v)] for u, v in planes])
        coarse = np.concatenate(sink.comm.allgather(own)).reshape(depth, -1)
        rows = sink.share(depth // 4)
        for index, (u, v, uv) in zip(rows, (strided(depth)[rows] @ coarse).reshape(-1, 3, 96, 96), strict=True):
            sink.put(index, u, "u")
            sink.put(index, uv - u * v, "stress")


class Signals:
    command = """das.h5 out.h5 --axes nx --with re=w.h5:/re --with im=w.h5:/im
        --formula '10 * log10(convolve(x, re)**2 + convolve(x, im)**2)'"""

    def make(self, size):
        times = np.arange(-2000, 2001)
        wavelets = np.array([np.exp(6j * times / n - (times / n) ** 2 / 2) for n in np.geomspace(60, 500, 8)], "c8")
        save("das.h5", x=noise(16 * size, 120_000))
        save("w.h5", re=wavelets.real, im=wavelets.imag)

    def script(self, sink):
        with h5py.File("das.h5") as file, h5py.File("w.h5") as taps:
            (count, length), padded = file["x"].shape, fft.next_fast_len(124_000, real=True)
            spectra = fft.fft(taps["re"][...] + 1j * taps["im"][...], padded)
            sink.create(data=(count, 8, length))
            for index in sink.share(count):
                spectrum = fft.fft(np.pad(file["x"][index], 2000, "symmetric"), padded)
                y = np.abs(fft.ifft(spectra * spectrum, overwrite_x=True)[:, 4000 : 4000 + length])
                sink.put(index, np.multiply(np.log10(y, out=y), 20, out=y))


JOBS = {job.__name__.lower(): job() for job in (Tomography, Ocean, Sky, Features, Turbulence, Signals)}


def copy(comm, inputs, output_bytes):
    buffer = memoryview(bytearray(COPY_BYTES))
    for path in inputs:
        with open(path, "rb", buffering=0) as stream:
            size = path.stat().st_size
            for offset in range(size * comm.rank // RANKS, stop := size * (comm.rank + 1) // RANKS, COPY_BYTES):
                os.preadv(stream.fileno(), [buffer[: stop - offset]], offset)
    with open(f"copy{comm.rank}.h5", "wb", buffering=0) as stream:
        for left in range(output_bytes // RANKS, 0, -COPY_BYTES):
            stream.write(buffer[:left])
        os.fdatasync(stream.fileno())


def check_agreement():
    with h5py.File("out.h5") as ours, h5py.File("script.h5") as theirs:
        for name, expected in theirs.items():
            found, wanted = ours[name][-1], expected[-1]
            assert np.array_equal(np.isnan(found), np.isnan(wanted))
            assert np.nanpercentile(np.abs(found - wanted), 99) <= 1e-3 * np.nanmax(np.abs(wanted))


def compare(comm, name, arguments):
    def on_leader(action):
        comm.Barrier()
        return comm.bcast(action() if comm.rank == 0 else None)

    def timed(action, *outputs):
        on_leader(lambda: [Path(output).unlink(missing_ok=True) for output in outputs] and os.sync())
        start = time.perf_counter()
        action()
        return on_leader(lambda: time.perf_counter() - start)

    def command():
        assert hpcwino(["run", *shlex.split(job.command), "--threads", "1", "--quiet"]) == 0

    def script():
        job.script(sink := Sink(comm))
        sink.close()

    job = JOBS[name]
    inputs = on_leader(lambda: job.make(arguments.size) or list(Path().iterdir()))
    contenders = {
        "hpcwino": (command, "out.h5"),
        "script": (script, "script.h5"),
        "copy": (lambda: copy(comm, inputs, os.path.getsize("script.h5")), "copy0.h5", "copy1.h5"),
    }
    rounds = [{who: timed(*entry) for who, entry in contenders.items()} for _ in range(arguments.rounds)]
    best = {who: min(times[who] for times in rounds) for who in contenders}

    def judge():
        check_agreement()
        for path in Path().iterdir():
            path.unlink()
        print(f"{name}: " + ", ".join(f"{who} {seconds:.2f} s" for who, seconds in best.items()))
        targets = {"script": 3, "copy": 1 / 1.2}
        met = [verdict(f"  {who} / hpcwino", best[who] / best["hpcwino"], least) for who, least in targets.items()]
        return any(met)

    return on_leader(judge)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--size", type=int, default=8, help="each step is about 64 MB of a job's files")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    parser.add_argument("--play", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.play:
        with tempfile.TemporaryDirectory(dir=os.path.abspath(arguments.folder)) as folder:
            launch = ["mpiexec", "-n", str(RANKS), sys.executable, *sys.argv, "--play", folder]
            return subprocess.run(launch, env=os.environ | {"OMP_NUM_THREADS": "1"}).returncode
    from mpi4py import MPI

    cv2.setNumThreads(1)
    os.chdir(arguments.play)
    met = [compare(MPI.COMM_WORLD, name, arguments) for name in arguments.jobs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
