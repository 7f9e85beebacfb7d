"""Results that are stored as whole numbers."""

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.boxes import copy_values


def round_into(stored: Array, values: Array) -> Array:
    """To the nearest, with ties to even. It changes `values`."""
    np.rint(values, out=values)
    least, most, limits = float(values.min()), float(values.max()), np.iinfo(stored.dtype)
    if not limits.min <= least <= most <= limits.max:
        worst = "NaN" if np.isnan(least) else f"{least if least < limits.min else most:.9g}"
        raise OverflowError(
            f"a result is {worst}, but {stored.dtype} holds only {limits.min} to {limits.max}. Choose another "
            f"--out-dtype, or end a formula with clip(where(isnan(a), 0, a), {limits.min}, {limits.max}); "
            "then add --overwrite."
        )
    copy_values(stored, values)
    return stored
