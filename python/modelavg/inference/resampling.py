"""Runs many whole studies side by side, each on one thread."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from modelavg._core import Monitor
from modelavg.errors import whole
from modelavg.progress import Job, monitor, monitored

T = TypeVar("T")


def repeat(work: Callable[[np.random.Generator], T], count: int, seed: int, job: Job) -> list[T]:
    """`count` results, each from a generator of its own, so that threads change none of them."""
    whole("seed", seed, 0)
    results: dict[int, T] = {}
    numbers = iter(range(count))
    stop = threading.Event()

    def check(done: int, total: int) -> None:
        if stop.is_set():
            raise InterruptedError

    def worker() -> None:
        with monitored(Monitor(1, check)):
            while not stop.is_set() and (number := next(numbers, None)) is not None:
                results[number] = work(np.random.default_rng([seed, number]))

    with ThreadPoolExecutor(monitor().threads) as pool:
        try:
            running = {pool.submit(worker) for _ in range(min(count, monitor().threads))}
            while running:
                finished, running = wait(running, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                job.report(len(results), count)
        finally:
            stop.set()
    return [results[number] for number in range(count)]
