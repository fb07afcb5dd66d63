"""Run the examples in the README and the docs, and follow their links."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import warnings

import faulty
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint
from stores import S3
from support import BUILD, ROOT, examples

import tensorlift

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
# The recipes there change the library itself, and have a test of their own.
USER_PAGES = [page for page in PAGES if page != "docs/architecture.md"]
STANDINS = BUILD / "tests/c/standin"
# What would take minutes, install something or never return.
SHELL = """set -euo pipefail
make() { command make --dry-run -C "$ROOT" "$@" >/dev/null; }
pip() { :; }
vllm() { :; }
sglang() { :; }
tensorlift() {
    case "$1 ${2-}" in
    "serve "*) coproc { exec "$PROGRAM" "$@"; }; trap "kill $!" EXIT; read -r <&"${COPROC[0]}" ;;
    "tune "[!-]*) command tensorlift "$@" --seconds 0.3 ;;
    *) command tensorlift "$@" ;;
    esac
}
"""


def pages_with(language):
    return [page for page in USER_PAGES if examples(page, language)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("manual")
    config = transformers.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=2, n_positions=64)
    config.to_json_file(folder / "config.json")
    state = transformers.GPT2Model(config).state_dict()
    tensorlift.save(state, f"{folder}/gpt2/")
    config.to_json_file(folder / "gpt2/config.json")
    letters = {chr(ord("!") + number): number for number in range(100)}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(folder / "gpt2")
    tensorlift.save(state, folder / "llama", max_shard_size="60KB")
    torch.save({"state_dict": state, "epoch": 3}, folder / "last.ckpt")
    with warnings.catch_warnings(action="ignore"):  # That there is no process group.
        torch.distributed.checkpoint.save({"model": state}, checkpoint_id=folder / "step-1000")
    (folder / "loras").mkdir()
    (folder / "pipeline/unet").mkdir(parents=True)
    (folder / "pipeline/model_index.json").write_text('{"unet": ["diffusers", "UNet2DModel"]}')
    tensorlift.save(state, folder / "pipeline/unet/diffusion_pytorch_model.fp16.safetensors")
    for name in ("model", "lora", "style", "loras/one"):
        tensorlift.save({"a": np.ones(4)}, folder / f"{name}.safetensors", {"ss_steps": "1"})
    (folder / "kv-cache.bin").write_bytes(bytes(1 << 16))
    (folder / "train.py").write_text("import sys; assert sys.argv[1:] == ['--epochs', '3']")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "scripts").mkdir()
    (folder / "scripts/install-packages").symlink_to(shutil.which("true"))
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", folder / ".local"],
        check=True,
        capture_output=True,
    )
    return folder


@pytest.fixture
def localize(files, tmp_path, monkeypatch):
    """Enter a folder that has the examples' files. Return a function that aims them at loopback."""
    home = shutil.copytree(files, tmp_path / "home", symlinks=True)
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{BUILD}:{os.path.dirname(sys.executable)}", os.pathsep)
    served = {
        f"{place}/{path.name}": path.read_bytes()
        for place, model in [
            ("openai-community/gpt2/resolve/main", "gpt2"),
            ("models/llama", "llama"),
            ("llama", "llama"),
        ]
        for path in (files / model).iterdir()
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        peer = f"127.0.0.1:{free.getsockname()[1]}"
    with faulty.Server(served) as server, S3(served) as bucket:
        bucket.bucket = "models"
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.url)
        places = {"https://example.com": server.url, "0.0.0.0:8000": peer, "node1:8000": peer}
        places |= {"/mnt/models": "llama", "llama-70b": "llama", " MODEL\n": " gpt2\n"}
        places |= {" run/step-1000/": " step-1000/", "model.layers.0.": "h.0."}
        yield lambda text: re.sub("|".join(map(re.escape, places)), lambda m: places[m[0]], text)


def run(*words, **variables):
    variables |= {
        "LD_LIBRARY_PATH": f"{STANDINS}:{BUILD}",
        "LD_PRELOAD": STANDINS / "libmodules.so",
    }
    environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"} | variables
    return subprocess.run(words, capture_output=True, text=True, timeout=120, env=environment)


@pytest.mark.parametrize("page", pages_with("sh"))
@pytest.mark.slow
def test_commands(page, localize):
    for example in examples(page, "sh"):
        result = run(
            "bash", "-c", SHELL + localize(example), ROOT=ROOT, PROGRAM=BUILD / "tensorlift"
        )
        assert result.returncode == 0, example + result.stderr


@pytest.mark.parametrize("page", pages_with("c"))
def test_c(page, localize, tmp_path):
    for example in examples(page, "c"):
        source = tmp_path / "example.c"
        source.write_text(f'#include "manual_scope.h"\nvoid example(void) {{\n{example}}}\n')
        includes = "-I", ROOT / "include", "-I", ROOT / "tests/python"
        strict = "-std=c11", "-Wall", "-Wextra", "-Wno-unused-variable", "-Werror"
        subprocess.run(["cc", *strict, *includes, source, "-L", BUILD, "-ltensorlift"], check=True)
        result = run("./a.out")
        if "domain" in example:  # The RDMA tests have a device; here the call can only refuse.
            assert "a protection domain" in result.stderr
        else:
            assert (result.returncode, result.stderr) == (0, ""), example


def run_python(page, localize):
    scope = {"tensorlift": tensorlift, "torch": torch, "module": torch.nn.Module()}
    for name, tensor in tensorlift.load("llama").items():
        owner, (*path, leaf) = scope["module"], name.split(".")
        for step in path:
            owner = owner._modules.setdefault(step, torch.nn.Module())
        owner.register_buffer(leaf, tensor)
    try:
        for example in examples(page, "python"):
            exec(compile(localize(example), page, "exec"), scope)
    finally:
        tensorlift.unpatch()
    return scope


@contextlib.contextmanager
def group_of_one(folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("page", sorted({*pages_with("python")} - {"docs/gpu.md"}))
@pytest.mark.slow
def test_python(page, localize, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with group_of_one(tmp_path):
        scope = run_python(page, localize)
        assert "future" not in scope or scope["future"].result() is None
    assert "state" not in scope or scope["state"]["wte.weight"].shape[0] == 100


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_python_on_a_gpu(localize):
    assert run_python("docs/gpu.md", localize)["state"]["wte.weight"].is_cuda


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [each.lower().replace(" ", "-") for each in headings], (target, anchor)


def test_the_readme_lists_every_page_and_the_pages_name_only_what_exists():
    text = "".join((ROOT / page).read_text() for page in USER_PAGES)
    assert all(f"]({page}) |" in (ROOT / "README.md").read_text() for page in PAGES[1:])
    record = (ROOT / "tests/released/interface.txt").read_text()
    names = r"\b(?:tl|TL)_\w+"
    assert set(re.findall(names, text)) - set(re.findall(names, record)) == set()
