"""The tests in the source distribution of safetensors, run against the drop-in."""

import io
import re
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request

import pytest

pytestmark = pytest.mark.slow

SUITES = (
    "simple handle threadable multithreaded pread_backend pt_comparison pt_model flax_comparison"
)
# docs/drop-in.md gives the reason.
EXCEPTIONS = {"test_numpy_slice"}

ALIASES = """
import importlib, sys
for name in ("", ".torch", ".numpy", ".flax"):
    sys.modules["safetensors" + name] = importlib.import_module("tensorlift" + name)

# Some tests open a handle for a GPU only to see a plan refused. Ours checks that there is one.
import torch
from tensorlift._frameworks import cuda
if not torch.cuda.is_available():
    cuda.number_of = lambda device: None
"""


def download_source(version):
    """pip would build it just to read its metadata, so this asks pip's index itself."""
    usage = subprocess.check_output([sys.executable, "-m", "pip", "download", "--help"], text=True)
    index = re.search(r"--index-url.*?\(default(.+?)\)", "".join(usage.split()))[1]
    page = f"{index.rstrip('/')}/safetensors/"
    with urllib.request.urlopen(page, timeout=60) as listing:
        name = re.escape(f"safetensors-{version}.tar.gz")
        link = re.search(f'href="([^"]*{name}[^"]*)"', listing.read().decode())[1]
    with urllib.request.urlopen(urllib.parse.urljoin(page, link), timeout=60) as archive:
        return archive.read()


@pytest.mark.parametrize("version", ["0.8.0", "0.9.0rc1"])
def test_the_tests_of_safetensors_pass(tmp_path, version):
    try:
        source = download_source(version)
    except OSError as error:
        pytest.skip(f"the package index is out of reach: {error}")
    (tmp_path / "tests/data").mkdir(parents=True)
    (tmp_path / "conftest.py").write_text(ALIASES)
    with tarfile.open(fileobj=io.BytesIO(source)) as archive:
        for suite in SUITES.split():
            folder = f"safetensors-{version}/bindings/python/tests"
            text = archive.extractfile(f"{folder}/test_{suite}.py").read()
            (tmp_path / f"tests/test_{suite}.py").write_bytes(text)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rfE"], cwd=tmp_path, capture_output=True, text=True
    )
    failed = set(re.findall(r"^(?:FAILED|ERROR) \S*?(\w+)(?: |$)", result.stdout, re.MULTILINE))
    assert failed == EXCEPTIONS, result.stdout
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 69, result.stdout
