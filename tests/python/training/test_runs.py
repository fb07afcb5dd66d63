"""Whole training runs, which are killed, resumed and resharded. The jobs are in runs.py."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fixtures import launch
from forks import run_script
from states import exact
from support import ROOT, hub_model

import tensorlift

pytestmark = pytest.mark.slow


def skip_without_fsdp():
    if torch.__version__ < "2.6":
        pytest.skip("FSDP2 needs a GPU in this PyTorch")


@pytest.mark.parametrize(
    "job",
    [
        "survives_kills 0 50",
        "survives_kills 2 50",
        "changes_world_size",
        "gives_dtensors_back",
        "keeps_what_each_rank_has",
        "fails_on_all_ranks",
    ],
)
def test_a_run(tmp_path, job):
    if job in ("survives_kills 2 50", "changes_world_size", "fails_on_all_ranks"):
        skip_without_fsdp()
    run_script(Path(__file__).with_name("runs.py"), tmp_path, job)


def test_the_example_resumes_and_transformers_opens_its_model(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setenv("HF_HUB_CACHE", str(hub_model("distilbert/distilgpt2").parents[2]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    example = [ROOT / "examples/finetune.py", ROOT / "LICENSE", tmp_path / "run", "--every=2"]
    with subprocess.Popen([sys.executable, *example], stdout=subprocess.PIPE, text=True) as first:
        losses = [first.stdout.readline() for _ in range(4)]  # Saving step 4 waits for step 2.
        first.send_signal(signal.SIGKILL)
    again = subprocess.check_output([sys.executable, *example, "--steps=4"], text=True)
    assert again.splitlines(keepends=True) in (losses[2:], [])
    skip_without_fsdp()
    store = f"--init-method=file://{tmp_path}/store"
    command = launch.torchrun(2, tmp_path, *example, "--steps=5", store)
    assert subprocess.check_output(command, text=True, timeout=600).startswith("step 5:")

    convert = [Path(sys.executable).with_name("tensorlift"), "convert", "--key=model"]
    subprocess.run([*convert, tmp_path / "run/step-5", f"{tmp_path}/out/"], check=True)
    transformers.AutoConfig.from_pretrained("distilbert/distilgpt2").save_pretrained(
        tmp_path / "out"
    )
    kind = transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    assert model.lm_head.weight is model.transformer.wte.weight
    saved = tensorlift.load(tmp_path / "run/step-5", key="model")["transformer.ln_f.weight"]
    assert exact(model.transformer.ln_f.weight.data) == exact(saved)
    assert not torch.equal(
        saved, kind.from_pretrained("distilbert/distilgpt2").transformer.ln_f.weight
    )
