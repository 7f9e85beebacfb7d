import h5py
import numpy as np
import pytest

from hpcwino.storage.hdf5.bank import Bank, is_bank, read_bank, write_bank

FILTERS = np.random.default_rng(0).normal(size=(4, 3, 3, 3))
BANK = Bank(FILTERS, None, {"stride": [1, 2]}, {"tile": [4, 4]}, np.arange(9, dtype=np.float32))


def test_a_bank_comes_back_as_it_was_written(tmp_path):
    write_bank(tmp_path / "bank.h5", BANK)
    bank = read_bank(tmp_path / "bank.h5")
    np.testing.assert_array_equal(bank.filters, FILTERS, strict=True)
    np.testing.assert_array_equal(bank.transformed, BANK.transformed, strict=True)
    assert (bank.bias, bank.options, bank.plan) == (None, BANK.options, BANK.plan)
    assert [path.name for path in tmp_path.iterdir()] == ["bank.h5"]


def test_an_existing_file_is_kept(tmp_path):
    (tmp_path / "bank.h5").write_text("mine")
    with pytest.raises(FileExistsError):
        write_bank(tmp_path / "bank.h5", BANK)
    assert (tmp_path / "bank.h5").read_text() == "mine"
    assert not is_bank(tmp_path / "bank.h5")


def test_a_later_format_is_refused(tmp_path):
    write_bank(tmp_path / "bank.h5", BANK)
    with h5py.File(tmp_path / "bank.h5", "r+") as file:
        file.attrs["hpcwino_format_version"] = 2
    with pytest.raises(ValueError, match="Upgrade"):
        read_bank(tmp_path / "bank.h5")
