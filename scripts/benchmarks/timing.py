import time
from collections.abc import Callable
from typing import Any


def fastest(jobs: dict[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    """Each job's least time and its result. Jobs take turns, so that they share any disturbance."""
    best: dict[str, tuple[float, Any]] = {}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            result = job()
            seconds = time.perf_counter() - start
            if name not in best or seconds < best[name][0]:
                best[name] = seconds, result
    return best
