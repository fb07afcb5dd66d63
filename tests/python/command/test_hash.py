"""`hash`, and the hashes inside a header through `verify` and `convert`."""

import hashlib
import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import as_json, peak_memory, tensorlift

DICE = np.random.default_rng(1)
MIXED = {"a": DICE.random(3_000_001).astype("f2"), "b": DICE.random(9), "c": np.ones(0, "u1")}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def payload(path):
    content = path.read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


@pytest.mark.parametrize(
    ("tensors", "note", "tail"),
    [
        ({}, 0, b""),
        ({"a": np.ones((2 << 20) - 200, "u1")}, 0, b""),
        (MIXED, 0, b"trailing"),
        (MIXED, (1 << 20) + 999, b""),
        ({str(i): DICE.random(i % 3000) for i in range(9000)}, 0, b""),
    ],
)
def test_the_five_hashes(tensors, note, tail, tmp_path):
    path = tmp_path / "m"
    save_file(tensors, path, {"note": "x" * note})
    content = path.read_bytes() + tail
    path.write_bytes(content)
    window = sha256(content[1 << 20 : (1 << 20) + 65536])
    assert as_json("hash", path, "--lenient") == {
        "warnings": [],
        "sha256": sha256(content),
        "payload_sha256": sha256(payload(path)),
        "autov1": window[:8].upper() if len(content) >= 2 << 20 else None,
        "autov2": sha256(content)[:10].upper(),
        "autov3": sha256(payload(path))[:12].upper(),
    }


def test_hashing_takes_bounded_memory_and_one_file(tmp_path):
    save_file({"a": np.ones(400 << 20, "u1")}, tmp_path / "a.safetensors")
    assert peak_memory("hash", tmp_path / "a.safetensors") < 200 << 20
    save_file({"b": np.ones(1)}, tmp_path / "b.safetensors")
    assert "one whole file" in tensorlift("hash", tmp_path, status=2).stderr


@pytest.fixture
def lora(tmp_path):
    path = tmp_path / "lora.safetensors"
    save_file(MIXED, path)
    by_name = sha256(b"".join(MIXED[name].tobytes() for name in sorted(MIXED)))
    assert by_name != sha256(payload(path))
    claims = {"sshs_model_hash": sha256(payload(path)).upper(), "sshs_legacy_hash": "0123abcd"}
    save_file(MIXED, path, claims | {"modelspec.hash_sha256": f"0x{by_name}"})
    return path


def verdicts(path, status=0):
    return [each["matches"] for each in as_json("verify", path, status=status)["hashes"]]


def test_verify_checks_both_hashes_in_either_order(lora):
    assert verdicts(lora) == [True, True]
    content = bytearray(lora.read_bytes())
    content[-5] ^= 1
    lora.write_bytes(content)
    assert verdicts(lora, status=1) == [False, False]
    assert "lora.safetensors: sshs_model_hash is" in tensorlift("verify", lora, status=1).stdout

    save_file(MIXED, lora, {"sshs_model_hash": "None"})
    assert verdicts(lora) == []


@pytest.mark.parametrize(
    ("out", "flags", "keeps_legacy"),
    [
        ("out.safetensors", ["--set=title=x", "--checksum"], True),
        ("out.safetensors", ["--set=ss_epoch=2"], False),
        ("out.safetensors", ["--dtype=F32"], False),
        ("out.safetensors", ["--only=b"], False),
        ("out", ["--max-shard-size=1MB", "--dtype=BF16"], False),
    ],
)
def test_convert_leaves_no_stale_hash(out, flags, keeps_legacy, lora):
    out = lora.with_name(out)
    tensorlift("convert", lora, out, *flags)
    files = sorted(out.glob("*.safetensors")) if out.is_dir() else [out]
    assert verdicts(out) == [True, True] * len(files)
    for file in files:
        metadata = as_json("metadata", file)
        assert metadata["sshs_model_hash"].lower() == sha256(payload(file))
        assert metadata["modelspec.hash_sha256"] == f"0x{sha256(payload(file))}"
        assert ("sshs_legacy_hash" in metadata) == keeps_legacy
    tensorlift("diff", out, lora, "--rtol=0.01", status=int("--only=b" in flags))


def test_hashes_under_the_metadata_key_count_too(tmp_path):
    path, zeros = tmp_path / "m.safetensors", "0" * 64
    nested = {"a": "\n", "parent": {"sshs_model_hash": zeros}, "sshs_model_hash": zeros}
    save_file(MIXED, path, {"metadata": json.dumps(nested), "modelspec.hash_sha256": "0x1234abcd"})
    assert verdicts(path, status=1) == [False]
    assert f"sshs_model_hash was {zeros}" in tensorlift("convert", path, path).stderr
    assert tensorlift("convert", path, path, "--dtype=F32").stderr == ""
    assert verdicts(path) == [True]
    assert as_json("metadata", path) == nested | {"sshs_model_hash": sha256(payload(path))}
