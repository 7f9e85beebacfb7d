"""A model that carries the largest measured point to thousands of nodes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hpcwino.planning.boxes import ceil_div
from hpcwino.scaling.series import Series

MOST_NODES = 4096
ASSUMED_BANDWIDTH = 100e9
# The phases that are paid once, however many ranks share the blocks.
FIXED_PHASES = ("setup", "finish")


class Estimate(NamedTuple):
    nodes: int
    ranks: int
    seconds: float
    limit: str  # the largest term of the model


@dataclass(frozen=True)
class Projection:
    bandwidth: float  # bytes/s
    is_stated: bool  # by the user
    from_ranks: int
    ranks_per_node: int
    fixed_seconds: float
    shared_seconds: float
    estimates: list[Estimate]


def project(series: Series, stated_bandwidth: float | None) -> Projection:
    """seconds = fixed + max(the measured loop, shared among more ranks; bytes / bandwidth)."""
    point = series.trusted[-1]
    bandwidth = stated_bandwidth or ASSUMED_BANDWIDTH
    ranks_per_node = series.study.site.ranks_per_node or ceil_div(point.ranks, point.nodes)
    fixed = min(point.seconds, sum(point.phase(name) for name in FIXED_PHASES))
    shared = point.seconds - fixed
    run = point.runs[0]
    groups = run.q_groups or math.inf

    def estimate(nodes: int) -> Estimate:
        ranks = nodes * ranks_per_node
        growth = ranks / point.ranks if series.study.experiment.mode == "weak" else 1.0
        # A Q group is never split, so ranks beyond their number are idle.
        busy = min(ranks, groups * growth)
        loop = shared * growth * min(point.ranks, groups) / busy
        files = run.file_bytes * growth / bandwidth
        terms = {"the ranks" if busy == ranks else "the dataset's size": loop, "the file system": files}
        # One rank indexes all compressed chunks, so the finish may grow with the dataset.
        serial = terms["set-up and finish"] = fixed + run.compressed * point.phase("finish") * (growth - 1)
        return Estimate(nodes, ranks, serial + max(loop, files), max(terms, key=terms.__getitem__))

    first = (point.ranks // ranks_per_node).bit_length()
    last = max(MOST_NODES.bit_length(), first + 2)
    estimates = [estimate(2**power) for power in range(first, last)]
    return Projection(bandwidth, bool(stated_bandwidth), point.ranks, ranks_per_node, fixed, shared, estimates)
