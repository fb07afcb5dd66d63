"""Every container from every provider. The other choices come from TENSORLIFT_SEED."""

import contextlib
import os
import random
import warnings

import faulty
import pytest
import torch
import torch.distributed.checkpoint as dcp
from stores import S3, Azure, Hub
from weights import bits, stepped

import tensorlift

WRITERS = {
    "model.safetensors": lambda state, path: tensorlift.save(state, path),
    "shards/": lambda state, path: tensorlift.save(state, path, None, "200KB", checksum=True),
    "zip.pt": torch.save,
    "legacy.pt": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "distributed/": lambda state, path: dcp.save(state, checkpoint_id=path),
}
PROVIDERS = {
    "disk": None,
    "http": (faulty.Server, None, "{url}"),
    "hub": (Hub, "HF_ENDPOINT", "hf://me/it"),
    "s3": (S3, "AWS_ENDPOINT_URL", "s3://bucket"),
    "azure": (Azure, "AZURE_STORAGE_ENDPOINT", "az://box"),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Return a folder that has each container and two deltas, and the three versions."""
    folder = tmp_path_factory.mktemp("stored")
    torch.manual_seed(0)
    first = {"large": torch.randn(301, 1021).bfloat16(), "cube": torch.randn(17, 33, 65).half()}
    first |= {"transposed": torch.randn(70, 300).T, "scalar": torch.tensor(7)}
    first |= {"index": torch.randint(1 << 40, (64, 64)), "empty": torch.zeros(0, 4)}
    with warnings.catch_warnings(action="ignore"):  # That there is no process group.
        for name, write in WRITERS.items():
            write(first, f"{folder}/{name}")
    states = [{name: tensor.contiguous() for name, tensor in first.items()}]
    for number in 1, 2:
        changed = stepped(states[-1], number)  # A cast need not keep the bits of a NaN.
        states.append({k: v.nan_to_num(0, 0, 0).clamp(-99, 99) for k, v in changed.items()})
        tensorlift.save_delta(*states[-2:], folder / f"{number}.delta")
    return folder, states


@contextlib.contextmanager
def provide(provider, folder, monkeypatch):
    if not PROVIDERS[provider]:
        yield folder
        return
    kind, variable, root = PROVIDERS[provider]
    files = {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}
    with kind(files) as server:
        if variable:
            monkeypatch.setenv(variable, server.url + "/me" * (kind is Azure))
        yield root.format(url=server.url)


def choose_index(chooser, shape):
    def side(size):
        start = chooser.randrange(size)
        return slice(start, chooser.randint(start + 1, size), chooser.choice([1, 1, 3]))

    return tuple(side(size) if size and chooser.random() < 0.4 else slice(None) for size in shape)


def with_gaps(tensor):
    return torch.zeros((*tensor.shape[::-1], 2), dtype=tensor.dtype)[..., 0].permute(
        tuple(reversed(range(tensor.dim())))
    )


@pytest.mark.filterwarnings("ignore:.*(casting|no checksums)")
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("container", WRITERS)
def test_every_load_gives_what_pytorch_does(stored, container, provider, monkeypatch):
    chooser = random.Random(f"{os.environ.get('TENSORLIFT_SEED')} {container} {provider}")
    folder, states = stored
    with provide(provider, folder, monkeypatch) as root:
        for version in 0, 1, 2, 0, 1, 2:
            state, dtype = states[version], chooser.choice([None, torch.float32, torch.bfloat16])
            slices = {name: choose_index(chooser, each.shape) for name, each in state.items()}
            expected = {
                name: each[slices[name]].to(dtype if each.is_floating_point() else None)
                for name, each in state.items()
            }
            deltas = [f"{chooser.choice([root, folder])}/{n + 1}.delta" for n in range(version)]
            options = {"slices": slices, "deltas": deltas, "verify": chooser.random() < 0.5}
            model, way = f"{root}/{container}", chooser.choice(["load", "stream", "load_into"])
            if way == "load_into":
                found = {name: with_gaps(each) for name, each in expected.items()}
                tensorlift.load_into(found, model, **options)
            else:
                found = dict(getattr(tensorlift, way)(model, dtype=dtype, **options))
            assert bits(found) == bits(expected), (way, options)
