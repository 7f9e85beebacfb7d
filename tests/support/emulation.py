"""A pytest plugin for the suites that run under an emulator: `-p support.emulation`."""

import random
from collections import defaultdict

import pytest

from hpcwino.engine import available_isas, current_isa, sectors

# Of a case, against an ordinary one.
COSTS = {"test_guard.py": 8, "test_hard_data.py": 16, "test_direct.py": 8, "test_transposing.py": 4}
COSTS |= {"test_fft.py": 8, "test_teams.py": 16}


def pytest_addoption(parser):
    parser.addoption("--isa", help="test only this ISA, which must be the one in use")
    parser.addoption("--most-cases", type=int, default=10**6, help="of each test, as a seeded sample")
    parser.addoption("--force-tags", action="store_true", help="tag pointers, with the sectors unsized")


def pytest_sessionstart(session):
    if current_isa() != session.config.option.isa:
        raise pytest.UsageError(f"the ISA in use is {current_isa()}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    others = set(available_isas()) - {config.option.isa}
    cases = defaultdict(list)
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if not any(isinstance(value, str) and value in others for value in values):
            cases[item.function].append(item)
    items.clear()
    for found in cases.values():
        most = max(1, config.option.most_cases // COSTS.get(found[0].path.name, 1))
        items += found if len(found) <= most else random.Random(0).sample(found, most)


@pytest.fixture(autouse=True)
def forced_tags(pytestconfig):
    if pytestconfig.option.force_tags:
        sectors.set_engines("tags")
        assert [engine.sector_tags() for engine in sectors.engines()] == [(2, 1, 3)] * 2
