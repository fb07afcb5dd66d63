"""What torch.distributed.checkpoint writes, on real ranks."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from faulty import Server
from fixtures import launch
from support import as_json, peak_memory
from support import tensorlift as command
from torch_states import assert_same

import tensorlift

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[3, 4])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dcp")
    script = Path(__file__).with_name("dcp_ranks.py")
    subprocess.run(launch.torchrun(request.param, folder, script, folder), check=True, timeout=600)
    return folder, torch.load(folder / "whole.pt")


@pytest.mark.parametrize("form", ["plain", "safetensors", "mixed"])
def test_each_form_is_a_model(saved, form, tmp_path):
    path, whole = saved[0] / form, saved[1]
    assert_same(tensorlift.load(path, key="model"), whole)
    slices = {"both": np.s_[1::2, 200:300, ::7], "columns": np.s_[:, 100:900]}
    found = dict(tensorlift.stream(path, key="model", slices=slices, only=slices, budget="1MB"))
    assert_same(found, {name: whole[name][index] for name, index in slices.items()})
    command("convert", path, tmp_path, "--key", "model", "--dtype", "BF16")
    casts = {k: v.bfloat16() if v.is_floating_point() else v for k, v in whole.items()}
    assert_same(safetensors.torch.load_file(tmp_path / "model.safetensors"), casts)
    assert tensorlift.inspect(tmp_path)["__metadata__"] == {"format": "pt"}
    assert [each.name for each in tmp_path.iterdir()] == ["model.safetensors"]


def test_other_items_give_their_tensors_and_values(saved):
    header = tensorlift.inspect(saved[0] / "plain")
    assert header["__metadata__"] == {"epoch": "3", "optimizer.lr": "0.5", "pair.1": "1"}
    found = tensorlift.load(saved[0] / "plain", only=["pair.*", "optimizer.*"], verify=True)
    assert_same(found, {"pair.0": saved[1]["t"], "optimizer.state.0": saved[1]["rows"]})
    assert "would run" not in command("inspect", saved[0] / "plain").stdout


def test_a_url_is_opened_without_its_tensors(saved):
    with Server(
        {each.name: each.read_bytes() for each in (saved[0] / "plain").iterdir()}
    ) as server:
        url = server.url + "/"
        assert "rows" in tensorlift.inspect(url, key="model")
        assert server.sent < 100_000
        assert_same(tensorlift.load(url, key="model"), saved[1])


def test_damage_and_missing_ranks_are_found(saved, tmp_path):
    plain = shutil.copytree(saved[0] / "plain", tmp_path / "plain")
    content = bytearray((plain / "__1_0.distcp").read_bytes())
    content[len(content) // 2] ^= 1
    (plain / "__1_0.distcp").write_bytes(content)
    assert len(as_json("verify", plain, status=1)["damaged"]) == 1
    (plain / "__1_0.distcp").unlink()
    assert "__1_0.distcp" in command("inspect", plain, status=1).stderr
    variant = shutil.copytree(saved[0] / "safetensors", tmp_path / "variant")
    assert "--force" in command("convert", variant, variant, status=1).stderr
    next(variant.glob("shard-00002-*")).unlink()
    assert "rank may be missing" in command("inspect", variant, status=1).stderr


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_an_export_takes_bounded_memory(tmp_path):
    import torch.distributed.checkpoint as dcp

    dcp.save({"w": torch.ones(150, 1 << 20)}, checkpoint_id=tmp_path / "in")
    assert peak_memory("convert", tmp_path / "in", tmp_path / "out", "--no-durable") < 256 << 20
