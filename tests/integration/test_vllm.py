"""The plug-in in vLLM's official wheel: every parameter is what the default loader gives."""

import functools
import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from engine_ranks import LAYOUTS, layouts_of, run_ranks, size_of
from fixtures import vllm_on_cpu
from small_models import MODELS

import tensorlift

CASES = {name: (name, []) for name in MODELS if name != "deepseek"} | {
    "expert parallel": ("experts", ["--enable-expert-parallel", "--enable-ep-weight-filter"]),
    "cast": ("llama", ["--dtype=float16"]),
    "reload": ("llama", []),
    "url": ("untied", []),
    "reload from a url": ("tied", []),
}


def run_vllm(size, cases, **variables):
    return run_ranks("vllm_rank.py", size, cases, vllm_on_cpu.ENVIRONMENT | variables)


@functools.cache
def load_all(models, size):
    with (
        tensorlift.serve(models / "untied", companions=True) as untied,
        tensorlift.serve(models / "tied", companions=True) as tied,
    ):
        urls, cases = {"url": untied.url, "reload from a url": tied.url}, {}
        for (layout, (tensor, pipeline)), case in itertools.product(
            layouts_of(size).items(), CASES
        ):
            name, flags = CASES[case]
            flags = [*flags, f"-tp={tensor}", f"-pp={pipeline}", "--skip-tokenizer-init"]
            ours = f"--model={urls.get(case, models / name)}", "--load-format=tensorlift"
            cases[layout, case, "theirs"] = [f"--model={models / name}", *flags], "reload" in case
            cases[layout, case, "ours"] = [*ours, *flags], "reload" in case
        return run_vllm(size, cases, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_parameter_is_the_default_loader_s(models, layout, case):
    outcomes = load_all(models, size_of(layout))
    both = (outcomes((layout, case, side)) for side in ("theirs", "ours"))
    for theirs, ours in zip(*both, strict=True):
        assert ours["digests"] == theirs["digests"]
        assert len(set(ours["digests"].values())) > 4
        assert theirs["reports"] == []
        (report,) = ours["reports"]
        assert report["planned_bytes"] > 0
        assert report["is_shared"] == (layout != "1")
        assert case in ("neox", "fp8") or report["fallbacks"] == {}
        assert ours["name"].startswith("http://") == ("url" in case)


UPDATED = {x: CASES[x] for x in ("llama", "tied", "expert parallel", "gpt2", "neox", "fp8", "cast")}
UPDATED |= dict.fromkeys(["experts", "repacked"], CASES["experts"]) | {"disturbed": CASES["llama"]}


def publish_steps(model, folder):
    """Write five versions, and the last as a plain model too."""
    state, publisher = tensorlift.load(model), tensorlift.Publisher(folder / "published")
    for _ in range(5):
        for tensor in state.values():
            flat = tensor.view(-1).view(torch.uint8)[:: tensor.dtype.itemsize]
            flat[torch.randint(len(flat), [len(flat) // 50 + 1])] ^= 2
        publisher.publish(state)
    publisher.wait()
    tensorlift.save(state, f"{folder}/last/")
    for name in "published", "last":
        shutil.copy(model / "config.json", folder / name)


@functools.cache
def update_all(models):
    for name in {name for name, _ in UPDATED.values()}:
        publish_steps(models / name, models / f"{name}-steps")
    engine, cases = '--weight-transfer-config={"backend": "tensorlift"}', {}
    with tensorlift.serve(models / "tied-steps/published", companions=True) as server:
        for case, (name, flags) in UPDATED.items():
            steps, flags = models / f"{name}-steps", [*flags, "-tp=2", "--skip-tokenizer-init"]
            published = server.url if case == "tied" else str(steps / "published")
            repacks, disturbs = case == "repacked", case == "disturbed"
            updates = (
                published,
                [1, 2, 3, 5],
                4 if repacks or case == "fp8" else 1 + disturbs,
                disturbs,
            )
            for side, words, does in [
                ("fresh", [f"--model={steps / 'last'}"], (repacks, None)),
                ("newest", [f"--model={published}", "--load-format=tensorlift"], (repacks, None)),
                ("updated", [f"--model={models / name}", engine], (False, updates)),
            ]:
                cases[case, side] = [*words, *flags], *does, repacks
        return run_vllm(2, cases, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("case", UPDATED)
def test_after_updates_every_parameter_is_that_of_a_fresh_load(models, case):
    sides = (update_all(models)((case, side)) for side in ("fresh", "updated", "newest"))
    for fresh, updated, newest in zip(*sides, strict=True):
        assert fresh["digests"] == updated["digests"] == newest["digests"]


def test_a_name_on_the_hub_and_its_url_load_with_their_tokenizer(tmp_path):
    name, ours = "distilbert/distilgpt2", "--load-format=tensorlift"
    relu = f"--hf-overrides={json.dumps({'activation_function': 'relu'})}"
    cases = [[f"--model=hf://{name}", ours], [f"--model={name}", ours], [f"--model={name}"]]
    try:
        tensorlift.inspect(f"hf://{name}")
    except OSError as failure:
        pytest.skip(f"the Hub cannot be reached: {failure}")
    cases = {at: ([*words, relu], False) for at, words in enumerate(cases)}
    outcomes = run_vllm(1, cases, HF_HOME=str(tmp_path))
    (from_url,), (by_name,), (theirs,) = map(outcomes, cases)
    assert from_url["digests"] == by_name["digests"] == theirs["digests"]
    assert by_name["reports"][0]["fallbacks"] == {}  # Though it downloads with threads.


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
