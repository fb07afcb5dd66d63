"""Loads inside vLLM and transformers. Those of vLLM need `make integration-check` to have run."""

import json
import os
import sys
import tempfile
from pathlib import Path

from fixtures import hub, launch, vllm_on_cpu
from runner.jobs import PROGRAMS, Job, with_variables
from runner.results import Bench

OURS = ["--load-format=tensorlift"]


def llama_folder(bench: Bench) -> Path:
    model = bench.folder.resolve() / "llama/model.safetensors"
    model.parent.mkdir(exist_ok=True)
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 4}
    kind = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "float16"}
    model.with_name("config.json").write_text(json.dumps(kind | sizes | heads))
    if not model.exists():
        model.hardlink_to(bench.llama())
    return model.parent


def vllm_job(bench: Bench, name: str, where: Path, state: str, ranks: int, flags: list[str]) -> Job:
    """The state is that of the files at `where`, which may be a mount of the model's folder."""
    python = bench.jobs.build.parent / "venv-vllm/bin/python"
    meeting = Path(tempfile.mkdtemp(dir=os.environ["TENSORLIFT_CACHE"])).resolve()
    words = json.dumps([f"--model={where}", f"-tp={ranks}", *flags])
    script = PROGRAMS / "vllm_rank.py", meeting, words, *bench.jobs.prepare(where, state)
    quiet = {"VLLM_LOGGING_LEVEL": "ERROR", "HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"}
    variables = vllm_on_cpu.ENVIRONMENT | quiet | {"PYTHONPATH": str(PROGRAMS.parent)}
    command = [*with_variables(variables), *launch.torchrun(ranks, meeting, *script, python=python)]
    emptying = "sh", "-c", 'rm -f "$0"/* && exec "$@"', meeting  # Each run meets afresh.
    return Job(name, where, state, [*emptying, *command], prepares_itself=True)


def vllm(bench: Bench) -> None:
    for state, goal in ("cold", 1.2), ("cached", 0.95):
        ours = vllm_job(bench, "tensorlift", llama_folder(bench), state, 1, OURS)
        default = vllm_job(bench, "default", llama_folder(bench), state, 1, [])
        bench.at_least(f"vLLM, {state}", ours, [default], goal)
        if ours.output["sha256"] != default.output["sha256"]:
            sys.exit("the parameters are not those of vLLM's default loader")


def compare_pretrained(
    bench: Bench, case: str, where: Path, state: str, way: str, goal: float
) -> None:
    ours, plain = (
        bench.jobs.python(each, way, where / "model.safetensors", state)
        for each in ("tensorlift", "safetensors")
    )
    bench.at_least(f"from_pretrained, {case}", ours, [plain], goal)


def pretrained(bench: Bench) -> None:
    folder = llama_folder(bench)
    compare_pretrained(bench, "cold", folder, "cold", "pretrained", 1.1)
    compare_pretrained(bench, "cached", folder, "cached", "pretrained", 0.95)
    compare_pretrained(bench, "to F32, cold", folder, "cold", "pretrained_float", 1.5)
    compare_pretrained(bench, "to F32, cached", folder, "cached", "pretrained_float", 2.5)


def pretrained_remote(bench: Bench) -> None:
    folder = llama_folder(bench)
    with hub.hub(bench.jobs.build, folder, 0.02) as url:
        ours, stock = (
            bench.jobs.python(each, "pretrained_hub", folder / "model.safetensors", "cached")
            for each in ("tensorlift", "safetensors")
        )
        for job in ours, stock:
            variables = {"HF_ENDPOINT": url, "PYTHONPATH": str(PROGRAMS.parent)}
            job.command = [*with_variables(variables), *job.command]
        bench.at_least("from_pretrained, of a URL", ours, [stock], 2)


CASES = (pretrained, pretrained_remote, vllm)
