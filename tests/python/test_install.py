"""The installed library, as another project uses it."""

import os
import re
import subprocess

import make_cases
import pytest
from support import BUILD, ROOT

EXAMPLE = ROOT / "examples/load.c"


def run(*words, **variables):
    result = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(make_cases.valid_cases()["one-tensor"])
    return tmp_path


@pytest.mark.parametrize(
    ("compiler", "linking"),
    [("cc -std=c11", []), ("cc -std=c11 -static", ["--static"]), ("c++ -std=c++11 -x c++", [])],
)
def test_the_example_builds_with_pkg_config(prefix, model, compiler, linking):
    folder = next(prefix.rglob("pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", *linking, "tensorlift", PKG_CONFIG_PATH=folder)
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run(*compiler.split(), *strict, EXAMPLE, *flags.split(), "-o", model / "load")
    assert run(model / "load", model, LD_LIBRARY_PATH=folder.parent).startswith("a: F32, 8 bytes")


@pytest.mark.parametrize("target", ["tensorlift", "tensorlift_static"])
def test_the_example_builds_with_find_package(prefix, model, target):
    (model / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(tensorlift 1.0 REQUIRED)
        add_executable(load "{EXAMPLE}")
        target_link_libraries(load tensorlift::{target})
    """)
    run("cmake", "-S", model, "-B", model / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", model / "build")
    assert run(model / "build/load", model).startswith("a: F32, 8 bytes")


def test_the_installed_command_runs(prefix, model):
    assert run(prefix / "bin/tensorlift", "load", model).startswith("Loaded 1 tensor,")


def test_the_library_exports_what_its_headers_declare_and_no_more(prefix):
    headers = "".join(path.read_text() for path in prefix.rglob("*.h"))
    declared = set(re.findall(r"^\w[^(\n]*\b(tl_\w+)\(", headers, re.MULTILINE))
    symbols = run("nm", "-D", "--defined-only", next(prefix.rglob("libtensorlift.so")))
    assert set(re.findall(r" T (\w+)", symbols)) == declared


def test_it_builds_and_loads_without_liburing(model):
    build = model / "build"
    run("cmake", "-S", ROOT, "-B", build, "-DTENSORLIFT_URING=OFF", "-DCMAKE_BUILD_TYPE=Debug")
    run("cmake", "--build", build, "-j", "4", "--target", "tensorlift_command")
    size = 1 << 24
    tensors = {"a": make_cases.Tensor("U8", [size], bytes(size))}
    (model / "model.safetensors").write_bytes(make_cases.from_tensors(tensors))
    assert "Engine: threads" in run(build / "tensorlift", "load", model, "--cache=bypass")
    assert "install liburing-dev" in run(build / "tensorlift", "doctor", model)
