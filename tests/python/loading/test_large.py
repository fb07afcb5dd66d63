"""A real model, and a tensor past the size of one read."""

import hashlib
import os
import shutil

import make_cases
import pytest
from support import as_json, hub_model, loaded_digests, safetensors_digests

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gpt2():
    folder = hub_model("openai-community/gpt2")
    return folder, safetensors_digests(folder / "model.safetensors")


def test_gpt2_on_every_engine(gpt2, engine_flags):
    folder, expected = gpt2
    assert len(expected) == 160
    assert loaded_digests(folder, engine_flags) == expected


def test_gpt2_takes_the_fast_path_when_cold(gpt2, tmp_path):
    """It reads a copy, since the tests in other processes keep the Hub's file cached."""
    original, expected = gpt2
    folder = shutil.copytree(original, tmp_path / "gpt2")
    findings = as_json("doctor", folder)
    if findings["uring"]["verdict"] != "good" or "local disk" not in findings["mount"]["detail"]:
        pytest.skip("the temporary folder is not on a local disk with io_uring and O_DIRECT")
    with (folder / "model.safetensors").open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    report = as_json("load", folder, "--sha256")
    assert report["engine"] == "uring"
    assert report["direct_bytes"] > 0.99 * report["bytes"]
    assert report["sha256"] == expected


@pytest.fixture(scope="module")
def over_two_gib(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "sparse.safetensors"
    piece, count = 1 << 26, 33
    size = piece * count
    digest = hashlib.sha256()
    with path.open("wb") as file:
        file.write(make_cases.from_json({"w": make_cases.entry("U8", [size], [0, size])}, b""))
        for number in range(1, count + 1):
            file.seek(piece - 1, os.SEEK_CUR)
            file.write(bytes([number]))
            digest.update(bytes(piece - 1))
            digest.update(bytes([number]))
    yield path, {"w": digest.hexdigest()}
    path.unlink()


def test_a_tensor_over_two_gib_comes_back_whole(over_two_gib, engine_flags):
    path, expected = over_two_gib
    assert loaded_digests(path, engine_flags) == expected
