"""The cases for the Python package."""

import json
import statistics
import sys
from pathlib import Path

from fixtures import models
from runner import chart
from runner.jobs import PROGRAMS, Job, run
from runner.ratios import Ratio
from runner.results import Bench

CHART_ROUNDS = 5
THREADS = ("2", "16")  # Each peer that has such a setting runs with both.


def in_own_format(bench: Bench, suffix: str) -> Path:
    path = bench.llama().with_suffix(suffix)
    if not path.exists():
        run([sys.executable, PROGRAMS.with_name("fixtures") / "formats.py", bench.llama(), path])
    return path


def to_owned(bench: Bench, state: str) -> dict[str, list[Job]]:
    job, model = bench.jobs.python, bench.llama()
    own = in_own_format(bench, ".tensors")
    return {
        "tensorlift.load": [job("tensorlift", "load", model, state)],
        "safetensors, mmap": [
            job("safetensors", way, model, state) for way in ("torch-clone", "numpy-mmap")
        ],
        "safetensors, pread": [job("safetensors", "torch-pread", model, state)],
        "fastsafetensors": [job("fastsafetensors", count, model, state) for count in THREADS],
        "Run:ai streamer": [job("runai", count, model, state) for count in THREADS],
        "tensorizer": [job("tensorizer", count, own, state) for count in THREADS],
        "torch.load": [job("torch.load", "read", in_own_format(bench, ".pt"), state)],
    }


def to_views(bench: Bench, state: str) -> dict[str, list[Job]]:
    job, model = bench.jobs.python, bench.llama()
    return {
        "tensorlift load_file": [job("tensorlift", "torch-views", model, state)],
        "safetensors load_file": [job("safetensors", "torch-views", model, state)],
        "torch.load, mmap": [job("torch.load", "views", in_own_format(bench, ".pt"), state)],
    }


def peers(bench: Bench) -> None:
    rates: dict[str, dict[str, dict[str, float]]] = {
        "Into owned memory": {},
        "Mapped and touched": {},
    }
    for state in ("cold", "cached"):
        owned, views = to_owned(bench, state), to_views(bench, state)
        ours, *others = (each for jobs in owned.values() for each in jobs)
        library = bench.load(bench.llama(), state)
        mappers = [each for [each] in views.values()]
        bench.timer.survey(f"From Python to owned memory, {state}", [ours, *others], CHART_ROUNDS)
        bench.timer.survey(f"From Python to views, {state}", mappers, CHART_ROUNDS)
        for rows, jobs in zip(rates.values(), (owned, views), strict=True):
            for name, settings in jobs.items():
                rows.setdefault(name, {})[state] = max(each.rate for each in settings) / 1e9
        bench.at_least(f"tensorlift.load, {state}", ours, [library], 0.95)
        bench.at_least(f"tensorlift.load, {state}", ours, others, 1.5)
    chart.draw_rates(rates, bench.folder / "peers.svg")
    print(f"\nThe chart is in {bench.folder / 'peers.svg'}")


def loop(bench: Bench) -> None:
    case, job = "A get_tensor loop, cold", bench.jobs.python
    ours = job("tensorlift", "torch-loop", bench.llama(), "cold")
    others = [
        job("safetensors", way, bench.llama(), "cold") for way in ("torch-loop", "torch-loop_pread")
    ]
    bench.at_least(case, ours, others, 1.3)


def write_small_files(folder: Path) -> dict[str, str]:
    shapes = {
        "4 tensors of 1 KB": models.experts(4, (16, 32)),
        "3 tensors of 4 MB": models.experts(3, (1024, 2048)),
        "800 tensors of 80 KB": models.experts(800, (32, 1280)),
        "a model of 150 MB": models.llama(1, vocabulary=8000),
    }
    return {
        name: str(models.write(folder / f"second-run-{number}.safetensors", each))
        for number, (name, each) in enumerate(shapes.items())
    }


def second(bench: Bench) -> None:
    files = json.dumps(write_small_files(bench.folder))
    script = ["env", f"PYTHONPATH={PROGRAMS.parent}", sys.executable, PROGRAMS / "second_run.py"]
    print("\nThe drop-in's calls on cached files", flush=True)
    found = {case: Ratio(*fields) for case, fields in run([*script, files])[0].items()}
    for case, ratio in found.items():
        bench.ratio_at_least(f"{case} / safetensors", ratio, 0.95)
    bounds = zip(*((each.median, each.low, each.high) for each in found.values()), strict=True)
    median, low, high = map(statistics.geometric_mean, bounds)
    mean = Ratio(median, low, high, sum(each.pairs for each in found.values()))
    bench.ratio_at_least(f"The geometric mean of those {len(found)}", mean, 1.5)


def start(bench: Bench) -> None:
    script = (
        "import time; t = time.perf_counter(); import tensorlift; print(time.perf_counter() - t)"
    )
    seconds = statistics.median(run([sys.executable, "-c", script])[0] for _ in range(15))
    bench.at_most("import tensorlift", seconds * 1000, 20, " ms")


CASES = (peers, loop, second, start)
