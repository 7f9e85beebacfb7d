"""The method's worked example: Sc = 144, 4×4 points, K = 12, N = 9, M = 6."""

import numpy as np
import pytest
from support.convolution import ORDINARY, worst_error

from hpcwino import Conv
from hpcwino.engine.machine import this_machine
from hpcwino.engine.scratch import scratch
from hpcwino.planning.groups import Groups, square_groups
from hpcwino.planning.placement import Placement

# G of F(2, 3) for the points 0, 1, -1 and infinity.
G = np.array([[-1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


@pytest.fixture
def example(rng, isa):
    x, filters = (
        rng.standard_normal((1, 6, 8, 10), np.float32) + 3,
        rng.standard_normal((9, 6, 3, 3), np.float32),
    )
    op = Conv(filters, padding="valid", algorithm="winograd:2", blocking="square", threads=1)
    return x, filters, op.plan(x.shape, machine=this_machine()._replace(l2=3 * 144 * 4))


def test_sizes(example):
    plan = example[2]
    assert square_groups(144, 16) == plan.placement.groups == Groups(3, 3, 3)
    assert (plan.tiles, plan.work(1, (6, 8)).q_groups) == (12, 4)
    assert (plan.placement.p_groups, plan.placement.channel_groups) == (3, 2)
    assert "NI' = 3, Nf' = 3, channel group = 3" in str(plan)


def test_blocks_hold_nine_tiles_and_follow_each_other():
    placement = Placement(16, 6, 9, Groups(3, 3, 3))
    assert placement.tile_block == placement.filter_block == placement.sum_block == 9 * 16
    expected = [(q, p, 144 * c, 144 * (2 * p + c)) for q in range(4) for p in range(3) for c in range(2)]
    assert list(placement.accumulations(12)) == expected


def test_transformed_filters_lie_at_their_blocks_addresses(example):
    _, filters, plan = example
    # A block is padded to a whole panel of filters: P group, channel group, point, channel, filter.
    placed = plan.transformed_filters().reshape(3, 2, 16, 3, plan.placement.panel_filters)
    expected = (G @ filters @ G.T).reshape(3, 3, 2, 3, 16).transpose(0, 2, 4, 3, 1)
    np.testing.assert_array_equal(placed[..., :3], expected.astype(np.float32))
    assert not placed[..., 3:].any()


def test_the_kernel_takes_the_steps_in_order_and_gets_the_result(example):
    x, filters, plan = example
    program = plan._program(1, (range(1), range(6), range(8)), threads=1)
    y, trace = np.full(plan.output_shape, np.nan, np.float32), np.full((25, 4), -1, np.intp)
    program.trace = trace
    counts = program.run(x, y, scratch(program.scratch_bytes), 1, plan._operands())
    assert counts == (12, 0, 0)
    assert trace.tolist() == [*map(list, plan.placement.accumulations(12)), [-1] * 4]
    assert trace[:8:2, :2].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0]]
    assert worst_error(y, x, filters, padding="valid") <= ORDINARY


@pytest.mark.parametrize("blocking", ["square", (1, 1, 1), (7, 5, 50), (30, 17, 100), (999, 999, 999)])
def test_ragged_groups_change_no_bit(blocking, rng, isa):
    x, filters = rng.standard_normal((2, 270, 11, 13), np.float32), rng.standard_normal((19, 270, 3, 3))
    x[1, 3, 4, 5] = 1e9
    y = Conv(filters, algorithm="winograd:4", blocking=blocking, threads=3)(x)
    np.testing.assert_array_equal(y, Conv(filters, algorithm="winograd:4", threads=1)(x))
    assert worst_error(y, x, filters) <= ORDINARY
