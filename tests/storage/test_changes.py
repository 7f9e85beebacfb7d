"""A source that is touched while it is read."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.jobs import noise, write

from hpcwino.planning.boxes import whole
from hpcwino.storage.address import parse_address
from hpcwino.storage.changes import SourceChanged
from hpcwino.storage.formats import describe_source

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(4, 64, 64)


@pytest.fixture
def source(in_tmp_path):
    write("in.h5", X)
    shutil.copy2("in.h5", "copy.h5")
    return describe_source(parse_address("in.h5"))


def test_a_file_that_is_cut_short_and_restored_stays_suspect(source):
    with source.open() as reader:
        reader.read(whole(X.shape), np.empty_like(X))
        reader.check_unchanged()
        source.check_unchanged()
        os.truncate("in.h5", 3000)
        shutil.copy2("copy.h5", "in.h5")
    assert describe_source(source.address).files == source.files
    for check in (reader.check_unchanged, reader.check_unchanged, source.check_unchanged):
        with pytest.raises(SourceChanged, match=r"in\.h5 changed"):
            check()


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 3000), Path.unlink])
def test_a_rank_opens_only_the_file_that_was_described(source, damage):
    damage(Path("in.h5"))
    with pytest.raises(SourceChanged), source.open() as reader:
        reader.read(whole(X.shape), np.empty_like(X))
