"""PyTorch's files wherever a model goes: commands, URLs, folders and other programs."""

import hashlib
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
import torch_files
from faulty import Server
from support import ROOT, as_json, peak_memory
from support import tensorlift as command
from torch.utils.serialization import config
from torch_states import FORMATS, assert_same, save

import tensorlift

PUBLIC = ROOT.parent / "shared/torch-files"


@pytest.fixture(scope="module")
def large():
    base = torch.randn(1500, 1001)
    return {"plain": base, "transposed": base.t(), "stepped": base[::3, 5::2], "tied": base}


@FORMATS
@pytest.mark.parametrize("has_overlap", [False, True])
def test_large_tensors_work_wherever_a_model_does(tmp_path, large, is_zip, has_overlap):
    state = large | {"windows": large["plain"][:900].unfold(1, 4, 3)} if has_overlap else large
    path, out = save({"net": state}, tmp_path / "m.pt", is_zip), tmp_path / "out.safetensors"
    command("convert", path, out, "--key", "net")
    assert_same(safetensors.torch.load_file(out), state)
    assert tensorlift.inspect(out)["__metadata__"] == {"format": "pt"}
    assert tensorlift.diff(save(state, tmp_path / "flat.pt", is_zip), out)["same"]
    targets = {name: torch.empty(each.shape) for name, each in state.items()}
    tensorlift.load_into(targets, path, key="net")
    assert_same(targets, state)

    def halves(weights):
        return {k: torch.empty(v[:, 1::2].shape).copy_(v[:, 1::2]) for k, v in weights}

    with Server({"m.pt": path.read_bytes()}) as server:
        url = server.url + "/m.pt"
        assert set(tensorlift.inspect(url, key="net")) == set(state)
        assert server.sent < 20_000
        found = tensorlift.load_through(halves, url, key="net", only="*")
    assert_same(found, halves(state.items()))
    assert as_json("hash", path)["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public files are not here")
@pytest.mark.filterwarnings("ignore:.*left out")
def test_public_files_load_and_have_their_digests():
    digests = json.loads((PUBLIC / "sha256.json").read_text())
    for path in PUBLIC.glob("*/*"):
        loaded = tensorlift.load(path, "numpy")
        found = {name: hashlib.sha256(each.tobytes()).hexdigest() for name, each in loaded.items()}
        assert found, path
        assert found == digests.get(str(path.relative_to(PUBLIC)), found), path


def test_a_key_selects_from_safetensors_too(tmp_path):
    state = {"a.w": torch.ones(2), "ab": torch.ones(3), "b.w": torch.zeros(2)}
    tensorlift.save(state, path := tmp_path / "m.safetensors", checksum=True)
    assert_same(tensorlift.load(path, key="b", verify=True), {"w": state["b.w"]})
    assert "--force" in command("convert", path, path, "--key", "a", status=1).stderr


@pytest.mark.filterwarnings("ignore:.*(quantize|experimental|beta)")
@FORMATS
def test_what_cannot_be_read_is_refused_by_name(tmp_path, is_zip):
    refused = {
        "sparse": torch.eye(3).to_sparse(),
        "quantised": torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8),
        "complex128": torch.ones(2, dtype=torch.complex128),
        "meta": torch.ones(2, device="meta"),
        "NumPy": np.ones(2),
    }
    path = save(refused | {"w": torch.ones(2)}, tmp_path / "m", is_zip)
    with pytest.warns(UserWarning, match='5 tensors are left out, such as "sparse"'):
        assert list(tensorlift.load(path)) == ["w"]
    for name in refused:
        assert name in command("load", path, "--only", name, status=1).stderr.split("read: ")[1]
    assert "none of its" in command("convert", save(refused, path), tmp_path / "o", status=1).stderr


@pytest.mark.slow
def test_a_large_transposed_tensor_is_converted_in_bounded_memory(tmp_path):
    state = {"t": torch.arange(9000 * 8001, dtype=torch.int32).view(9000, 8001).t()}
    out = tmp_path / "out.safetensors"
    assert peak_memory("convert", save(state, tmp_path / "m"), out, "--no-durable") < 256 << 20
    assert torch.equal(tensorlift.load(out)["t"], state["t"])


def test_nothing_is_run_and_inspect_says_what_would_be(tmp_path):
    harm = torch_files.call("os.mkdir", str(tmp_path / "ran"))
    (tmp_path / "m").write_bytes(torch_files.archive({"x": harm, "w": torch_files.tensor()}))
    assert list(tensorlift.load(tmp_path / "m")) == ["w"]
    lines = command("inspect", tmp_path / "m").stdout.splitlines()
    assert "  torch._utils._rebuild_tensor_v2" in lines
    assert [each for each in lines if "would run" in each] == [
        "  os.mkdir  (torch.load would run this)"
    ]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_assembled", [False, True])
