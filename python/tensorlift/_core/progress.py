"""Turning the `progress` argument into a callback for the library."""

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

from .. import _native

Progress: TypeAlias = bool | Callable[[int, int], object]


class _Bar:
    def __init__(self) -> None:
        self.first: tuple[float, int] | None = None  # What was there already has no speed.
        self.is_done = False

    def __call__(self, done: int, total: int) -> None:
        if self.is_done or total == 0:
            return
        self.is_done = done == total
        self.first = self.first or (time.monotonic(), done)
        rate = (done - self.first[1]) / max(time.monotonic() - self.first[0], 1e-6)
        text = (
            f"{done / total:4.0%}  {done / 1e9:.2f} of {total / 1e9:.2f} GB  {rate / 1e9:.2f} GB/s"
        )
        minutes, seconds = divmod(int((total - done) / rate) + 1 if rate else 0, 60)
        left = f"{minutes}:{seconds:02} left" if rate and not self.is_done else ""
        end = "\n" if self.is_done else ""
        bar = "#" * int(done / total * 24)
        print(f"\r[{bar:24}] {text}  {left:11}", end=end, file=sys.stderr, flush=True)


def progress_callback(progress: Progress) -> "_native.ProgressCallback":
    if callable(progress):
        return progress
    return _Bar() if progress else None


def offset_progress(
    on_progress: "_native.ProgressCallback", before: int, total: int
) -> "_native.ProgressCallback":
    return on_progress and (lambda done, _: on_progress(before + done, total))
