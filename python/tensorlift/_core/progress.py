"""Turning the `progress` argument into a callback for the library."""

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

from .. import _native

Progress: TypeAlias = bool | Callable[[int, int], object]


class _Bar:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.is_done = False

    def __call__(self, done: int, total: int) -> None:
        if self.is_done:
            return
        self.is_done = done == total
        fraction = done / total if total else 1
        rate = done / 1e9 / max(time.monotonic() - self.started, 1e-6)
        text = f"{fraction:4.0%}  {done / 1e9:.2f} of {total / 1e9:.2f} GB  {rate:.2f} GB/s"
        end = "\n" if self.is_done else ""
        print(f"\r[{'#' * int(fraction * 30):30}] {text}", end=end, file=sys.stderr, flush=True)


def progress_callback(progress: Progress) -> "_native.ProgressCallback":
    if callable(progress):
        return progress
    return _Bar() if progress else None


def offset_progress(
    on_progress: "_native.ProgressCallback", before: int, total: int
) -> "_native.ProgressCallback":
    return on_progress and (lambda done, _: on_progress(before + done, total))
