"""convert and verify, compared with safetensors."""

import json
import os
import random
import resource
import signal
import struct
import subprocess
import time

import make_cases
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import (
    COMMAND,
    REAL,
    as_json,
    crc32c,
    loaded_digests,
    peak_memory,
    safetensors_digests,
    safetensors_tensors,
    tensorlift,
)

KEY = "tensorlift.crc32c.v1"
VALID = make_cases.valid_cases()


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def flip_last_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.fixture
def model(tmp_path):
    generator = np.random.default_rng(1)
    tensors = {f"layer.{i}": generator.random((100, 250), np.float32) for i in range(5)}
    save_file(tensors | {"steps": np.arange(3)}, tmp_path / "m.safetensors", {"format": "pt"})
    return tmp_path / "m.safetensors"


@pytest.mark.parametrize("case", VALID)
def test_every_valid_file_survives_a_conversion(tmp_path, case):
    source, out = tmp_path / "in", tmp_path / "out.safetensors"
    source.write_bytes(VALID[case])
    tensorlift("convert", source, out, "--checksum")
    assert safetensors_tensors(out.read_bytes()) == safetensors_tensors(VALID[case])
    assert metadata_of(out).items() > (metadata_of(source) or {}).items()
    assert as_json("verify", out)["unchecked"] == 0
    assert as_json("diff", source, out)["same"]


def test_files_of_other_writers_survive_a_conversion(tmp_path):
    if not REAL.is_dir():
        pytest.skip("there is no folder of real files")
    out = tmp_path / "out.safetensors"
    for path in sorted(REAL.rglob("*.safetensors")):
        result = subprocess.run([COMMAND, "convert", path, out, "--lenient"], capture_output=True)
        if safetensors_tensors(path.read_bytes()) is not None:
            assert result.returncode == 0, result.stderr
            assert metadata_of(out) == metadata_of(path)
        if result.returncode == 0:
            assert safetensors_digests(out) == loaded_digests(path, ["--lenient"])


def test_sharding_and_merging_in_place_gives_the_first_file_back(model, tmp_path):
    folder = tmp_path / "folder"
    tensorlift("convert", model, folder, "--max-shard-size=210KB")
    tensorlift("convert", folder, folder, "--max-shard-size=210KB", "--checksum")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    shards = sorted(folder.glob("*.safetensors"))
    assert len(shards) == 3
    assert index == {
        "metadata": {"total_size": 500_024},
        "weight_map": {name: shard.name for shard in shards for name in load_file(shard)},
    }
    assert all(metadata_of(shard)["format"] == "pt" for shard in shards)
    tensorlift("convert", folder, folder, f"--unset={KEY}")
    assert os.listdir(folder) == ["model.safetensors"]
    assert (folder / "model.safetensors").read_bytes() == model.read_bytes()


def test_a_folder_with_no_index_is_replaced_in_place(model, tmp_path):
    expected = safetensors_digests(model)
    tensorlift("convert", tmp_path, tmp_path, "--checksum")
    assert os.listdir(tmp_path) == [model.name]
    tensorlift("convert", tmp_path, tmp_path, "--max-shard-size=300KB")
    assert not model.exists()
    index = tmp_path / "m.safetensors.index.json"
    tensorlift("convert", index, index, "--max-shard-size=110KB")
    index.unlink()
    tensorlift("convert", tmp_path, tmp_path, "--max-shard-size=300KB")
    assert len(os.listdir(tmp_path)) == 3
    assert safetensors_digests(*tmp_path.glob("*.safetensors")) == expected


def test_a_file_of_any_extension_converts_onto_itself(model):
    path = model.rename(model.with_suffix(".sft"))
    tensorlift("convert", path, path, "--set=a=b")
    assert metadata_of(path)["a"] == "b"


def refuse(folder, *words):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    message = tensorlift("convert", *words, status=1).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    return message


