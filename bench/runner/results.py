"""The models that the cases share, and holding results against targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fixtures import models

from runner.jobs import Contender, Track, run

MIB = 1 << 20


@dataclass
class Bench:
    track: Track
    folder: Path
    verdicts: list[tuple[str, str, str, bool]] = field(default_factory=list)
    loads: list[Contender] = field(default_factory=list)
    saves: list[Contender] = field(default_factory=list)

    def load(self, model: Path, state: str, *flags: str) -> Contender:
        """Enter one of our loads, whose bytes are checked at the end."""
        self.loads.append(self.track.tensorlift(model, state, *flags))
        return self.loads[-1]

    def save(self, way: str) -> Contender:
        self.saves.append(self.track.tensorlift_save(self.llama(), way))
        return self.saves[-1]

    def at_least(
        self, case: str, ours: Contender, rivals: Sequence[Contender], goal: float
    ) -> None:
        best = max(rivals, key=lambda rival: rival.rate)
        self.hold(f"{case} / {best.name}", ours.rate / best.rate, goal)

    def hold(self, case: str, ratio: float, goal: float) -> None:
        self.verdicts.append((case, f"{ratio:.2f}x", f">= {goal}x", ratio >= goal))

    def at_most(self, case: str, value: float, limit: float, unit: str) -> None:
        self.verdicts.append((case, f"{value:.1f}{unit}", f"<= {limit}{unit}", value <= limit))

    def memory(self, case: str, ours: Contender, allowed: int, limit: int = 96) -> None:
        self.at_most(f"Extra memory, {case}", (ours.peak_memory - allowed) / MIB, limit, " MiB")

    def llama(self, name: str = "llama", data_start: int = models.ORDINARY) -> Path:
        return models.write(self.folder / f"{name}.safetensors", models.llama(22), data_start)

    def converted(self, name: str, flag: str) -> Path:
        path = self.folder / f"llama-{name}.safetensors"
        if not path.exists():
            run([self.track.build / "tensorlift", "convert", self.llama(), path, flag, "--json"])
        return path

    def small_tensors(self, count: int = 100_000) -> Path:
        path = self.folder / f"tensors-{count}.safetensors"
        return models.write(path, models.experts(count, (100, 100)))
