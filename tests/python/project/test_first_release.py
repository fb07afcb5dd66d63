"""Release 1.0.0, built from this repository's history, beside today's code."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from fixtures import releases
from support import BUILD, COMMAND, ROOT

import tensorlift

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old():
    """Its command, which has its own library built in."""
    probe = ["git", "-C", ROOT, "cat-file", "-e", releases.COMMITS["1.0"]]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this checkout lacks the history")
    return releases.command("1.0", BUILD)


def state_of(value):
    return {name: np.full((100, 1000), value + at, "f4") for at, name in enumerate("abc")}


@pytest.fixture
def model(tmp_path):
    tensorlift.save(state_of(1), tmp_path / "model", max_shard_size="500KB", checksum=True)
    return tmp_path / "model"


def output_of(*words, **variables):
    return subprocess.check_output(words, env=os.environ | variables, text=True, timeout=120)


def digests(program, path, **variables):
    return json.loads(output_of(program, "load", path, "--sha256", "--json", **variables))["sha256"]


def test_its_programs_run_on_todays_library(old, model, tmp_path):
    source, build = old.parents[1], old.parent
    output_of("cmake", "--build", build, "--target", "tensorlift")
    for name, files in ("command", "cli/**/*.c"), ("example", "examples/load.c"):
        flags = "-D_GNU_SOURCE", f"-I{source}/include", f"-I{source}/cli", f"-L{build}"
        output_of("cc", *flags, *source.glob(files), "-ltensorlift", "-lm", "-o", tmp_path / name)
    program, today = tmp_path / "command", {"LD_LIBRARY_PATH": str(BUILD)}
    assert f"{BUILD}/libtensorlift" in output_of("ldd", program, **today)
    assert output_of(tmp_path / "example", model, **today)
    assert digests(program, model, **today) == digests(old, model)
    flags = "--dtype=BF16", "--set=a=b", "--only=[ab]"
    ours, theirs = tmp_path / "ours.safetensors", tmp_path / "theirs.safetensors"
    output_of(program, "convert", model, ours, *flags, **today)
    output_of(old, "convert", model, theirs, *flags)
    assert ours.read_bytes() == theirs.read_bytes()
    for words in [
        ("inspect", model),
        ("verify", model),
        ("hash", ours),
        ("metadata", ours),
        ("diff", ours, theirs),
    ]:
        assert output_of(program, *words, "--json", **today) == output_of(old, *words, "--json")


@pytest.mark.parametrize("order", [1, -1])
def test_each_client_reads_the_others_server(old, model, tmp_path, order):
    client, server = (old, COMMAND)[::order]
    with subprocess.Popen([server, "serve", model], stdout=subprocess.PIPE, text=True) as serving:
        try:
            url = next(word for word in serving.stdout.readline().split() if "://" in word)
            assert digests(client, url) == digests(client, model)
            output_of(client, "pull", url, tmp_path / "pulled")
        finally:
            serving.kill()
    assert digests(server, tmp_path / "pulled") == digests(server, model)


KILLER = r"""
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#define COUNTED(name) \
    long counted_##name(long, long, long, long, long) __asm__(#name); \
    long counted_##name(long a, long b, long c, long d, long e) { \
        if (++calls == atoi(getenv("KILL_AT"))) \
            raise(SIGKILL); \
        long (*real)(long, long, long, long, long) = dlsym(RTLD_NEXT, #name); \
        return real(a, b, c, d, e); \
    }
static _Atomic int calls;
COUNTED(rename) COUNTED(renameat) COUNTED(renameat2) COUNTED(link) COUNTED(linkat)
COUNTED(unlink) COUNTED(unlinkat) COUNTED(fsync) COUNTED(fdatasync)
"""


@pytest.mark.parametrize("before", ["500KB", "5GB"])
@pytest.mark.parametrize("after", ["500KB", "900KB", "5GB"])
def test_a_save_that_it_was_killed_in_is_cleared_up(old, model, tmp_path, before, after):
    killer, out = tmp_path / "killer.so", tmp_path / "out"
    build = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", killer]
    subprocess.run(build, input=KILLER, text=True, check=True)
    tensorlift.save(state_of(0), tmp_path / "first", max_shard_size=before)
    (tmp_path / "first/notes.txt").write_text("mine")
    seen = set()
    for call in range(1, 200):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "first", out)
        variables = os.environ | {"LD_PRELOAD": str(killer), "KILL_AT": str(call)}
        words = [old, "convert", model, out, f"--max-shard-size={after}"]
        status = subprocess.run(words, env=variables, capture_output=True).returncode
        found = tensorlift.load(out, "np")
        seen.add(value := found["a"][0, 0])
        np.testing.assert_equal(found, state_of(value))
        tensorlift.save(state_of(7), out)
        np.testing.assert_equal(tensorlift.load(out, "np"), state_of(7))
        assert sorted(os.listdir(out)) == ["model.safetensors", "notes.txt"], call
        if status != -signal.SIGKILL:
            break
    assert (status, seen) == (0, {0, 1})