def test_a_conversion_that_would_lose_other_tensors_is_refused(model, tmp_path):
    folder = tmp_path / "folder"
    tensorlift("convert", model, folder, "--max-shard-size=210KB")
    shard, index = folder / "model-00002-of-00003.safetensors", next(folder.glob("*.json"))
    assert "the input lies in this folder" in refuse(folder, shard, folder)
    for words in ([folder, shard], [model, shard], [shard, shard, "--only=layer.2"]):
        assert "one shard of model.safetensors.index.json" in refuse(folder, *words)
    tensorlift("convert", shard, shard, "--checksum")

    content = json.loads(index.read_text())
    del content["weight_map"]["layer.2"]
    index.write_text(json.dumps(content))
    assert 'the index omits, "layer.2"' in refuse(folder, folder, folder)
    index = index.rename(folder / "model.safetensors.index.fp16.json")
    assert index.name in refuse(folder, folder, folder)
    index.unlink()
    save_file({"other": np.zeros(1)}, folder / "vae.safetensors")
    assert "not one numbered set" in refuse(folder, folder, folder)


def test_unreadable_checksums_do_not_hide_the_other_shards(model, tmp_path):
    folder = tmp_path / "folder"
    tensorlift("convert", model, folder, "--max-shard-size=210KB", "--checksum")
    _, second, third = sorted(folder.glob("*.safetensors"))
    second.write_bytes(second.read_bytes().replace(b"262144", b"262145"))
    flip_last_bit(third)
    damaged = as_json("verify", folder, status=1)["damaged"]
    assert damaged.keys() == load_file(second).keys() | {"layer.4"}


def test_selecting_casting_and_editing_metadata_in_place(model):
    before = load_file(model)
    flags = ["--only=layer.[01]", "--only=steps", "--dtype=float16", "--unset=format"]
    tensorlift("convert", model, model, *flags, "--set=a=1", "--set=ab=", '--set=a=x="é\n')
    after = load_file(model)
    assert after.keys() == {"layer.0", "layer.1", "steps"}
    assert after["layer.1"].tobytes() == before["layer.1"].astype(np.float16).tobytes()
    assert after["steps"].tobytes() == before["steps"].tobytes()
    assert metadata_of(model) == {"a": 'x="é\n', "ab": ""}


def test_lenient_repairs_a_file(model):
    sound = model.read_bytes()
    model.write_bytes(sound + b"trailing")
    assert "--lenient" in tensorlift("convert", model, model, status=1).stderr
    tensorlift("convert", model, model, "--lenient")
    assert model.read_bytes() == sound


def test_the_checksums_are_stored_as_the_manual_says(tmp_path):
    path = tmp_path / "m.safetensors"
    large = random.Random(1).randbytes(262144 + 5)
    tensors = {'a"b': b"123456789", "empty": b"", "large": large}
    save_file({name: np.frombuffer(data, np.uint8) for name, data in tensors.items()}, path)
    tensorlift("convert", path, path, "--checksum")
    blocks = f"{crc32c(large):08x}:{crc32c(large[:262144]):08x}{crc32c(large[262144:]):08x}"
    assert metadata_of(path) == {
        "format": "pt",
        KEY: '{"block_size":262144,"tensors":'
        f'{{"a\\"b":"e3069283","empty":"00000000","large":"{blocks}"}}}}',
    }


def test_verifying_says_when_there_are_no_checksums(model):
    assert "no checksums" in tensorlift("verify", model).stdout
    assert "no checksums" in tensorlift("load", model, "--verify").stderr
    tensorlift("verify", model, "--require-checksums", status=1)
    counts = {"tensors": 6, "verified": 0, "unchecked": 6}
    assert as_json("verify", model) == {"damaged": {}, "hashes": [], "warnings": [], **counts}


def test_each_damaged_tensor_is_named_and_never_blessed_by_a_conversion(model, tmp_path):
    folder, out = tmp_path / "folder", tmp_path / "out.safetensors"
    tensorlift("convert", model, folder, "--max-shard-size=210KB", "--checksum")
    assert "6 of 6 tensors verified" in tensorlift("verify", folder).stdout
    assert as_json("load", folder, "--verify")["verified"] == 6
    for shard in sorted(folder.glob("*.safetensors"))[1:]:
        flip_last_bit(shard)
    for words in (["verify"], ["load", "--verify"], ["load", "--verify", "--budget=1"]):
        result = tensorlift(*words, folder, status=1)
        lines = [line for line in (result.stdout + result.stderr).splitlines() if "is dam" in line]
        assert [line.split('"')[1] for line in lines] == ["layer.3", "layer.4"]
    assert as_json("verify", folder, status=1)["damaged"].keys() == {"layer.3", "layer.4"}
    assert '"layer.3" is damaged' in tensorlift("convert", folder, out, status=1).stderr
    assert not out.exists()
    tensorlift("convert", folder, out, "--no-verify")


