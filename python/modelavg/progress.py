"""The threads that the present job may use, and a bar that appears once it has lasted a second."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

from modelavg._core import Monitor

if TYPE_CHECKING:
    from tqdm.auto import tqdm


DELAY = 1.0
_UNWATCHED = Monitor()
_MONITOR: ContextVar[Monitor] = ContextVar("monitor", default=_UNWATCHED)


def monitor() -> Monitor:
    """How the core should run the present job."""
    return _MONITOR.get()


@contextmanager
def monitored(present: Monitor) -> Iterator[None]:
    """Run the core under another monitor."""
    token = _MONITOR.set(present)
    try:
        yield
    finally:
        _MONITOR.reset(token)


class Job:
    """A stretch of work. Its bar shows on a terminal or in a notebook, unless `show` says
    otherwise."""

    def __init__(self, threads: int | None, show: bool | None, unit: str = "fits") -> None:
        self._threads = threads
        self._show = show
        self._unit = unit
        self._started = time.monotonic()
        self._bar: tqdm | None = None

    def report(self, done: int, total: int) -> None:
        """Record that `done` of `total` units of the present stage are finished."""
        if self._bar is None:
            watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
            if time.monotonic() - self._started < DELAY or not (
                watched if self._show is None else self._show
            ):
                return
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="modelavg", unit=f" {self._unit}", leave=False, miniters=0)
        if done < self._bar.n:
            self._bar.reset()
        self._bar.total = total or None
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> Self:
        self._token = _MONITOR.set(Monitor(self._threads, self.report))
        return self

    def __exit__(self, *_: object) -> None:
        _MONITOR.reset(self._token)
        if self._bar is not None:
            self._bar.close()
