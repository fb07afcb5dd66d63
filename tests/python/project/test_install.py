"""The installed library, as another project uses it."""

import os
import re
import subprocess

import interface
import make_cases
import pytest
from support import BUILD, COMMAND, ROOT, examples

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize("language", ["C", "CXX"])
@pytest.mark.parametrize("target", ["tensorlift", "tensorlift_static"])
def test_the_manuals_cmake_builds_the_example(prefix, model, target, language):
    (lines,) = examples("docs/installing.md", "cmake")
    (model / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user {language})
        add_executable(app "{EXAMPLE}")
        set_source_files_properties("{EXAMPLE}" PROPERTIES LANGUAGE {language})
        {lines.replace("::tensorlift)", f"::{target})")}
    """)
    run("cmake", "-S", model, "-B", model / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", model / "build")
    assert run(model / "build/app", model).startswith("a: F32, 8 bytes")


def test_the_man_page_has_each_commands_flags_and_every_setting(prefix):
    page = prefix / "share/man/man1/tensorlift.1"
    checked = subprocess.run(["groff", "-man", "-ww", "-z", page], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    text = page.read_text().replace("\\-", "-")
    sections = re.findall(r"^\.SS (\w+)(.*?)(?=^\.S[SH])", text, re.MULTILINE | re.DOTALL)
    listed = {
        name: set(re.findall(r"^\.TP\n\.BI? (--[\w-]+)", body, re.MULTILINE))
        for name, body in sections
    }
    assert listed == {name: set(flags) for name, flags in interface.flags_of(COMMAND).items()}
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.c"))
    settings = set(re.findall(r'"(TENSORLIFT_[A-Z_]+)"', source))
    assert set(re.findall(r"^\.B (TENSORLIFT_\w+)", text, re.MULTILINE)) == settings
    assert set(re.findall(r"TENSORLIFT_\w+", (ROOT / "docs/interface.md").read_text())) > settings


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("d", "diff delta doctor"),
        ("--v", "--version"),
        ("convert a b --no", "--no-durable --no-verify"),
        ("load --engine ", "auto threads uring map cufile http"),
        ("load --cache = k", "keep"),
        ("load --cache =", "auto keep bypass"),
        ("convert --dtype B", "BF16"),
        ("load --threads ", "(no files)"),
        ("tune --import ", ""),
        ("load --verify ", ""),
        ("nonsense --", ""),
    ],
)
def test_bash_completes_commands_flags_and_values(prefix, line, offers):
    """With nothing to offer, bash falls back on the names of files."""
    script = """. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        compopt() { [[ ${COMPREPLY[*]} ]] || echo "(no files)"; }
        _tensorlift; echo "${COMPREPLY[*]}" """
    words = prefix / "share/bash-completion/completions/tensorlift", prefix / "bin/tensorlift"
    assert run("bash", "-c", script, "bash", *words, *line.split(" ")).strip() == offers


def test_the_installed_command_runs(prefix, model):
    assert run(prefix / "bin/tensorlift", "load", model).startswith("Loaded 1 tensor,")


def test_the_library_exports_what_its_headers_declare_and_no_more(prefix):
    headers = "".join(path.read_text() for path in prefix.rglob("*.h"))
    declared = set(re.findall(r"^\w[^(\n]*\b(tl_\w+)\(", headers, re.MULTILINE))
    symbols = run("nm", "-D", "--defined-only", next(prefix.rglob("libtensorlift.so")))
    assert set(re.findall(r" T (\w+)", symbols)) == declared


def test_it_builds_and_loads_without_liburing_and_libibverbs(model):
    build = model / "build"
    without = "-DTENSORLIFT_URING=OFF", "-DTENSORLIFT_RDMA=OFF"
    run("cmake", "-S", ROOT, "-B", build, *without, "-DCMAKE_BUILD_TYPE=Debug")
    run("cmake", "--build", build, "-j", "4", "--target", "tensorlift_command")
    size = 1 << 24
    tensors = {"a": make_cases.Tensor("U8", [size], bytes(size))}
    (model / "model.safetensors").write_bytes(make_cases.from_tensors(tensors))
    assert "Engine: threads" in run(build / "tensorlift", "load", model, "--cache=bypass")
    findings = run(build / "tensorlift", "doctor", model)
    assert "install liburing-dev" in findings
    assert "install libibverbs-dev" in findings
