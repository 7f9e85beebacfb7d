"""Makes a set of stored files in the current folder, with the release that is installed.

format-1/ was made by commit 34081fd, and is never made again: a new format gets a folder of its own.
The files record their folder, the interpreter and the host, so choose neutral ones. The study's logs and
its kernel's version were left out afterwards.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
from onnx import TensorProto, helper, numpy_helper

SOURCE_TIME = 1_700_000_000  # whole seconds, which every file system can restore
BANKS = {
    "winograd-bank.h5": "filters.npy --bias bias.npy --like in.h5:/images --algorithm winograd:4",
    "direct-bank.h5": "filters.npy --stride 2 --algorithm direct",
}
RESULTS = {
    "filters.h5": "in.h5:/images --filters filters.npy --bias bias.npy --post relu,log1p --report report.json",
    "from-winograd-bank.h5": "in.h5:/images --filters winograd-bank.h5",
    "from-direct-bank.h5": "in.h5:/images --filters direct-bank.h5 --dtype float64",
    "gaussian.h5": "in.h5:/stack --kernel gaussian:1.5 --copy /angles",
    "gaussian-volume.h5": "in.h5:/stack --kernel gaussian:0.5,0,1 --axes zyx --boundary wrap",
    "even-box.h5": "in.h5:/stack --kernel box:4",
    "even-box-valid.h5": "in.h5:/stack --kernel box:4,3 --padding valid",
    "even-box-unflipped.h5": "in.h5:/stack --kernel box:2 --no-flip",
    "odd-box.h5": "in.h5:/stack --kernel box:3 --out-dtype float16",
    "laplace.h5": "in.h5:/stack --kernel laplace --chunks 1,8,8",
    "sobel.h5": "in.h5:/stack --kernel sobel:x --post abs --compress gzip",
    "array.h5": "in.h5:/stack --kernel kernel.npy --compress zstd",
    "separable-array.h5": "in.h5:/stack --kernel separable.npy",
    "counts.h5": "in.h5:/counts --kernel gaussian:1",
    "ocean.nc:/sst": "in.nc:/sst --kernel gaussian:1 --boundary edge,wrap --missing renormalize",
    "ice.nc:/ice": "in.nc:/ice --kernel box:3 --boundary constant",
    "half.nc:/ice": "in.nc:/ice --kernel box:3 --out-dtype float16",
    "short.nc:/ice": "in.nc:/short --kernel box:3",
    "network.h5": "in.h5:/images --model exact.onnx --pre mul:0.5",
    "patches.h5": "in.h5:/images --model normalised.onnx --block 8 --halo 2",
}
STUDY = "scale study --ranks 1,2 --repeats 1 --shape 2,16,16 --threads 1 --submit -- --kernel gaussian:1"

random = np.random.default_rng(0)


def noise(*shape):
    return random.normal(size=shape).astype(np.float32)


def write_sources():
    with h5py.File("in.h5", "w") as file:
        file["images"], file["stack"], file["angles"] = noise(1, 4, 18, 21), noise(2, 14, 17), [0.0, 90.0]
        file["counts"] = random.poisson(5, (14, 17)).astype(np.uint32)
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in (("time", 2), ("lat", 10), ("lon", 12)):
            file.createDimension(name, None if name == "time" else length)
            file.createVariable(name, "f8", name)[:] = np.arange(length)
        sst = file.createVariable("sst", "i2", ("time", "lat", "lon"), fill_value=-999)
        sst.setncatts({"units": "K", "scale_factor": 0.01, "add_offset": 280.0})
        sst[:] = np.ma.masked_where(noise(2, 10, 12) > 1, 280 + noise(2, 10, 12))
        ice = file.createVariable("ice", "f4", ("time", "lat", "lon"))
        ice.valid_range = np.float32([90, 100])  # zero padding takes the result's edge out of it
        ice[:] = np.clip(99 + noise(2, 10, 12), 90, 100)
        file.createVariable("short", "f4", ("time", "lat", "lon"))[:1] = noise(1, 10, 12)
    for name in ("in.h5", "in.nc"):
        os.utime(name, (SOURCE_TIME, SOURCE_TIME))


def write_weights():
    arrays = {"filters": noise(3, 4, 3, 3), "bias": noise(3), "kernel": noise(3, 4)}
    for name, array in {**arrays, "separable": np.outer([1.0, 4, 6, 4, 1], [1.0, 2, 4, 2, 1])}.items():
        np.save(name, array)
    for name, middle in (("exact", ("Relu", ["h"])), ("normalised", ("InstanceNormalization", ["h", "s", "b"]))):
        constants = {"first": noise(3, 4, 3, 3), "last": noise(2, 3, 3, 3), "s": noise(3), "b": noise(3)}
        nodes = [
            helper.make_node("Conv", ["x", "first"], ["h"], pads=[1] * 4),
            helper.make_node(*middle, ["g"]),
            helper.make_node("Conv", ["g", "last"], ["y"], pads=[1] * 4),
        ]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 4, None, None])
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, name, [x], [y], [numpy_helper.from_array(a, n) for n, a in constants.items()])
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
        Path(f"{name}.onnx").write_bytes(model.SerializeToString())


def hpcwino(*words):
    subprocess.run([sys.executable, "-m", "hpcwino", *words], check=True)


def with_target(line, target):
    first, *rest = shlex.split(line)
    return [first, target, *rest]


if __name__ == "__main__":
    write_sources()
    write_weights()
    for bank, line in BANKS.items():
        hpcwino("transform", *with_target(line, bank))
    for target, line in RESULTS.items():
        hpcwino("run", *with_target(line, target))
    hpcwino(*shlex.split(STUDY))
    commands = {target: shlex.join(["run", *with_target(line, target)]) for target, line in RESULTS.items()}
    Path("commands.json").write_text(json.dumps({"results": commands, "study": STUDY}, indent=1) + "\n")
