"""The models that the cases share, and each result beside its target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fixtures import models

from runner import checks
from runner.jobs import Job, Jobs, run
from runner.ratios import Ratio
from runner.timing import Timer

MIB = 1 << 20


@dataclass(frozen=True)
class Result:
    case: str
    value: str
    target: str
    is_met: bool
    is_certain: bool = True  # The target lies outside the value's interval.

    def __str__(self) -> str:
        verdict = ("met" if self.is_met else "MISSED") + ("" if self.is_certain else ", or noise")
        return f"{self.case:72} {self.value:38} {self.target:10} {verdict}"


@dataclass(frozen=True)
class Comparison:
    seconds: float
    rival: str
    rival_seconds: float
    ratio: Ratio


@dataclass
class Bench:
    jobs: Jobs
    timer: Timer
    folder: Path
    results: list[Result] = field(default_factory=list)
    comparisons: dict[str, Comparison] = field(default_factory=dict)  # By case.
    loads: list[Job] = field(default_factory=list)
    saves: list[Job] = field(default_factory=list)

    def load(self, model: Path, state: str, *flags: str) -> Job:
        """Return one of our loads, whose bytes are checked at the end of the case."""
        self.loads.append(self.jobs.tensorlift(model, state, *flags))
        return self.loads[-1]

    def save(self, way: str) -> Job:
        self.saves.append(self.jobs.tensorlift_save(self.llama(), way))
        return self.saves[-1]

    def check_bytes(self) -> None:
        checks.check_loads(self.jobs, self.loads)
        checks.check_saves(self.jobs, self.saves)
        self.loads, self.saves = [], []

    def record(self, result: Result) -> None:
        self.results.append(result)
        print(f"  {result}", flush=True)

    def at_least(self, case: str, ours: Job, rivals: Sequence[Job], goal: float) -> None:
        """Compare our rate with that of the fastest rival."""
        rival = self.timer.fastest(case, rivals)
        ratio = self.timer.compare(case, ours, rival, ours.size / rival.size)
        self.comparisons[case] = Comparison(ours.seconds, rival.name, rival.seconds, ratio)
        self.ratio_at_least(f"{case} / {rival.name}", ratio, goal)

    def ratio_at_least(self, case: str, ratio: Ratio, goal: float) -> None:
        is_certain = not ratio.low < goal <= ratio.high
        self.record(Result(case, str(ratio), f">= {goal}x", ratio.median >= goal, is_certain))

    def ratio_at_most(self, case: str, ratio: Ratio, limit: float) -> None:
        is_certain = not ratio.low <= limit < ratio.high
        self.record(Result(case, str(ratio), f"<= {limit}x", ratio.median <= limit, is_certain))

    def at_most(self, case: str, value: float, limit: float, unit: str) -> None:
        self.record(Result(case, f"{value:.1f}{unit}", f"<= {limit}{unit}", value <= limit))

    def memory(self, case: str, ours: Job, allowed: int, limit: int = 96) -> None:
        self.at_most(f"Extra memory, {case}", (ours.peak_memory - allowed) / MIB, limit, " MiB")

    def llama(self, name: str = "llama", data_start: int = models.ORDINARY) -> Path:
        return models.write(self.folder / f"{name}.safetensors", models.llama(22), data_start)

    def converted(self, name: str, flag: str) -> Path:
        path = self.folder / f"llama-{name}.safetensors"
        if not path.exists():
            run([self.jobs.build / "tensorlift", "convert", self.llama(), path, flag, "--json"])
        return path

    def small_tensors(self, count: int = 100_000) -> Path:
        path = self.folder / f"tensors-{count}.safetensors"
        return models.write(path, models.experts(count, (100, 100)))