def test_verify_checks_the_crcs(tmp_path, is_assembled):
    state = {"a": torch.full((9,), 7.0), "b": torch.ones(1).expand(1 + is_assembled)}
    content = save(state, path := tmp_path / "m").read_bytes()
    assert as_json("verify", path)["verified"] == 2
    at = content.index(state["a"].numpy().tobytes())
    path.write_bytes(content[:at] + b"1" + content[at + 1 :])
    assert list(as_json("verify", path, status=1)["damaged"]) == ["a"]
    assert "CRC" in command("convert", path, tmp_path / "out/", status=1).stderr
    with pytest.raises(tensorlift.SafetensorError, match='"a" is damaged'):
        tensorlift.load(path, verify=True)
    path.write_bytes(content.replace(b"X\x01\0\0\0a", b"X\x01\0\0\0c"))
    assert set(as_json("verify", path, status=1)["damaged"]) == {"b", "c"}


def test_a_file_without_crcs_is_unchecked(tmp_path):
    with config.patch({"save.compute_crc32": False}):
        save({"a": torch.ones(9)}, tmp_path / "m")
    assert as_json("verify", tmp_path / "m")["unchecked"] == 1


def test_a_recompressed_zip_says_how_to_mend_it(tmp_path):
    state = {"w": torch.arange(99.0), "none": torch.ones(0)}
    zipfile.ZipFile(save(state, tmp_path / "m.pt")).extractall(tmp_path)
    subprocess.run(
        [sys.executable, "-m", "zipfile", "-c", "small.pt", "m"], cwd=tmp_path, check=True
    )
    with pytest.raises(tensorlift.SafetensorError, match="zip -0 -r"):
        tensorlift.load(tmp_path / "small.pt")
    with zipfile.ZipFile(tmp_path / "mended.pt", "w") as file:
        file.comment = b"-" * 9000
        for each in [tmp_path / "m", *(tmp_path / "m").rglob("*")]:
            file.write(each, each.relative_to(tmp_path))
    assert_same(tensorlift.load(tmp_path / "mended.pt"), state)


@FORMATS
def test_the_drop_in_refuses_them_and_convert_does_not_replace_them(tmp_path, is_zip):
    path = save({"w": torch.ones(2)}, tmp_path / "pytorch_model.bin", is_zip)
    for model in path, tmp_path:
        with pytest.raises((tensorlift.SafetensorError, FileNotFoundError)):
            tensorlift.safe_open(model, "pt")
    assert "--force" in command("convert", path, path, status=1).stderr
    command("convert", tmp_path, tmp_path)
    assert {each.name for each in tmp_path.iterdir()} == {path.name, "model.safetensors"}
    assert torch.load(path, weights_only=False)["w"].tolist() == [1, 1]


@pytest.mark.slow
def test_a_pipeline_of_bin_files_is_converted_and_loaded(tmp_path):
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[32], **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(
        folder := tmp_path / "in"
    )
    (folder / "unet/diffusion_pytorch_model.safetensors").unlink()
    save(unet.state_dict(), folder / "unet/diffusion_pytorch_model.bin", is_zip=False)
    command("convert", folder, tmp_path / "out")
    for found in (
        diffusers.DiffusionPipeline.from_pretrained(tmp_path / "out", use_safetensors=True),
        tensorlift.from_pretrained(diffusers.DiffusionPipeline, folder),
    ):
        assert_same(found.unet.state_dict(), unet.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_a_folder_of_pytorch_model_bin_is_a_model(tmp_path, shards):
    import transformers as hf

    model = hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=8, n_layer=2, n_head=2, vocab_size=9))
    model.config.save_pretrained(folder := tmp_path / "model")
    state, places = model.state_dict(), {}
    for at in range(shards):
        file = f"pytorch_model-{at + 1:05}-of-00002.bin" if shards > 1 else "pytorch_model.bin"
        places |= dict.fromkeys(names := list(state)[at::shards], file)
        save({name: state[name] for name in names}, folder / file, is_zip=False)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    files = {each.name: each.read_bytes() for each in folder.iterdir()}
    with Server(files) as unlisted, tensorlift.serve(folder, companions=True) as served:
        for where in folder, unlisted.url + "/", served.url:
            found = tensorlift.from_pretrained(hf.AutoModelForCausalLM, where)
            assert_same(found.state_dict(), state)
        assert_same(tensorlift.load(tensorlift.fetch(served.url)), state)
        pulled = command("pull", served.url, tmp_path / "pulled", status=shards - 1)
    assert "convert" in pulled.stderr if shards > 1 else len(tensorlift.load(tmp_path / "pulled"))
    command("convert", folder, tmp_path / "out/")
    assert_same(hf.AutoModelForCausalLM.from_pretrained(tmp_path / "out").state_dict(), state)
