"""Threads that share a cache work on one Q group. That changes no bit, whatever the machine and the threads."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.convolution import ORDINARY, apply_counting, worst_error

from hpcwino import Conv, Kernel
from hpcwino.algorithms import winograd
from hpcwino.engine import caches
from hpcwino.engine.constants import Route
from hpcwino.engine.machine import MACHINES, MIB, this_machine
from hpcwino.planning import teams

LAYERS = [
    ((2, 70, 45, 50), (40, 70, 3, 3), {"algorithm": "winograd:6"}),
    ((1, 150, 30, 61), (19, 150, 3, 3), {"algorithm": "winograd:2", "post": "relu,log"}),
    ((1, 36, 11, 12, 30), (20, 36, 3, 3, 3), {"algorithm": "winograd:4"}),
    ((3, 66, 900), (48, 33, 3), {"algorithm": "winograd:4", "groups": 2, "dilation": 2}),
    ((1, 530, 12, 40), (72, 530, 3, 3), {"algorithm": "winograd:3", "blocking": (40, 24, 100)}),
]


@pytest.fixture
def whole_teams(monkeypatch):
    """All threads form teams of the given size, though the layers are too small to need it."""

    def force(size):
        def plan_teams(work, groups, machine, tiles, repeats, threads):
            groups = groups._replace(tiles=groups.tiles or 5 * machine.lanes(work.itemsize))
            return teams._teamwork(work, groups, machine, tiles, repeats, threads, min(size, threads))

        monkeypatch.setattr(winograd, "plan_teams", plan_teams)

    return force


@pytest.mark.parametrize(("shape", "filter_shape", "options"), LAYERS)
@pytest.mark.parametrize("active", [1, 0.02])
def test_teams_change_no_bit(shape, filter_shape, options, active, whole_teams, routes, rng, isa):
    x, filters = rng.standard_normal(shape, np.float32), rng.standard_normal(filter_shape)
    x *= rng.random(shape) < active
    x.flat[rng.choice(x.size, 5)] = 1e7
    alone, counts = apply_counting(Conv(filters, threads=1, **options), x)
    assert counts.redone_tiles > 0 and Route.SHARED_Q_GROUP not in routes
    for size, threads in ((2, 2), (3, 7), (12, 12)):
        whole_teams(size)
        together, same_counts = apply_counting(Conv(filters, threads=threads, **options), x)
        np.testing.assert_array_equal(together, alone)
        assert same_counts == counts and Route.SHARED_Q_GROUP in routes


def test_threads_find_a_team_though_their_own_cache_has_no_free_seat(whole_teams, rng):
    x, filters = rng.standard_normal((2, 40, 60, 60), np.float32), rng.standard_normal((40, 40, 3, 3))
    whole_teams(3)
    plan = Conv(filters, algorithm="winograd:4", threads=9).plan(x.shape, machine=this_machine()._replace(caches=3))
    y = np.full(plan.output_shape, np.nan, np.float32)
    plan.apply(x, (range(60), range(60)), y)
    assert worst_error(y, x, filters) <= ORDINARY


def test_teams_finish_where_openmp_gives_fewer_threads_than_asked():
    program = """
import numpy as np, hpcwino
x, w = np.random.default_rng(0).standard_normal((2, 1, 128, 128, 3, 3), np.float32)
x, op = np.resize(x, (1, 128, 60, 60)), hpcwino.Conv(w[0], threads=24)
assert op.plan(x.shape).facts()["team_threads"] > 1
np.testing.assert_array_equal(op(x), hpcwino.Conv(w[0], threads=1)(x))
"""
    for limit in ("1", "5"):
        settings = {"HPCWINO_MACHINE": "a64fx", "OMP_THREAD_LIMIT": limit}
        subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True, timeout=300)


@pytest.mark.parametrize("name", MACHINES)
def test_another_machine_changes_no_bit(name, monkeypatch, rng):
    x = rng.standard_normal((1, 96, 70, 90), np.float32)
    shapes = [(100, 96, 3, 3), (40, 96, 1, 1), (3, 96, 5, 5)]
    ops = [Conv(rng.standard_normal(shape), threads=MACHINES[name].cache_cores) for shape in shapes]
    ops += [Kernel(rng.random((41, 41))), Kernel("gaussian:3"), Kernel("box:31")]
    here = [op(x) for op in ops]
    monkeypatch.setenv("HPCWINO_MACHINE", name)
    for op, expected in zip(ops, here, strict=True):
        np.testing.assert_array_equal(op(x), expected)
    assert f"a full {name} is bound by" in str(ops[0].plan(x.shape))


def test_an_unknown_machine_is_refused(monkeypatch):
    monkeypatch.setenv("HPCWINO_MACHINE", "fugaku")
    with pytest.raises(ValueError, match="HPCWINO_MACHINE is 'fugaku', but must be one of a64fx, epyc-9654"):
        Kernel("box:3")(np.ones((5, 5)))


def test_a_plan_says_what_bounds_it(rng):
    def plan(filter_shape):
        op = Conv(rng.standard_normal(filter_shape), threads=8)
        return op.plan((4, filter_shape[1], 400, 400), machine=MACHINES["epyc-9654"])

    deep, thin = plan((192, 192, 3, 3)), plan((8, 8, 1, 1))
    assert "bound by arithmetic" in str(deep) and "bound by memory" in str(thin)
    facts = deep.facts()
    assert facts["team_threads"] > 1 and 8 // facts["team_threads"] * sum(facts["block_bytes"].values()) < 32 * MIB


@pytest.mark.parametrize(
    ("own", "groups", "owned"), [(range(32), 2, 1), (range(8), 1, 1), ((0, 1, 16, 17), 1, 0.25), ((7, 8), 2, 0.125)]
)
def test_a_process_owns_the_part_of_the_caches_that_its_cores_have(own, groups, owned, tmp_path, monkeypatch):
    """Sixteen cores of two hardware threads each, with eight cores on an L3."""
    for cpu in range(32):
        core, l3 = 0x10001 << cpu % 16, 0xFF00FF << cpu % 16 // 8 * 8
        files = {"topology/thread_siblings": f"{core:08x}"}
        levels = [
            (1, "Data", 32, core),
            (1, "Instruction", 64, core),
            (2, "Unified", 512, core),
            (3, "Unified", 32768, l3),
        ]
        for index, (level, kind, size, sharers) in enumerate(levels):
            facts = {"level": level, "type": kind, "size": f"{size}K", "shared_cpu_map": f"00000000,{sharers:08x}"}
            files |= {
                f"cache/index{index}/{name}": text for name, text in (facts | {"coherency_line_size": 64}).items()
            }
        for name, text in files.items():
            (path := tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
    monkeypatch.setattr(caches, "CPUS", str(tmp_path))
    found = caches._read(frozenset(own))
    assert found.sizes == {"line": 64, "l1": 32 << 10, "l2": 512 << 10, "l3": 32 * MIB, "cache_cores": 8}
    assert (len(found.groups), found.owned) == (groups, owned)
