"""Our declarations of other libraries; and without a GPU, the real cuFile and the stand-in."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import BUILD, ROOT, as_json, python, safetensors_digests, tensorlift

STANDINS = BUILD / "tests/c/standin"


def from_nvidia(name):
    nvidia = pytest.importorskip("nvidia", reason="there are no packages of NVIDIA's")
    found = [path for folder in nvidia.__path__ for path in Path(folder).glob(f"*/{name}")]
    if not found:
        pytest.skip(f"no package of NVIDIA's has {name}")
    return found[0]


def test_our_declarations_are_the_real_ones(tmp_path):
    """Each function must take and return what the real one does, under the name that it has."""
    headers = "".join((ROOT / f"src/driver/{name}.h").read_text() for name in ("cuda", "cufile"))
    facts = [f"TL_{name} == {name}" for name in re.findall(r"TL_(CU\w+) =", headers)]
    fields = {"code": "err", "cuda_result": "cu_err"}, {"type": "type", "operations": "fs_ops"}
    fields[1]["handle.descriptor"] = "handle.fd"
    versions = {name: f"nvfs.{name}" for name in ("major_version", "minor_version")}
    sides = {"x": "XInBytes", "y": "Y", "memory_type": "MemoryType"}
    sides |= {name: name.title() for name in ("host", "device", "array", "pitch")}
    rows = {"width": "WidthInBytes", "height": "Height"}
    for side, prefix in ("from", "src"), ("to", "dst"):
        rows |= {f"{side}.{mine}": prefix + real for mine, real in sides.items()}
    structs = {
        ("tl_cuda_copy_2d", "CUDA_MEMCPY2D", "=="): rows,
        ("tl_cufile_result", "CUfileError_t", "=="): fields[0],
        ("tl_cufile_description", "CUfileDescr_t", "=="): fields[1],
        ("tl_cufile_properties", "CUfileDrvProps_t", ">="): versions,
    }
    for (ours, theirs, relation), members in structs.items():
        facts.append(f"sizeof({ours}) {relation} sizeof({theirs})")
        for mine, real in members.items():
            facts.append(f"offsetof({ours}, {mine}) == offsetof({theirs}, {real})")
            facts.append(f"sizeof((({ours} *)0)->{mine}) == sizeof((({theirs} *)0)->{real})")
    asserts = "\n".join(f'_Static_assert({fact}, "");' for fact in facts)
    (tmp_path / "check.c").write_text(f"""
        #include <cuda.h>
        #include <cufile.h>
        #include "driver/cuda.h"
        #include "driver/cufile.h"
        {asserts}
        #define tl_cuda_copy_2d CUDA_MEMCPY2D
        #define tl_cufile_result CUfileError_t
        #define tl_cufile_description CUfileDescr_t
        #define tl_cufile_properties CUfileDrvProps_t
        #define CHECK(result, name, symbol, ...) result (*check_##name)(__VA_ARGS__) = symbol;
        TL_CUDA_FUNCTIONS(CHECK)
        TL_CUDA_NEWER_FUNCTIONS(CHECK)
        TL_CUFILE_FUNCTIONS(CHECK)
    """)
    folders = [from_nvidia("include/cuda.h").parent, from_nvidia("include/cufile.h").parent]
    compile_check(tmp_path, headers, folders)


def compile_check(tmp_path, headers, folders=()):
    command = ["cc", "-c", "-Werror", "-Wno-enum-compare", "-D_GNU_SOURCE", "check.c"]
    command += [f"-I{folder}" for folder in (*folders, ROOT / "src", ROOT / "include")]
    subprocess.run(command, cwd=tmp_path, check=True)
    needed = subprocess.check_output(["nm", "-uj", "check.o"], cwd=tmp_path, text=True).split()
    assert set(needed) == set(re.findall(r" X\([\w *]+, \w+, (\w+)", headers))


def test_our_declarations_of_curl_expat_and_microhttpd_are_the_real_ones(tmp_path):
    headers = "".join(
        (ROOT / f"src/driver/{name}.h").read_text() for name in ("curl", "expat", "microhttpd")
    )
    facts = [f"TL_{name} == {name}" for name in re.findall(r"TL_((?:CURL|MHD)\w+) =", headers)]
    message = {"kind": "msg", "easy": "easy_handle", "data.result": "data.result"}
    for ours, theirs, members in (
        ("tl_curl_message", "CURLMsg", message),
        ("tl_curl_version", "curl_version_info_data", {"text": "version", "number": "version_num"}),
    ):
        facts += [f"offsetof({ours}, {a}) == offsetof({theirs}, {b})" for a, b in members.items()]
    asserts = "\n".join(f'_Static_assert({fact}, "");' for fact in facts)
    (tmp_path / "check.c").write_text(f"""
        #include <curl/curl.h>
        #include <expat.h>
        #include <microhttpd.h>
        #include "driver/curl.h"
        #include "driver/expat.h"
        #include "driver/microhttpd.h"
        {asserts}
        #define tl_curl_easy CURL
        #define tl_curl_multi CURLM
        #define tl_curl_message CURLMsg
        #define tl_curl_version curl_version_info_data
        #if LIBCURL_VERSION_NUM >= 0x080000
        #define tl_curl_read_url const CURLU
        #endif
        #define CHECK(result, name, symbol, ...) result (*check_##symbol)(__VA_ARGS__) = symbol;
        TL_CURL_FUNCTIONS(CHECK)
        TL_EXPAT_FUNCTIONS(CHECK)
        TL_MHD_FUNCTIONS(CHECK)
    """)
    compile_check(tmp_path, headers)


@pytest.fixture
def real_cufile(monkeypatch):
    """In compat mode it moves host memory, for files on tmpfs."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(from_nvidia("lib/libcufile.so.0").parent), ":")
    monkeypatch.setenv("LD_PRELOAD", str(STANDINS / "libmodules.so"))
    monkeypatch.delenv("CUFILE_LOGFILE_PATH", raising=False)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize("suite", ["load", "slice", "stream", "checksum", "reader"])
