"""The plug-in in vLLM's official wheel: every parameter is what the default loader gives."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import transformers as hf
from fixtures import launch, vllm_on_cpu

import tensorlift

ROOT = Path(__file__).parents[2]
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 500}
SIZES |= {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 32}
VISION = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "image_size": 28}
VISION |= {"num_attention_heads": 4, "patch_size": 14, "hidden_act": "relu"}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
# The wheel has no kernels for the CPU, and a model looks those of GELU up when it is built.
MODELS = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)),
    "tied": lambda: hf.Qwen2ForCausalLM(hf.Qwen2Config(**SIZES, tie_word_embeddings=True)),
    "experts": lambda: hf.Qwen3MoeForCausalLM(hf.Qwen3MoeConfig(**SIZES, **EXPERTS)),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(n_embd=256, n_layer=2, n_head=8, activation_function="relu")
    ),
    "neox": lambda: hf.GPTNeoXForCausalLM(
        hf.GPTNeoXConfig(
            **{k: v for k, v in SIZES.items() if k != "num_key_value_heads"}, hidden_act="relu"
        )
    ),
    "llava": lambda: hf.LlavaForConditionalGeneration(
        hf.LlavaConfig(
            vision_config=hf.CLIPVisionConfig(**VISION),
            text_config=hf.LlamaConfig(**SIZES),
            image_token_index=499,
            projector_hidden_act="relu",
        )
    ),
    "fp8": lambda: MODELS["llama"](),
    "untied": lambda: MODELS["llama"](),
}
LAYOUTS = {"1": (1, 1), "2": (2, 1), "4": (4, 1), "2x2": (2, 2)}  # Tensor and pipeline ranks.
CASES = {name: (name, []) for name in MODELS} | {
    "expert parallel": ("experts", ["--enable-expert-parallel", "--enable-ep-weight-filter"]),
    "cast": ("llama", ["--dtype=float16"]),
    "reload": ("llama", []),
    "url": ("untied", []),
    "reload from a url": ("tied", []),
}


def quantise(folder):
    state = tensorlift.load(folder)
    for name in [name for name in state if name.endswith("proj.weight")]:
        scale = state[name].float().abs().max() / 448
        state[name] = (state[name] / scale).to(torch.float8_e4m3fn)
        state[f"{name}_scale"] = scale
    tensorlift.save(state, folder)
    return {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}


def write_model(name, folder):
    torch.manual_seed(0)
    model = MODELS[name]().to(torch.bfloat16)
    for parameter in model.parameters():
        parameter.data.normal_()
    model.save_pretrained(folder, max_shard_size="2MB")
    if name == "llava":  # These are the names that published checkpoints have.
        tower = "vision_tower.", "vision_tower.vision_model."
        tensorlift.save({k.replace(*tower): v for k, v in tensorlift.load(folder).items()}, folder)
    # This config claims a tie that the weights do not have, which vLLM learns from the headers.
    changes = {"tie_word_embeddings": True} if name == "untied" else {}
    changes |= quantise(folder) if name == "fp8" else {}
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in MODELS:
        write_model(name, folder / name)
    return folder


def run_ranks(size, cases, **variables):
    paths = {"PYTHONPATH": str(ROOT / "bench")}
    environment = os.environ | vllm_on_cpu.ENVIRONMENT | paths | variables
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cases.json").write_text(json.dumps(cases))
        command = launch.torchrun(size, folder, Path(__file__).with_name("vllm_rank.py"), folder)
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=900
        )
        return {path.stem: json.loads(path.read_text()) for path in folder.glob("*-*.json")}, result


@functools.cache
def load_all(models, layout):
    """One launch serves all the cases, since starting vLLM takes longer than they do."""
    tensor, pipeline = LAYOUTS[layout]
    common = [f"-tp={tensor}", f"-pp={pipeline}", "--skip-tokenizer-init"]
    with (
        tensorlift.serve(models / "untied", companions=True) as untied,
        tensorlift.serve(models / "tied", companions=True) as tied,
    ):
        urls, cases = {"url": untied.url, "reload from a url": tied.url}, []
        for case, (name, flags) in CASES.items():
            ours = [f"--model={urls.get(case, models / name)}", "--load-format=tensorlift"]
            for words in [f"--model={models / name}"], ours:
                cases.append([[*words, *common, *flags], "reload" in case])
        return run_ranks(tensor * pipeline, cases, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_parameter_is_the_default_loader_s(models, layout, case):
    found, result = load_all(models, layout)
    number = 2 * list(CASES).index(case)
    for rank in range(LAYOUTS[layout][0] * LAYOUTS[layout][1]):
        assert f"{number + 1}-{rank}" in found, result.stderr[-8000:]
        theirs, ours = found[f"{number}-{rank}"], found[f"{number + 1}-{rank}"]
        assert ours["digests"] == theirs["digests"]
        assert len(set(ours["digests"].values())) > 4
        assert theirs["report"] is None
        assert ours["report"]["planned_bytes"] > 0
        assert case in ("neox", "fp8") or ours["report"]["fallbacks"] == {}
        assert ours["name"].startswith("http://") == ("url" in case)


def test_a_name_on_the_hub_and_its_url_load_with_their_tokenizer():
    name, ours = "distilbert/distilgpt2", "--load-format=tensorlift"
    relu = f"--hf-overrides={json.dumps({'activation_function': 'relu'})}"
    cases = [[f"--model=hf://{name}", ours], [f"--model={name}", ours], [f"--model={name}"]]
    try:
        tensorlift.inspect(f"hf://{name}")
    except OSError as failure:
        pytest.skip(f"the Hub cannot be reached: {failure}")
    found, result = run_ranks(1, [[[*words, relu], False] for words in cases])
    assert len(found) == 3, result.stderr[-8000:]
    assert found["0-0"]["digests"] == found["1-0"]["digests"] == found["2-0"]["digests"]


def test_the_plug_in_imports_nothing_until_vllm_does():
    script = """if True:
        import sys, vllm.plugins
        before = set(sys.modules)
        found = vllm.plugins.plugins_to_load("vllm.general_plugins")
        (ours,) = [each for each in found if each.name == "tensorlift"]
        ours.load()()
        print([x for x in set(sys.modules) - before if x.startswith(("vllm", "torch"))])
    """
    environment = os.environ | vllm_on_cpu.ENVIRONMENT
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.splitlines()[-1] == "[]"
