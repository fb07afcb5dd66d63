"""Running the command, and asking safetensors for the same answer."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import safetensors

ROOT = Path(__file__).resolve().parents[3]
BUILD = (ROOT / os.environ.get("TENSORLIFT_BUILD", "build/release")).resolve()
REAL = ROOT.parent / "shared/real"
COMMAND = BUILD / "tensorlift"


def tensorlift(*words, status=0, **options):
    result = subprocess.run(
        [COMMAND, *words], capture_output=True, encoding="utf-8", timeout=300, **options
    )
    assert result.returncode in ((0, 1, 2) if status is None else (status,)), result.stderr
    return result


def as_json(*words, status=0):
    return json.loads(tensorlift(*words, "--json", status=status).stdout)


def python(script, cwd=None, log=False):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=cwd,
        env=os.environ | ({"TENSORLIFT_LOG": "1"} if log else {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result


def examples(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def hub_model(name):
    huggingface_hub = pytest.importorskip("huggingface_hub")
    try:
        files = ["model.safetensors", "config.json"]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        pytest.skip(f"Hugging Face is out of reach: {type(error).__name__}")


def descriptors_of(path):
    """Count those of this file alone, since an idle context closes its own at any time."""
    count = 0
    for each in list(os.scandir("/proc/self/fd")):
        with contextlib.suppress(FileNotFoundError):
            count += os.path.samefile(each, path)
    return count


def peak_memory(*words):
    """A child's peak starts at its parent's size, so a small Python stands between us."""
    script = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""
    return int(subprocess.check_output([sys.executable, "-c", script, COMMAND, *words]))


def loaded_digests(path, flags=()):
    result = subprocess.run(
        [COMMAND, "load", path, "--json", "--sha256", *flags], capture_output=True
    )
    for lack in (b"cannot use io_uring", b"refuses O_DIRECT"):
        if lack in result.stderr:
            pytest.skip(f"this machine {lack.decode()}")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["sha256"]


def safetensors_tensors(content):
    """Return what safetensors reads from these bytes, or None if it refuses them."""
    try:
        return dict(safetensors.deserialize(content))
    except safetensors.SafetensorError:
        return None


def safetensors_digests(*paths):
    return content_digests(*(path.read_bytes() for path in paths))


def content_digests(*contents):
    return {
        name: hashlib.sha256(tensor["data"]).hexdigest()
        for content in contents
        for name, tensor in safetensors_tensors(content).items()
    }


def crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
