"""Every engine accepts the files that safetensors accepts, and reads the same bytes."""

import json

import make_cases
import pytest
import safetensors
from support import (
    REAL,
    as_json,
    loaded_digests,
    safetensors_digests,
    safetensors_tensors,
    tensorlift,
)

VALID = make_cases.valid_cases()
INVALID = make_cases.invalid_cases()
CAUSES = {
    "empty-file": "the file is empty",
    "git-lfs-pointer": "Git LFS pointer",
    "html-error-page": "HTML page",
    "zip-renamed": "unzip it first",
    "gguf-renamed": "GGUF",
    "all-zero-bytes": "starts with zeros",
    "shorter-than-length-prefix": "truncated: 7 bytes",
    "header-longer-than-file": "32 bytes are missing",
    "header-length-over-limit": "the limit is 100000000",
    "nul-padded-header": "NUL bytes, not spaces; --lenient",
    "byte-order-mark": "byte-order mark",
    "header-not-an-object": "expected an object",
    "unterminated-json": "ends too early",
    "trailing-comma": "at byte 62: expected a string",
    "invalid-utf8": "invalid UTF-8",
    "lone-surrogate-name": "lone surrogate",
    "raw-newline-in-name": "control character",
    "metadata-number-value": 'metadata key "k": expected a string',
    "metadata-null-value": 'metadata key "k": expected a string',
    "metadata-twice": "appears twice",
    "unknown-dtype": 'unknown dtype "float32"',
    "missing-shape": "shape: the field is missing",
    "duplicate-field": "dtype: the field appears twice",
    "float-in-shape": "shape: expected a plain integer",
    "negative-dimension": "shape: expected a plain integer",
    "negative-offset": "data_offsets: expected a plain integer",
    "three-offsets": "exactly two offsets",
    "dimension-over-64-bits": "does not fit in 64 bits",
    "shape-overflow": "overflows",
    "bit-count-overflow": "overflows",
    "shape-size-mismatch": "need 12 bytes, but its data_offsets span 8",
    "f4-partial-byte": "do not fill whole bytes",
    "truncated-data": "truncated: 1 byte is missing",
    "trailing-bytes": "1 trailing byte after the last tensor; --lenient",
    "offsets-reversed": "reversed",
    "hole": 'hole of 4 bytes lies before tensor "b"',
    "overlap": 'tensor "b" overlaps tensor "a"',
    "two-names-same-bytes": "overlaps",
    "zero-size-inside-tensor": "overlaps",
    "duplicate-name-separate-data": "hole",
}
REAL_FILES = sorted([*REAL.rglob("*.safetensors"), *REAL.rglob("*.st")])
needs_real = pytest.mark.skipif(not REAL_FILES, reason="../shared/real is not there")


def check_header(path):
    header = as_json("inspect", path)
    with safetensors.safe_open(path, "numpy") as file:
        assert header.pop("__metadata__", None) == file.metadata()
    assert {name: (entry["dtype"], entry["shape"]) for name, entry in header.items()} == {
        name: (tensor["dtype"], tensor["shape"])
        for name, tensor in safetensors_tensors(path.read_bytes()).items()
    }


@pytest.mark.parametrize("case", VALID)
def test_a_valid_file_gives_the_same_bytes_as_safetensors(case, engine_flags, tmp_path):
    path = tmp_path / "case.safetensors"
    path.write_bytes(VALID[case])
    assert loaded_digests(path, engine_flags) == safetensors_digests(path)


@pytest.mark.parametrize("case", VALID)
def test_a_valid_file_gives_the_same_header_as_safetensors(case, tmp_path):
    path = tmp_path / "case.safetensors"
    path.write_bytes(VALID[case])
    check_header(path)
    assert str(path) in tensorlift("inspect", path).stdout


@pytest.mark.parametrize("case", INVALID)
def test_a_refusal_names_the_file_and_the_cause(case, engine_flags, tmp_path):
    path = tmp_path / "case.safetensors"
    path.write_bytes(INVALID[case])
    assert safetensors_tensors(INVALID[case]) is None
    result = tensorlift("load", path, *engine_flags, status=1)
    assert result.stdout == ""
    assert result.stderr.startswith(f"tensorlift: {path}: ")
    assert CAUSES[case] in result.stderr


@pytest.mark.parametrize("case", INVALID)
def test_leniency_lifts_only_the_refusals_that_mention_it(case, tmp_path):
    path = tmp_path / "case.safetensors"
    path.write_bytes(INVALID[case])
    tensorlift("load", path, "--lenient", status=0 if "--lenient" in CAUSES[case] else 1)


@pytest.mark.parametrize("size", [0x04034B50 - 2, 0x088B1F - 2, 0x7B - 2, 0xFEFF - 2, 0x213C - 2])
def test_a_header_length_that_spells_another_formats_magic_is_fine(size, tmp_path):
    path = tmp_path / "case.safetensors"
    path.write_bytes(make_cases.frame("{}" + " " * size, b"", pad=b""))
    assert as_json("inspect", path) == {}


@needs_real
@pytest.mark.parametrize("path", REAL_FILES, ids=lambda path: str(path.relative_to(REAL)))
def test_files_from_other_writers(path, engine_flags):
    assert loaded_digests(path, engine_flags) == safetensors_digests(path)
    check_header(path)


@needs_real
def test_a_sharded_model_from_another_writer(engine_flags):
    folder = REAL / "FluxML+SafeTensors.jl/sharded"
    assert loaded_digests(folder, engine_flags) == safetensors_digests(
        *folder.glob("*.safetensors")
    )
    header = as_json("inspect", folder)
    assert header.pop("__metadata__") == {"format": "pt"}
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert {name: entry["file"] for name, entry in header.items()} == index["weight_map"]


@needs_real
def test_a_published_index_without_its_shards():
    result = tensorlift("load", REAL / "fetchwiki+mistralai-Devstral-Small-2507", status=1)
    assert "model-00001-of-00010.safetensors: cannot open" in result.stderr
