"""The sector modes, over a mock of the A64FX's registers."""

import os
from types import SimpleNamespace

import pytest

from hpcwino.engine import sectors


class MockNode:
    """Four CMGs of twelve cores."""

    def __init__(self):
        self.affinity = {12, 13}
        self.registers = {}
        self.modes = []
        self.closed_core = None
        self.writable_bits = -1

    def swap_sector_register(self, level, value):
        (core,) = self.affinity
        if core == self.closed_core:
            raise PermissionError("not opened")
        key = (level, core if level == 1 else core // 12)
        before = self.registers.get(key, 0)
        self.registers[key] = value & self.writable_bits
        return before, self.registers[key]

    def is_a64fx(self):
        return True

    def written(self, level):
        return {place: value for (where, place), value in self.registers.items() if where == level and value}


@pytest.fixture
def node(monkeypatch, tmp_path):
    node = MockNode()
    for core in range(48):
        (tmp_path / f"cpu{core}/node{core // 12}").mkdir(parents=True)
    node.engine = SimpleNamespace(has_sector_pragmas=False, set_sector_mode=node.modes.append)
    monkeypatch.setattr(sectors, "CPUS", tmp_path)
    monkeypatch.setattr(sectors, "probe", node)
    monkeypatch.setattr(sectors, "current_isa", lambda: "sve512")
    monkeypatch.setattr(sectors, "engines", lambda: [node.engine])
    monkeypatch.setattr(sectors, "STARTING_CORES", range(12, 24))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: node.affinity, raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: setattr(node, "affinity", cores), raising=False)
    monkeypatch.delenv("FLIB_SCCR_CNTL", raising=False)
    return node


def test_fields_lie_where_the_specification_puts_them():
    assert sectors.L1._replace(ways=(1, 2, 3, 4)).value == 0x4321
    assert sectors.L2._replace(ways=(4, 10)).value == 0x0A04


@pytest.mark.parametrize("cores, groups", [(range(12, 24), [1]), (range(6, 18), []), (range(6, 48), [1, 2, 3])])
def test_tags_size_own_cores_and_own_cmgs_and_restore_them(node, monkeypatch, cores, groups):
    monkeypatch.setattr(sectors, "STARTING_CORES", cores)
    node.registers[1, 12] = 0x22
    with pytest.raises(KeyError), sectors.use_sectors("tags") as achieved:
        assert achieved == ("tags", ("L1", "L2") if groups else ("L1",))
        assert node.written(1) == dict.fromkeys(cores, sectors.L1.value)
        assert node.written(2) == dict.fromkeys(groups, sectors.L2.value)
        assert node.affinity == {12, 13} and node.modes == ["tags"]
        raise KeyError
    assert node.written(1) == {12: 0x22} and not node.written(2) and node.modes == ["tags", "off"]


@pytest.mark.parametrize("fault, value, words", [("closed_core", 20, "not opened"), ("writable_bits", 15, "ignored")])
def test_a_failure_halfway_leaves_nothing_behind(node, fault, value, words):
    setattr(node, fault, value)
    with pytest.raises(ValueError, match=words), sectors.use_sectors("tags"):
        pass
    assert not node.written(1) and not node.modes and node.affinity == {12, 13}


def test_tags_need_cores_of_the_ranks_own(node):
    with (
        pytest.raises(ValueError, match="share the same cores"),
        sectors.use_sectors("tags", shares_cores=True),
    ):
        pass
    assert not node.registers


def test_auto_is_pragma_only_in_a_fujitsu_build(node, monkeypatch):
    assert (sectors.default_mode(), sectors.available_modes()) == ("off", ["tags", "off"])
    node.engine.has_sector_pragmas = True
    assert (sectors.default_mode(), sectors.available_modes()) == ("pragma", ["pragma", "off"])
    monkeypatch.setenv("FLIB_SCCR_CNTL", "FALSE")
    assert (sectors.default_mode(), sectors.available_modes()) == ("off", ["off"])


@pytest.mark.parametrize("mode, words", [("tags", "not an A64FX"), ("pragma", "not an A64FX"), ("on", "'on'")])
def test_modes_that_cannot_be_given_are_refused(node, mode, words):
    node.is_a64fx = lambda: False
    with pytest.raises(ValueError, match=words), sectors.use_sectors(mode):
        pass
