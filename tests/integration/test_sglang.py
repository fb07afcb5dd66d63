"""The plug-in in SGLang's official wheel: every parameter is what SGLang alone gives."""

import functools
import itertools
import os
import subprocess
import sys

import pytest
from engine_ranks import LAYOUTS, layouts_of, run_ranks, size_of

import tensorlift

ENVIRONMENT = {
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_USE_MESSAGE_QUEUE_BROADCASTER": "0",
    "SGLANG_NCCL_SO_PATH": os.devnull,  # With NCCL there, it wants a GPU.
    "SGLANG_SORT_WEIGHT_FILES": "1",  # Each rank starts with another file.
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}
CASES = {name: (name, []) for name in ("llama", "tied", "experts", "gpt2", "deepseek", "fp8")} | {
    "expert parallel": ("experts", ["--ep-size={tensor}"]),
    "cast": ("llama", ["--dtype=float16"]),
    "alone": ("llama", ['--model-loader-extra-config={{"share": false, "num_threads": 2}}']),
    "url": ("tied", []),
    "update": ("llama", []),
    "update from a url": ("tied", []),
}
# SGLang cannot divide GPT-2 into stages.
PAIRS = [each for each in itertools.product(LAYOUTS, CASES) if each != ("2x2", "gpt2")]


def arguments_of(layout, case, model, is_ours):
    tensor, pipeline = LAYOUTS[layout]
    words = [f"--model-path={model}", f"--tp-size={tensor}", f"--pp-size={pipeline}"]
    words += [each.format(tensor=tensor) for each in CASES[case][1] if is_ours or case != "alone"]
    return [*words, "--skip-tokenizer-init"], str(model) if "update" in case else None, is_ours


@functools.cache
def load_all(models, size):
    """The hooks cannot be taken off again, so the cases with them come last."""
    with tensorlift.serve(models / "tied", companions=True) as server:
        cases = {}
        for is_ours, (layout, case) in itertools.product((False, True), PAIRS):
            model = server.url if is_ours and "url" in case else models / CASES[case][0]
            if layout in layouts_of(size):
                cases[layout, case, is_ours] = arguments_of(layout, case, model, is_ours)
        return run_ranks("sglang_rank.py", size, cases, ENVIRONMENT | {"TENSORLIFT_SGLANG": "1"})


@pytest.mark.parametrize(("layout", "case"), PAIRS)
def test_every_parameter_is_the_default_loader_s(models, layout, case):
    outcomes = load_all(models, size_of(layout))
    both = (outcomes((layout, case, is_ours)) for is_ours in (False, True))
    for theirs, ours in zip(*both, strict=True):
        assert ours["digests"] == theirs["digests"]
        assert len(set(ours["digests"].values())) > 4
        assert theirs["reports"] == []
        assert len(ours["reports"]) == 1 + ("update" in case)
        assert ours["reports"][0]["is_shared"] == (layout != "1" and case != "alone")
        for report in ours["reports"]:
            assert report["planned_bytes"] > 4 * report["fallback_bytes"]
            assert case in ("deepseek", "fp8") or report["fallbacks"] == {}
        assert ours["name"].startswith("127.0.0.1-") == ("url" in case)


def test_the_plug_in_does_nothing_unless_it_is_switched_on():
    script = """if True:
        import sys, importlib.metadata
        found = importlib.metadata.entry_points(group="sglang.srt.plugins")
        found["tensorlift"].load()()
        print([x for x in sys.modules if x.startswith(("sglang", "torch"))])
    """
    environment = os.environ | {"TENSORLIFT_SGLANG": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "[]\n"
