"""Each way to install the package, into a clean environment outside the checkout."""

import subprocess
import sys
import zipfile

import make_cases
import pytest
import torch
from support import ROOT

pytestmark = pytest.mark.slow


def run(*words, cwd):
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the source distribution, and as if there were no liburing."""
    folder = tmp_path_factory.mktemp("dist")
    setting = "--config-setting=cmake.define.TENSORLIFT_URING=OFF"
    # The check would ask for Ninja, although make will do.
    build = sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"
    run(*build, setting, "-o", folder, ROOT, cwd=folder)
    return {path.suffix: path for path in folder.iterdir()}


def test_there_is_one_typed_wheel_for_every_python(built):
    assert "-cp311-abi3-" in built[".whl"].name
    names = set(zipfile.ZipFile(built[".whl"]).namelist())
    assert {"tensorlift/py.typed", "tensorlift/_native.pyi", "tensorlift/_native.abi3.so"} < names
    assert all(name.startswith("tensorlift") for name in names)


@pytest.mark.parametrize("source", [".whl", ".gz", "git"])
def test_it_installs_and_works(built, tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is no Git checkout")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", built.get(source, f"git+{ROOT.as_uri()}"), cwd=tmp_path)
    (tmp_path / "m").write_bytes(make_cases.valid_cases()["one-tensor"])
    assert run("env/bin/tensorlift", "load", "m", cwd=tmp_path).startswith("Loaded 1 tensor")
    script = "import tensorlift; print(tensorlift.inspect('m')['a']['dtype'])"
    assert run("env/bin/python", "-c", script, cwd=tmp_path) == "F32\n"


def test_our_declaration_of_dlpack_is_the_real_one(tmp_path):
    fields = {
        "data": "dl_tensor.data",
        "device_type": "dl_tensor.device.device_type",
        "device_number": "dl_tensor.device.device_id",
        "rank": "dl_tensor.ndim",
        "kind": "dl_tensor.dtype.code",
        "bits": "dl_tensor.dtype.bits",
        "lanes": "dl_tensor.dtype.lanes",
        "shape": "dl_tensor.shape",
        "strides": "dl_tensor.strides",
        "byte_offset": "dl_tensor.byte_offset",
        "context": "manager_ctx",
        "release": "deleter",
    }
    constants = {"DEVICE_CPU": "CPU", "SIGNED": "Int", "UNSIGNED": "UInt", "FLOAT": "Float"}
    constants |= {"BFLOAT": "Bfloat", "COMPLEX": "Complex", "BOOL": "Bool"}
    facts = ["sizeof(dl_tensor) == sizeof(DLManagedTensor)"]
    facts += [f"(int)DL_{ours} == (int)kDL{theirs}" for ours, theirs in constants.items()]
    for ours, theirs in fields.items():
        facts.append(f"offsetof(dl_tensor, {ours}) == offsetof(DLManagedTensor, {theirs})")
        facts.append(f"sizeof(dl_tensor{{}}.{ours}) == sizeof(DLManagedTensor{{}}.{theirs})")
    headers = [ROOT / "python/native/dlpack.h", f"{torch.__path__[0]}/include/ATen/dlpack.h"]
    lines = [f'#include "{header}"' for header in headers]
    (tmp_path / "check.cpp").write_text(
        "\n".join(lines + [f"static_assert({fact});" for fact in facts])
    )
    assert run("c++", "-std=c++17", "-fsyntax-only", "check.cpp", cwd=tmp_path) == ""
