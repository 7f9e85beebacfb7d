import h5py
import pytest
from support.jobs import noise, refusal, succeed, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")
RUN = "run in.h5 out.h5 --kernel box:3"


@pytest.mark.parametrize(
    ("line", "option"),
    [
        (f"{RUN} --post abs --post log", "--post"),
        (f"{RUN} --post=abs --quiet --post=abs", "--post"),
        (f"{RUN} --nodata 1 --nodata 2", "--nodata"),
        ("run in.h5 out.h5 --model net.onnx --pre abs --pre log", "--pre"),
        ("transform in.h5 bank.h5 --post abs --post log", "--post"),
        ("job --scheduler slurm --ranks 2 -- in.h5 out.h5 --kernel box:3 --post abs --post log", "--post"),
    ],
)
def test_a_list_given_twice_is_refused(line, option):
    write("in.h5", noise(9, 9))
    message = refusal(*line.split())
    assert option in message and "given twice" in message


def test_copies_add_up_and_other_options_override():
    with h5py.File("in.h5", "w") as file:
        file["data"], file["a"], file["b"] = noise(9, 9), 1, 2
    succeed("run", "in.h5:/data", "out.h5", "--kernel", "box:3", "--copy", "/a", "--copy", "/b", "--kernel", "box:1")
    with h5py.File("out.h5") as file:
        assert (file["a"][()], file["b"][()]) == (1, 2)
        assert (file["data"][...] == noise(9, 9)).all()
