"""What makes two jobs the same, and what a result records of its job."""

import hashlib
import json
from typing import Any

import numpy as np

from hpcwino.driver.options import Options
from hpcwino.driver.partition.task import Task
from hpcwino.operations.lines import OuterProduct
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Shape
from hpcwino.storage.changes import Stamp
from hpcwino.storage.protocols import Source
from hpcwino.version import VERSION

BITS_FACTS = ("isa", "algorithm", "tile")
Fingerprint = dict[str, str]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _array_digest(array: Array | OuterProduct) -> tuple[Shape, str, str]:
    digest = hashlib.sha256()
    for part in array.slabs() if isinstance(array, OuterProduct) else [array]:
        digest.update(np.ascontiguousarray(part).data)
    return array.shape, array.dtype.str, digest.hexdigest()


def fingerprint(
    recipe: Recipe, task: Task, source: Source, files: list[Stamp], name: str, options: Options
) -> Fingerprint:
    """A digest for each aspect of a job, so that a refusal can say which differs."""
    weights = {key: _array_digest(array) for key, array in (recipe.expanded or recipe.arrays).items()}
    types = [task.plan.dtype.name, (options.out_dtype or task.plan.dtype).name]
    output = [name, options.compress, options.chunks, options.copy]
    output += [] if options.keep_bits is None else [options.keep_bits]
    facts = task.plan.facts()
    nodata = [] if source.nodata is None else [source.nodata]  # only if given, as format 1 knew none
    return {
        # Format 1 left what was not written out of its results.
        "source": _digest([source.address.name, source.written_shape or source.shape, files]),
        "weights": _digest(weights),
        "options": _digest([recipe.kind, recipe.options, task.source_axes.letters, types, output, *nodata]),
        "kernels": _digest([VERSION, *(facts.get(fact) for fact in (*BITS_FACTS, "geometry"))]),
    }


def difference(record: dict[str, Any], ours: Fingerprint, *, finished: bool) -> str | None:
    """How a recorded job differs from ours. Other kernels matter only if their blocks would be mixed."""
    theirs = record["fingerprint"]
    made_with = f"hpcwino {record['version']}, " + ", ".join(
        f"{fact} {record['plan'].get(fact)}" for fact in BITS_FACTS
    )
    reasons = {
        "source": "another source, or one that has changed since",
        "weights": "other weights",
        "options": "other options",
        **({} if finished else {"kernels": f"other kernels ({made_with}; HPCWINO_ISA chooses the ISA)"}),
    }
    return " and ".join(text for aspect, text in reasons.items() if theirs[aspect] != ours[aspect]) or None
