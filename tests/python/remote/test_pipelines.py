"""Diffusers pipelines, variants, and the modules of sentence-transformers."""

import json

import pytest
import torch
from faulty import model_bytes, read_files, sharded_files, write_files
from stores import S3, Hub
from support import as_json, tensorlift

import tensorlift as package

pytestmark = pytest.mark.filterwarnings("ignore:.*(second copy|files beside them)")

STEM = "diffusion_pytorch_model"


def shards(folder, variant, seed):
    names = [f"{STEM}{variant}-0000{i}-of-00002.safetensors" for i in (1, 2)]
    files = sharded_files(names, seed)
    files[f"{STEM}.safetensors.index{variant}.json"] = files.pop("model.safetensors.index.json")
    return {f"{folder}/{name}": content for name, content in files.items()}


PARTS = dict.fromkeys(["unet", "vae", "text_encoder", "tokenizer"], ("library", "Class"))
COMMON = {
    "model_index.json": json.dumps(
        PARTS | {"safety_checker": [None, None], "_version": "1"}
    ).encode(),
    "unet/config.json": b"{}",
    "tokenizer/vocab.json": b"{}",
    "text_encoder/config.json": b'{"dtype": "float32"}',
    "text_encoder/model.safetensors": model_bytes(1, 1),
}
DEFAULT = shards("unet", "", 2) | {f"vae/{STEM}.safetensors": model_bytes(1, 4)}
FP16 = shards("unet", ".fp16", 5) | {f"vae/{STEM}.fp16.safetensors": model_bytes(1, 7)}
OTHERS = {
    f"unet/{STEM}.bin": b"no",
    "vae_onnx/model.onnx": b"no",
    "all.safetensors": model_bytes(1),
}


@pytest.fixture(params=["hub", "s3"])
def url(request, monkeypatch):
    files = COMMON | DEFAULT | FP16 | OTHERS
    with Hub(files) as hub, S3({f"sd/{name}": content for name, content in files.items()}) as s3:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
        yield "hf://me/it" if request.param == "hub" else "s3://bucket/sd"


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "sd", COMMON | DEFAULT | FP16)


@pytest.mark.parametrize(("flags", "weights"), [([], DEFAULT), (["--variant=fp16"], FP16)])
def test_a_pull_takes_one_variant_of_each_component(url, flags, weights, tmp_path):
    report = as_json("pull", url, tmp_path, *flags)
    assert report["shards"] == 4
    assert any("not the safetensors files beside them" in each for each in report["warnings"])
    assert read_files(tmp_path) == COMMON | weights
    again = as_json("pull", url, tmp_path, *flags)
    assert again["resumed_bytes"] == again["bytes"]
    assert read_files(as_json("pull", url, *flags)["path"]) == COMMON | weights


def test_variants_lie_side_by_side_and_are_replaced_apart(folder, tmp_path):
    for newer in ({}, shards("unet", ".fp16", 9), shards("unet", "", 11)):
        write_files(folder, newer)
        for variant in (None, "fp16"):
            with package.serve(folder, companions=True, variant=variant) as server:
                tensorlift("pull", server.url, tmp_path / "copy")
        assert read_files(tmp_path / "copy") == read_files(folder)


def test_a_cached_pipeline_opens_offline(url, monkeypatch):
    path = package.fetch(url, variant="fp16")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert package.fetch(url, variant="fp16") == path


def test_a_variant_that_is_absent_is_an_error(folder):
    assert 'no component has weights of the variant "bf16"' in (
        tensorlift("inspect", folder, "--variant=bf16", status=1).stderr
    )
    assert (
        'variant "bf16"' in tensorlift("inspect", folder / "vae", "--variant=bf16", status=1).stderr
    )


def test_inspect_goes_component_by_component(folder):
    expected = {name: as_json("inspect", folder / name) for name in ("text_encoder", "unet", "vae")}
    assert as_json("inspect", folder) == expected
    assert "fp16" in package.inspect(folder, variant="fp16")["unet"]["0.small"]["file"]
    text = tensorlift("inspect", folder).stdout
    assert "weights in 3 components" in text
    assert "\nunet: 8 tensors" in text


def test_a_load_asks_for_a_component(folder):
    assert "in a folder below it" in tensorlift("load", folder, status=1).stderr


def test_verify_names_the_damaged_component(folder, tmp_path):
    tensorlift("convert", folder, tmp_path / "out", "--checksum")
    assert as_json("verify", tmp_path / "out", "--require-checksums")["verified"] == 16
    with (tmp_path / "out/text_encoder/model.safetensors").open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    report = as_json("verify", tmp_path / "out", status=1)
    assert (list(report["damaged"]), report["verified"]) == (["text_encoder/large"], 15)
    assert (
        "\nvae: 4 of 4 tensors verified\n"
        in tensorlift("verify", tmp_path / "out", status=1).stdout
    )


@pytest.mark.parametrize("words", [["out.safetensors"], ["out", "--only=a"]])
def test_a_pipeline_is_converted_only_whole(folder, words, tmp_path):
    assert (
        "name a component" in tensorlift("convert", folder, *words, status=2, cwd=tmp_path).stderr
    )
    assert list(tmp_path.iterdir()) == [folder]


def test_a_server_without_companions_has_the_components_weights(folder):
    with package.serve(folder, resident=True, variant="fp16") as server:
        assert as_json("diff", server.url + "vae", folder / f"vae/{STEM}.fp16.safetensors")["same"]
        assert len(package.inspect(server.url + "unet")) == 8


def test_a_component_without_safetensors_is_warned_of(folder, tmp_path):
    (folder / "text_encoder/model.safetensors").rename(folder / "text_encoder/tf_model.h5")
    assert "text_encoder/: this component is left out" in tensorlift("inspect", folder).stderr


def test_the_modules_of_a_sentence_transformer_come_along(tmp_path):
    files = {"modules.json": b'[{"path": ""}, {"path": "2_Dense"}, {"path": "../out"}]'}
    files |= {"model.safetensors": model_bytes(1), "2_Dense/model.safetensors": model_bytes(1, 3)}
    files |= {"2_Dense/config.json": b"{}"}
    source = write_files(tmp_path / "in", files)
    with package.serve(source, companions=True) as server:
        package.pull(server.url, tmp_path / "pulled")
    with package.serve(source) as server, pytest.raises(FileNotFoundError):
        package.inspect(server.url + "2_Dense/")
    tensorlift("convert", source, tmp_path / "converted")
    assert read_files(tmp_path / "pulled") == read_files(tmp_path / "converted") == files
    assert "large" in package.inspect(source)


@pytest.mark.slow
def test_diffusers_runs_what_is_served_pulled_and_converted(tmp_path):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = diffusers.UNet2DModel(8, block_out_channels=(8, 8), norm_num_groups=4, **blocks)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(tmp_path / "in")
    pipeline.save_pretrained(tmp_path / "in", variant="ema", max_shard_size="20KB")
    with package.serve(tmp_path / "in", companions=True, variant="ema") as server:
        package.pull(server.url, tmp_path / "pulled")
        tensorlift(
            "convert", server.url, tmp_path / "converted", "--dtype=F64", "--max-shard-size=40KB"
        )

    def generate(each):
        return each(generator=torch.manual_seed(0), num_inference_steps=2, output_type="np").images

    for folder, variant in (("pulled", "ema"), ("converted", None)):
        loaded = diffusers.DiffusionPipeline.from_pretrained(tmp_path / folder, variant=variant)
        assert (generate(loaded.to(torch.float32)) == generate(pipeline)).all()