def test_a_limit_on_file_sizes_is_an_error_and_loses_nothing(model):
    before = model.read_bytes()
    result = tensorlift(
        *("convert", model, model, "--dtype=F64"),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert f"{model}: cannot write: File too large" in result.stderr
    assert model.read_bytes() == before
    assert os.listdir(model.parent) == [model.name]


def test_a_disk_that_really_fills_up_loses_nothing(model, tmp_path):
    (tmp_path / "small").mkdir()
    mount = "mount -t tmpfs -o size=800k none small"
    if subprocess.run(["unshare", "-rm", *mount.split()], cwd=tmp_path).returncode != 0:
        pytest.skip("this user may not mount a small disk")
    script = f"""{mount} && "$0" convert m.safetensors small --max-shard-size=210KB &&
        ! "$0" convert small small --dtype=F64 && "$0" diff m.safetensors small && ls -A small"""
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, COMMAND], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert b"No space left on device" in result.stderr
    assert b".tensorlift" not in result.stdout


@pytest.mark.slow
def test_saves_killed_at_random_moments_leave_one_whole_checkpoint(tmp_path):
    sources = [tmp_path / f"{version}.safetensors" for version in range(2)]
    for version, path in enumerate(sources):
        save_file({f"w{i}": np.full(600_000, version + i, np.int32) for i in range(4)}, path)
    versions = [safetensors_digests(path) for path in sources]
    out = tmp_path / "out"
    start = time.monotonic()
    tensorlift("convert", sources[0], out, "--max-shard-size=3MB")
    longest = time.monotonic() - start

    generator, current, killed = random.Random(1), 0, 0
    while killed < 300:
        size = generator.choice(["3MB", "5MB", "1GB"])
        words = [COMMAND, "convert", sources[1 - current], out, f"--max-shard-size={size}"]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            time.sleep(generator.uniform(0, longest))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        killed += process.returncode != 0
        longest *= 1.05 if process.returncode else 0.8
        current = versions.index(loaded_digests(out))
        assert sum(len(files) for _, _, files in os.walk(out)) <= 20
    tensorlift("convert", sources[0], out)
    assert os.listdir(out) == ["model.safetensors"]


@pytest.fixture
def one_gib_tensor(tmp_path):
    path = tmp_path / "sparse.safetensors"
    size = 1 << 30
    path.write_bytes(
        make_cases.from_json({"w": make_cases.entry("F64", [size // 8], [0, size])}, b"")
    )
    with path.open("r+b") as file:
        file.seek(size - 8, os.SEEK_END)
        file.write(struct.pack("<d", 1.5))
    yield path
    for file in tmp_path.glob("*.safetensors"):
        file.unlink()


def test_memory_does_not_grow_with_the_largest_tensor(one_gib_tensor, tmp_path):
    out = tmp_path / "out.safetensors"
    for words in (
        ["convert", one_gib_tensor, out, "--checksum", "--dtype=F32"],
        ["verify", out],
        ["diff", one_gib_tensor, out, "--atol=1e-9"],
    ):
        assert peak_memory(*words) <= 256 << 20


def test_an_interrupted_conversion_clears_up(one_gib_tensor, tmp_path):
    with subprocess.Popen([COMMAND, "convert", one_gib_tensor, tmp_path / "out"]) as process:
        while not (tmp_path / "out").exists():
            assert process.poll() is None
        process.terminate()
    if process.returncode == 0:
        pytest.skip("the conversion was over before the signal came")
    assert process.returncode == -signal.SIGTERM
    assert os.listdir(tmp_path) == [one_gib_tensor.name]
