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
        (f"{RUN} --kernel box:5", "--kernel"),
        (f"{RUN} --flip --no-flip", "--no-flip"),
        (f"{RUN} --memory 1G --memory 2G", "--memory"),
        ("transform in.h5 bank.h5 --stride 1 --stride 2", "--stride"),
        ("verify in.h5 --seed 1 --seed 2", "--seed"),
        ("view in.h5 -o a.png -o b.png", "-o"),
        ("job --scheduler slurm --ranks 2 -- in.h5 out.h5 --kernel box:3 --post abs --post log", "--post"),
    ],
)
def test_an_option_given_twice_is_refused(line, option):
    write("in.h5", noise(9, 9))
    message = refusal(*line.split())
    assert option in message and "given twice" in message


def test_copy_may_be_repeated():
    with h5py.File("in.h5", "w") as file:
        file["data"], file["a"], file["b"] = noise(9, 9), 1, 2
    succeed("run", "in.h5:/data", "out.h5", "--kernel", "box:3", "--copy", "/a", "--copy", "/b")
    with h5py.File("out.h5") as file:
        assert (file["a"][()], file["b"][()]) == (1, 2)
