"""Running the ranks of an inference engine on a list of cases, and what each rank does with those.

Starting an engine takes longer than the loads do, so one launch serves many cases.
"""

import hashlib
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from fixtures import launch

from tensorlift._api import traced

HERE = Path(__file__).parent
LAYOUTS = {"1": (1, 1), "2": (2, 1), "4": (4, 1), "2x2": (2, 2)}  # Tensor and pipeline ranks.


def size_of(layout):
    return math.prod(LAYOUTS[layout])


def layouts_of(size):
    return {name: layout for name, layout in LAYOUTS.items() if size_of(name) == size}


def run_ranks(script, size, cases, variables):
    """Return a function that gives, for the key of a case, what each rank has found."""
    environment = os.environ | {"PYTHONPATH": str(HERE.parents[1] / "bench")} | variables
    with tempfile.TemporaryDirectory() as name:
        environment["XDG_CACHE_HOME"] = f"{name}/cache"
        folder = Path(name)
        (folder / "cases.json").write_text(json.dumps(list(cases.values())))
        command = launch.torchrun(size, folder, HERE / script, folder)
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=900
        )
        found = {path.stem: json.loads(path.read_text()) for path in folder.glob("*-*.json")}

    def outcomes(key):
        names = [f"{list(cases).index(key)}-{rank}" for rank in range(size)]
        assert found.keys() >= set(names), result.stderr[-8000:]
        return [found[name] for name in names]

    return outcomes


def digests(model):
    return {
        name: hashlib.sha256(each.data.reshape(-1).view(torch.uint8).numpy()).hexdigest()
        for name, each in model.named_parameters()
    }


def run_cases(load):
    """`load` takes the ranks' folder and a case, and returns the model and its served name."""
    folder, reports, original = Path(sys.argv[1]), [], traced.run_traced

    def run_and_note(function, group, on_progress):
        result, report = original(function, group, on_progress)
        reports.append(report._asdict() | {"is_shared": group is not None})
        return result, report

    traced.run_traced = run_and_note
    for number, case in enumerate(json.loads((folder / "cases.json").read_text())):
        model, name = load(folder, *case)
        found = {"digests": digests(model), "reports": reports, "name": name}
        (folder / f"{number}-{os.environ['RANK']}.json").write_text(json.dumps(found))
        reports.clear()
    os._exit(0)
