"""Times contenders side by side. Importing this restarts the script under the allocator's best settings."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping

# Every contender allocates its output, so freed memory is kept, on huge pages; else page faults dominate.
SETTINGS = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# Long enough for the last contender's idle threads to stop spinning.
SETTLE = 0.03

if any(os.environ.get(name) != value for name, value in SETTINGS.items()):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    os.execve(sys.executable, sys.orig_argv, kept | SETTINGS)


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 3, turn: float = 0.1) -> dict[str, float]:
    """The best seconds per call of each, over `rounds` turns each of about `turn` seconds, taken in rotation.

    "name/mode" marks the modes of one contender, which is credited with its best. Any that has taken
    three times as long as another mode of its own, or for more than two seconds, gets no more turns.
    """
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, call in contenders.items():
            if best[name] < math.inf and best[name] > min(2, 3 * _best_mode(best, name)):
                continue
            time.sleep(SETTLE)
            calls, deadline = 0, time.perf_counter() + turn
            while calls < 2 or time.perf_counter() < deadline:
                start = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - start)
                calls += 1
    return {name.partition("/")[0]: _best_mode(best, name) for name in best}


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def verdict(label: str, value: float, least: float) -> bool:
    met = value >= least
    print(f"{label}: {value:.2f} (target {least:.3g}): {'met' if met else 'MISSED'}", flush=True)
    return met


def _best_mode(best: Mapping[str, float], name: str) -> float:
    return min(seconds for other, seconds in best.items() if other.partition("/")[0] == name.partition("/")[0])
