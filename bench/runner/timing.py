"""Timing jobs in turn, each in a fresh process."""

import math
import os
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner import ratios
from runner.jobs import Job, Jobs, run


class OutOfTimeError(Exception):
    """The deadline of the whole run has passed."""


def show(jobs: Sequence[Job]) -> None:
    for each in jobs:
        print(
            f"  {each.name:34} {each.model.stem:15} {each.seconds * 1000:8.1f} ms"
            f" ({min(each.times) * 1000:.1f} to {max(each.times) * 1000:.1f})"
            f"  {each.rate / 1e9:.2f} GB/s",
            flush=True,
        )


def remove_output(path: Path) -> None:
    """Leave the disk idle, with nothing to write back or to discard."""
    if path.exists():
        path.unlink()
        os.sync()


@dataclass
class Timer:
    jobs: Jobs
    least_pairs: int
    seconds: float  # For which a comparison goes on while its interval is wide.
    deadline: float = math.inf

    def time(self, job: Job) -> float:
        if time.time() > self.deadline:
            raise OutOfTimeError
        if not job.prepares_itself:
            run(self.jobs.prepare(job.model, job.state))
        start = time.perf_counter()
        job.output, memory = run(job.command)
        seconds = time.perf_counter() - start
        remove_output(self.jobs.out)
        job.peak_memory = max(job.peak_memory, job.output.get("peak_memory", memory))
        job.times.append(job.read_seconds(job.output) if job.read_seconds else seconds)
        return job.times[-1]

    def survey(self, title: str, jobs: Sequence[Job], rounds: int = 3) -> None:
        """Run each once a round, in an order that rotates."""
        print(f"\n{title}", flush=True)
        for number in range(rounds):
            first = number % len(jobs)
            for job in [*jobs[first:], *jobs[:first]]:
                self.time(job)
        show(jobs)

    def fastest(self, title: str, jobs: Sequence[Job]) -> Job:
        if len(jobs) > 1 and not all(job.times for job in jobs):
            self.survey(f"{title}: looking for the fastest rival", jobs)
        return max(jobs, key=lambda job: job.rate) if len(jobs) > 1 else jobs[0]

    def compare(self, title: str, ours: Job, rival: Job, scale: float = 1) -> ratios.Ratio:
        """Return the rival's time over ours, times `scale`. Earlier runs only count as warm-ups."""
        print(f"\n{title}", flush=True)
        for job in (ours, rival):
            if not job.times:
                self.time(job)
            job.times.clear()

        def measure_pair() -> float:
            """In a fixed order, a disturbance with a rhythm of its own can hit just one side."""
            for job in random.sample([ours, rival], 2):
                self.time(job)
            return scale * rival.times[-1] / ours.times[-1]

        ratio = ratios.measure(measure_pair, self.least_pairs, self.seconds)
        show([ours, rival])
        return ratio
