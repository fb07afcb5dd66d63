"""Many ranks, as real processes under torchrun. The scenarios are in ranks.py."""

import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from fixtures import launch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, python

from tensorlift._distributed.communicator import Communicator
from tensorlift._frameworks import boxes
from tensorlift._frameworks.bucketing import fill_buckets
from tensorlift._frameworks.torch_memory import copy_bits

RANKS = Path(__file__).with_name("ranks.py")
SCENARIOS = re.findall(r"@scenario\ndef (\w+)", RANKS.read_text())


@functools.cache
def run_scenarios(size, backend):
    """One launch serves all, since starting PyTorch takes longer than they do."""
    names = SCENARIOS if backend == "gloo" else SCENARIOS[:-1]
    paths = filter(None, [str(ROOT / "tests/python/support"), os.environ.get("PYTHONPATH")])
    options = {"env": os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, "timeout": 900}
    with tempfile.TemporaryDirectory() as folder:
        command = launch.torchrun(size, Path(folder), RANKS, folder, backend, *names)
        result = subprocess.run(command, capture_output=True, text=True, **options)
        log = Path(folder, "passed")
        lines = log.read_text().splitlines() if log.exists() else []
    return [json.loads(line) for line in lines], result.stderr


def check(scenario, size, backend):
    passed, errors = run_scenarios(size, backend)
    ranks = sorted(rank for name, rank in passed if name == scenario)
    assert ranks == list(range(size)), errors[-8000:]


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.slow
def test_on_gloo(size, scenario):
    check(scenario, size, "gloo")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("scenario", SCENARIOS[:-1])
def test_on_nccl(scenario):
    check(scenario, min(torch.cuda.device_count(), 4), "nccl")


def test_every_rank_is_in_the_first_call_on_the_gpu(monkeypatch):
    """NCCL would hang if that were a transfer between two of the ranks."""
    devices = []

    def allreduce(tensors, options=None):
        devices.append(tensors[0].device.type)
        return SimpleNamespace(wait=lambda: None)

    monkeypatch.setattr(Communicator, "_gpu", staticmethod(lambda: torch.device("meta")))
    group = SimpleNamespace(rank=lambda: 2, size=lambda: 3, allreduce=allreduce)
    ranks = Communicator(group, "cpu:gloo,cuda:nccl")
    assert (ranks.choose_device(False).type, set(devices)) == ("cpu", {"cpu"})
    assert (ranks.choose_device(True).type, devices[-1]) == ("meta", "meta")


@pytest.mark.slow
def test_the_example_saves_what_transformers_opens(tmp_path):
    python(
        """
        import transformers
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        sizes |= {"vocab_size": 99, "num_hidden_layers": 2}
        config = transformers.LlamaConfig(**sizes, initializer_range=1.0)
        transformers.LlamaModel(config).save_pretrained("old")
        config.save_pretrained("new")
        """,
        cwd=tmp_path,
    )
    example = ROOT / "examples/many_ranks.py"
    store = f"file://{tmp_path}/store"
    command = launch.torchrun(2, tmp_path, example, "old", "new", f"--init-method={store}")
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=600).strip()
    assert len(list(tmp_path.glob("new/*.safetensors"))) == 2
    python(
        f"""
        import torch, transformers
        old, new = (transformers.LlamaModel.from_pretrained(name) for name in ("old", "new"))
        torch.testing.assert_close(old.state_dict(), new.state_dict(), rtol=0, atol=0)
        output = old(torch.arange(8)[None]).last_hidden_state[0, -1, :4]
        torch.testing.assert_close(output, torch.tensor({printed}), rtol=0, atol=1e-3)
        """,
        cwd=tmp_path,
    )


@given(st.data(), st.lists(st.integers(1, 9), max_size=4), st.integers(1, 400))
def test_any_slice_can_be_put_together_from_buckets(data, shape, size):
    tensor = torch.arange(torch.Size(shape).numel()).view(shape)
    index = tuple(data.draw(st.slices(length)) for length in shape)
    box = tuple(range(length)[each] for length, each in zip(shape, index, strict=True))
    result = torch.full(boxes.shape_of(box), -1)
    buckets = fill_buckets([("a", boxes.whole(shape), tensor.dtype)], size)
    flat = []
    for piece in (piece for pieces in buckets for piece in pieces):
        part = tensor[tuple(slice(each.start, each.stop) for each in piece.box)]
        flat += part.flatten().tolist()
        if common := boxes.overlap(box, piece.box):
            copy_bits(result[common.in_box], part[common.in_piece], common.backwards)
    assert flat == tensor.flatten().tolist()
    assert result.tolist() == tensor.numpy()[index].tolist()
