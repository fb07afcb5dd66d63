"""The models that the cases share, and each result beside its target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fixtures import models

from runner.jobs import Job, Runner, run

MIB = 1 << 20


@dataclass
class Bench:
    runner: Runner
    folder: Path
    results: list[tuple[str, str, str, bool]] = field(default_factory=list)
    loads: list[Job] = field(default_factory=list)
    saves: list[Job] = field(default_factory=list)

    def load(self, model: Path, state: str, *flags: str) -> Job:
        """Return one of our loads, whose bytes are checked at the end."""
        self.loads.append(self.runner.tensorlift(model, state, *flags))
        return self.loads[-1]

    def save(self, way: str) -> Job:
        self.saves.append(self.runner.tensorlift_save(self.llama(), way))
        return self.saves[-1]

    def at_least(self, case: str, ours: Job, others: Sequence[Job], goal: float) -> None:
        best = max(others, key=lambda other: other.rate)
        self.ratio_at_least(f"{case} / {best.name}", ours.rate / best.rate, goal)

    def ratio_at_least(self, case: str, ratio: float, goal: float) -> None:
        self.results.append((case, f"{ratio:.2f}x", f">= {goal}x", ratio >= goal))

    def at_most(self, case: str, value: float, limit: float, unit: str) -> None:
        self.results.append((case, f"{value:.1f}{unit}", f"<= {limit}{unit}", value <= limit))

    def memory(self, case: str, ours: Job, allowed: int, limit: int = 96) -> None:
        self.at_most(f"Extra memory, {case}", (ours.peak_memory - allowed) / MIB, limit, " MiB")

    def llama(self, name: str = "llama", data_start: int = models.ORDINARY) -> Path:
        return models.write(self.folder / f"{name}.safetensors", models.llama(22), data_start)

    def converted(self, name: str, flag: str) -> Path:
        path = self.folder / f"llama-{name}.safetensors"
        if not path.exists():
            run([self.runner.build / "tensorlift", "convert", self.llama(), path, flag, "--json"])
        return path

    def small_tensors(self, count: int = 100_000) -> Path:
        path = self.folder / f"tensors-{count}.safetensors"
        return models.write(path, models.experts(count, (100, 100)))