def test_the_engine_suite_passes_on_the_real_cufile(suite, real_cufile):
    program = BUILD / f"tests/c/test_{suite}"
    if b"(cufile)" not in program.read_bytes():
        pytest.fail(f"{program} has no tests for each engine")
    environment = os.environ | {"TMPDIR": str(real_cufile), "TENSORLIFT_ONLY_CUFILE": "1"}
    result = subprocess.run([program], env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "(cufile)" in "".join(re.findall(r"OK \].*", result.stdout))


@pytest.fixture
def model(tmp_path):
    dice = np.random.default_rng(0)
    save_file({"a": dice.random(3_000_001), "b": np.ones(3, "u1")}, tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


def test_the_real_cufile_writes_and_reads_and_leaves_no_log(model, real_cufile):
    script = f"""
        import ctypes, tensorlift, warnings
        warnings.simplefilter("error")
        state = tensorlift.load({str(model)!r}, "numpy")
        tensorlift.save(state, "copy.safetensors", engine="cufile")
        assert not ctypes.CDLL(None).getenv(b"CUFILE_LOGFILE_PATH")
    """
    python(script, cwd=real_cufile)
    copy = real_cufile / "copy.safetensors"
    assert list(real_cufile.iterdir()) == [copy]
    report = as_json("load", copy, "--engine=cufile", "--sha256")
    assert report["sha256"] == safetensors_digests(model)
    assert (report["engine"], report["cufile_bytes"]) == ("cufile", report["read_bytes"])


@pytest.mark.parametrize("is_named", [False, True])
def test_a_log_that_the_user_has_or_names_is_kept(is_named, model, real_cufile, monkeypatch):
    log = real_cufile / ("mine.log" if is_named else "cufile.log")
    if is_named:
        monkeypatch.setenv("CUFILE_LOGFILE_PATH", str(log))
    else:
        log.write_text("earlier\n")
    copy = shutil.copy(model, real_cufile)
    python(f"import tensorlift; tensorlift.load({copy!r}, 'numpy', engine='cufile')", real_cufile)
    assert set(real_cufile.iterdir()) == {log, Path(copy)}
    assert log.read_text().startswith("" if is_named else "earlier\n")


def test_the_command_loads_to_the_stand_in(model, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STANDINS))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for flags in ["--device=cuda"], ["--device=cuda:1", "--budget=1MB"]:
        report = as_json("load", model, "--sha256", *flags)
        assert report["sha256"] == safetensors_digests(model)
        assert "staged" in report["reason"]
    assert "sees 2" in tensorlift("load", model, "--device=cuda:2", status=1).stderr
    assert "cuda:N" in tensorlift("load", model, "--device=cuda:-1", status=2).stderr
    assert "views" in tensorlift("load", model, "--device=cuda", "--engine=map", status=2).stderr
    findings = as_json("doctor", model)
    assert findings["cuda"]["detail"] == "2 GPUs; cuda:0 is Stand-in 0"
    if not Path("/proc/driver/nvidia-fs").exists():
        assert "nvidia-fs module is not loaded" in findings["gpudirect"]["detail"]


def test_without_a_gpu_the_error_is_clear(model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert re.search(
        "cuda:0: .*driver", tensorlift("load", model, "--device=cuda", status=1).stderr
    )
    assert "no GPU" in as_json("doctor", model)["gpudirect"]["detail"]
    script = f"""
        import pytest, tensorlift, tensorlift.torch
        for load in tensorlift.load, tensorlift.torch.load_file:
            with pytest.raises(RuntimeError, match="cuda:1: there is no such GPU"):
                load({str(model)!r}, device=1)
    """
    python(script)


def test_the_extension_loads_through_an_allocator_and_saves_from_the_stand_in(model, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STANDINS))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script = f"""
        import ctypes, math, weakref, pytest
        from types import SimpleNamespace
        from tensorlift import _native
        reserved = []
        cuda, living = ctypes.CDLL("libcuda.so.1"), weakref.WeakSet()

        class Owner(ctypes.c_ulonglong):
            __hash__ = object.__hash__

        def allocate(name, dtype, shape):
            owner, context = Owner(), ctypes.c_void_p()
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 11)
            cuda.cuCtxPushCurrent_v2(context)
            size = math.prod(shape) * _native.dtype_bits(dtype) // 8
            assert cuda.cuMemAlloc_v2(ctypes.byref(owner), ctypes.c_size_t(size)) == 0
            cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
            living.add(owner)
            return owner.value, owner

        def load(allocate):
            allocator = SimpleNamespace(allocate=allocate, reserve=reserved.append)
            return _native.load(_native.open_model({str(model)!r}), gpu=1, allocator=allocator)[0]

        def describe(tensor):
            return tensor.name, tensor.dtype, tuple(tensor.shape), tensor.owner.value, None, 1, 0

        inputs = map(describe, load(allocate))
        _native.save("copy", tuple(inputs))
        del inputs
        assert len(reserved) == 1 and len(reserved[0]) > 1
        assert not living
        with pytest.raises(ZeroDivisionError):
            load(lambda name, *rest: allocate(name, *rest) if name == "a" else 1 / 0)
        assert not living

        def scarce(*tensor):
            return allocate(*tensor) if len(living) < 3 else 1 / 0

        allocator = SimpleNamespace(allocate=scarce, reserve=lambda sizes: 1 / 0)
        many = _native.open_model("many")
        file = _native.open_file(many, lambda loaded: loaded.name, False, True, 1, 0, allocator)
        assert [file.get_tensor(str(i)) for i in range(20)] == [str(i) for i in range(20)]
    """
    save_file({str(i): np.ones(9000) for i in range(20)}, model.with_name("many"))
    python(script, cwd=model.parent)
    assert model.with_name("copy").read_bytes() == model.read_bytes()
