"""Loads inside vLLM and transformers. vLLM has an environment of its own."""

import json
import os
import sys
import tempfile
from pathlib import Path

from fixtures import capped, hub, launch, servers, vllm_on_cpu
from fixtures.mounts import slow_mount
from runner.jobs import PROGRAMS, Job, with_variables
from runner.results import Bench

OURS = ["--load-format=tensorlift"]
OTHER_SETTINGS = {
    "eager": ["--safetensors-load-strategy=eager"],
    "prefetch": ["--safetensors-load-strategy=prefetch"],
    "multithread": ['--model-loader-extra-config={"enable_multithread_load": true}'],
    "runai": ["--load-format=runai_streamer"],
    "runai, 64 threads": [
        "--load-format=runai_streamer",
        '--model-loader-extra-config={"concurrency": 64}',
    ],
}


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
    """The state is that of the files at `where`, which may be a mount of the model's folder.

    A --model among the flags replaces it.
    """
    python = bench.jobs.build.parent / "venv-vllm/bin/python"
    meeting = Path(tempfile.mkdtemp(dir=os.environ["TENSORLIFT_CACHE"])).resolve()
    words = json.dumps([f"--model={where}", f"-tp={ranks}", *flags])
    script = PROGRAMS / "vllm_rank.py", meeting, words, *bench.jobs.prepare(where, state)
    quiet = {"VLLM_LOGGING_LEVEL": "ERROR", "HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"}
    paths = {"PYTHONPATH": str(PROGRAMS.parent), "PYTHONDONTWRITEBYTECODE": ""}
    variables = vllm_on_cpu.ENVIRONMENT | quiet | paths
    command = [*with_variables(variables), *launch.torchrun(ranks, meeting, *script, python=python)]
    emptying = "sh", "-c", 'rm -f "$0"/* && exec "$@"', meeting  # Each run meets afresh.
    return Job(name, where, state, [*emptying, *command], prepares_itself=True)


def compare_vllm(bench: Bench, case: str, ours: Job, rivals: list[Job], goal: float) -> None:
    bench.at_least(f"vLLM, {case}", ours, rivals, goal)
    if any(each.output["sha256"] != ours.output["sha256"] for each in rivals):
        sys.exit("the parameters are not those that vLLM's own loaders give")


def vllm(bench: Bench) -> None:
    for state, goal in ("cold", 1.2), ("cached", 0.95):
        ours = vllm_job(bench, "tensorlift", llama_folder(bench), state, 1, OURS)
        default = vllm_job(bench, "default", llama_folder(bench), state, 1, [])
        compare_vllm(bench, state, ours, [default], goal)


def compare_on_mount(bench: Bench, ranks: int) -> None:
    with slow_mount(bench.jobs.build, llama_folder(bench)) as point:
        ours, default, *others = (
            vllm_job(bench, name, point, "cold", ranks, flags)
            for name, flags in ({"tensorlift": OURS, "default": []} | OTHER_SETTINGS).items()
        )
        compare_vllm(bench, f"slow mount, -tp={ranks}", ours, [default], 7)
        bench.timer.survey("vLLM's other settings", others, rounds=1)
        compare_vllm(bench, f"slow mount, -tp={ranks}, its best setting", ours, others, 1.2)


def vllm_mount(bench: Bench) -> None:
    compare_on_mount(bench, 1)


def vllm_ranks(bench: Bench) -> None:
    compare_on_mount(bench, 2)


def vllm_remote(bench: Bench) -> None:
    folder = llama_folder(bench)
    with capped.serving(folder / "model.safetensors", 100e9) as counter:
        settings = json.dumps({"urls": {str(folder): counter.url}})
        flags = [*OURS, f"--model-loader-extra-config={settings}"]
        bench.timer.time(job := vllm_job(bench, "tensorlift", folder, "cached", 4, flags))
        bench.at_most("vLLM, bytes that 4 ranks read / model", counter.sent / job.size, 1.1, "x")
    with servers.seaweedfs(bench.jobs.build, bench.folder) as server:
        if not all(server.put(f"llama/{each.name}", each) for each in folder.iterdir()):
            raise RuntimeError("the S3 server does not take the model")
        os.sync()
        settings_by_name = {k: v for k, v in OTHER_SETTINGS.items() if "runai" in k}
        ours, *others = (
            vllm_job(bench, name, folder, "cached", 2, [*flags, "--model=s3://models/llama"])
            for name, flags in ({"tensorlift": OURS} | settings_by_name).items()
        )
        variables = server.environment | {
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
            "VLLM_ASSETS_CACHE": os.environ["TENSORLIFT_CACHE"],
        }
        for job in ours, *others:
            job.command = [*with_variables(variables), *job.command]
        compare_vllm(bench, "from S3, 2 ranks", ours, others, 2)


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


def pretrained_cast(bench: Bench) -> None:
    folder = llama_folder(bench)
    compare_pretrained(bench, "to F32, cold", folder, "cold", "pretrained_float", 1.5)
    compare_pretrained(bench, "to F32, cached", folder, "cached", "pretrained_float", 2.5)


def pretrained_mount(bench: Bench) -> None:
    with slow_mount(bench.jobs.build, llama_folder(bench)) as point:
        compare_pretrained(bench, "slow mount", point, "cold", "pretrained", 12)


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


CASES = (
    pretrained,
    pretrained_cast,
    pretrained_mount,
    pretrained_remote,
    vllm,
    vllm_mount,
    vllm_ranks,
    vllm_remote,
)
