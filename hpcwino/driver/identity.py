"""What makes two jobs the same, and what a result records of its job."""

import hashlib
import json
from typing import Any

import numpy as np

from hpcwino.driver.inputs import Sources
from hpcwino.driver.options import Options
from hpcwino.driver.partition.task import Task
from hpcwino.operations.lines import OuterProduct
from hpcwino.planning.boxes import Array, Shape
from hpcwino.storage.changes import Stamp
from hpcwino.storage.in_memory import ArraySource
from hpcwino.storage.series import Series
from hpcwino.storage.sliced import Sliced
from hpcwino.storage.sources import selection_of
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


def fingerprint(task: Task, sources: Sources, files: list[Stamp], name: str, options: Options) -> Fingerprint:
    """A digest for each aspect of a job, so that a refusal can say which differs.

    What format 1 did not know counts only where it is used, so that its results keep their digests.
    """
    recipe, source = task.operation.recipe(), sources[task.source_name]
    given = {f"input:{key}": each.array for key, each in sources.items() if isinstance(each, ArraySource)}
    weights = {key: _array_digest(array) for key, array in {**(recipe.expanded or recipe.arrays), **given}.items()}
    types = [task.plan.dtype.name, (options.out_dtype or task.plan.dtype).name]
    output: list[object] = [name, options.compress, options.chunks, options.copy]
    output += [] if options.keep_bits is None else [options.keep_bits]
    output += [[(span.start, span.stop) for span in task.window]] if task.window else []
    facts = task.plan.facts()
    nodata = [] if source.nodata is None else [source.nodata]
    parts = [
        [key, each.address.name, selection_of(each).slices, each.shape, each.files]
        for key, each in sorted(sources.items())
        if len(sources) > 1 or isinstance(each, Series | Sliced)
    ]
    return {
        # Format 1 left what was not written out of its results.
        "source": _digest([source.address.name, source.written_shape or source.shape, files, *parts]),
        "weights": _digest(weights),
        "options": _digest([recipe.kind, recipe.options, task.source_axes.letters, types, output, *nodata]),
        "kernels": _digest([VERSION, *(facts.get(fact) for fact in (*BITS_FACTS, "geometry"))]),
        **({"code": recipe.code} if recipe.code else {}),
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
        "code": "another function, or one that may have changed since",
        "options": "other options",
        **({} if finished else {"kernels": f"other kernels ({made_with}; HPCWINO_ISA chooses the ISA)"}),
    }
    return " and ".join(text for aspect, text in reasons.items() if theirs.get(aspect) != ours.get(aspect)) or None
