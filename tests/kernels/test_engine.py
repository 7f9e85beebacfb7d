"""The border between Python and the engine, and the tests' own watch on it."""

import inspect

import numpy as np
import pytest
from support.convolution import spread_out
from support.watching import WatchedProgram

from hpcwino import Conv, Kernel
from hpcwino.engine import load_engine
from hpcwino.engine.constants import Route
from hpcwino.engine.interface import Engine
from hpcwino.engine.machine import this_machine
from hpcwino.engine.scratch import aligned_empty, scratch


def test_the_engine_is_what_mypy_takes_it_for(isa):
    engine = load_engine(isa, np.dtype(np.float32))
    declared = {name: each for name, each in vars(Engine).items() if name[0] != "_"}
    assert {name for name in vars(engine) if name[0] != "_"} - {"Program"} == {*declared, *Engine.__annotations__}
    for name, function in declared.items():
        if not name.endswith("Program"):
            assert (
                list(inspect.signature(getattr(engine, name)).parameters)
                == [*inspect.signature(function).parameters][1:]
            )


def test_the_watch_sees_a_buffer_overrun(rng):
    plan = Conv(rng.standard_normal((8, 8, 3, 3))).plan((1, 8, 9, 9))
    program = plan._program(1, (range(1), range(9), range(9)), threads=1)

    class Overrunning:
        tasks, scratch_bytes, gaps = program.tasks, program.scratch_bytes, program.gaps
        arena_bytes = scratch_bytes

        def run(self, x, out, area, threads, operands):
            area[self.gaps[0].start] = 0

    with pytest.raises(AssertionError, match="buffer 0"):
        WatchedProgram(Overrunning(), set()).run(None, None, scratch(program.scratch_bytes), 1, ())


def test_a_plan_takes_new_weights_without_planning(rng, isa):
    x = rng.standard_normal((2, 32, 30, 30), np.float32)
    for shape, options in (((32, 32, 3, 3), {"algorithm": "winograd:4"}), ((32, 32, 1, 1), {}), ((2, 32, 3, 3), {})):
        old, new = (Conv(rng.standard_normal(shape), rng.standard_normal(shape[0]), **options) for _ in range(2))
        before, y = old(x), np.empty((2, shape[0], 30, 30), np.float32)
        old.plan(x.shape).bind(new.plan(x.shape).weights).apply(x, (range(30), range(30)), y)
        np.testing.assert_array_equal(y, new(x))
        np.testing.assert_array_equal(old(x), before)


def test_each_route_is_taken_where_the_tests_of_it_expect(rng, isa, routes):
    def taken(op, x):
        routes.clear()
        op(x)
        return set(routes) - {Route.STREAMED}

    wide = rng.standard_normal((1, 5, 9, 300), np.float32)
    assert taken(Kernel(rng.random((3, 3)), boundary="constant"), wide) >= {Route.STENCIL}
    assert taken(Kernel(rng.random((3, 3))), spread_out(wide)) == {Route.STAGED}
    assert taken(Kernel(rng.random((4, 6)), padding="valid"), wide) == {Route.IN_PLACE}
    assert taken(Conv(rng.random((33, 5, 1, 1))), wide) == {Route.IN_PLACE, Route.PACKED_TERMS}
    assert taken(Conv(rng.random((9, 5, 3, 3)), algorithm="direct"), wide) == {Route.STAGED}
    shared = Conv(rng.standard_normal((64, 5, 3, 3)), algorithm="winograd:2", blocking=(999, 8, 5), threads=2)
    assert taken(shared, wide) == {Route.SHARED_Q_GROUP}

    out = aligned_empty((64, 16, 9, 320), np.dtype(np.float32))
    plan = Conv(rng.random((16, 1, 3, 3)), algorithm="direct").plan(
        (64, 1, 9, 320), np.float32, this_machine()._replace(l3=0)
    )
    plan.apply(np.ones((64, 1, 9, 320), np.float32), (range(9), range(320)), out)
    assert (Route.STREAMED in routes) == (isa == "avx512")
